"""Blocks of rows and lean graphs give what whole matrices give."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from problems import VARIANTS, arrays_of, assert_same_step, one_step

from allin_fast.adaptation.heads import regression
from allin_fast.core import memmap, memory
from allin_fast.nn import pretrained
from allin_fast.nn.chunked import stack
from allin_fast.nn.config import EncoderConfig
from allin_fast.nn.model import build_encoder


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(memmap, "BLOCK_ELEMENTS", 1000)
    monkeypatch.setattr(stack, "CHUNK_FLOATS", {"cpu": 3000, "cuda": 3000})


@pytest.fixture
def nothing_fits(monkeypatch):
    """Call it to make the commands that follow work in blocks."""

    def start():
        monkeypatch.setattr(memory, "_MOST_WHOLE", 0)
        monkeypatch.setattr(regression, "_SUMMED_ROWS", 100)

    return start


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_in_blocks_on_a_shard_is_the_whole_step(variant):
    assert_same_step(one_step(variant, is_chunked=True), one_step(variant))


def test_every_backend_works_in_blocks(target, monkeypatch):
    monkeypatch.setattr(stack, "CHUNK_FLOATS", {"cpu": 8000, "cuda": 8000})
    expected = one_step("sum", backend="torch", device=target.device)
    assert_same_step(one_step("sum", True, backend=target.backend, device=target.device), expected)


def test_train_and_predict_go_in_blocks_when_the_whole_does_not_fit(command, nothing_fits, caplog):
    expected = command("train", "--epochs 5")[1]
    assert "in chunks" not in caplog.text
    nothing_fits()
    pd.testing.assert_frame_equal(command("train", "--epochs 5")[1], expected, rtol=0, atol=1e-4)
    assert "in chunks" in caplog.text
    assert command("predict", "--model @train").prediction.equals(expected.prediction)


@pytest.mark.parametrize(
    "traits",
    [
        "",
        slow("sparse"),
        slow("featureless"),
        slow("regression weights"),
        slow("directed weights edge_attr"),
    ],
)
def test_streamed_transfer_and_predict(command, nothing_fits, caplog, traits):
    """Without trees, in which rounding can move a row across a split."""
    arrays, flags = arrays_of(traits), "--no-trees" + " --directed" * ("directed" in traits)
    expected = command("transfer", flags, **arrays)[1]
    nothing_fits()
    later = command("predict", "--model @transfer", **arrays)
    pd.testing.assert_frame_equal(later, expected.drop(columns="split"), rtol=0, atol=1e-4)
    assert "streaming" not in caplog.text
    actual = command("transfer", flags, **arrays)[1]
    assert "streaming" in caplog.text
    within = 2e-3 if "regression" in traits else 2e-4  # values span more than probabilities
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=within)


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"architecture": "paper", "hidden_channels": 24},
        {"hops": 0, "walk_length": 0},
        {"operators": "IA"},
        {"operators": "IK"},
    ],
    ids=str,
)
def test_streamed_embeddings(command, nothing_fits, tmp_path, design):
    encoder = build_encoder(EncoderConfig(**{"projection_dim": 16} | design))
    (tmp_path / pretrained.FILE).write_bytes(pretrained.serialise(encoder, {}))
    arrays = arrays_of("weights edge_attr")
    expected = command("embed", "--encoder @", **arrays)["embedding"]
    nothing_fits()
    actual = command("embed", "--encoder @", **arrays)["embedding"]
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()
