"""Several processes give what one gives."""

import sys
from functools import cache

import numpy as np
import pandas as pd
import processes
import pytest
import torch
from commands import GRAPH
from folders import write_tu
from problems import arrays_of, assert_same_step, one_step
from processes import STEPS, torchrun

from allin_fast import AllIn
from allin_fast.core import storage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
alone = cache(one_step)


@pytest.mark.parametrize(
    ("count", "device"), [(2, "cpu"), (3, "cpu"), pytest.param(2, "cuda", marks=two_gpus)]
)
@pytest.mark.slow
def test_ranks_agree_with_one_process_on_loss_and_gradients(count, device, tmp_path):
    """With "labels on one side", only the first rank has training labels."""
    torchrun(count, processes.__file__, tmp_path / "steps.pt", device)
    steps = torch.load(tmp_path / "steps.pt")
    for name in STEPS:
        assert_same_step(steps[name], alone(name, device=device), name)


def shared(command, name, flags, count=2):
    """Runs on the graph that `command` last wrote. Returns the --out folder, and the output."""
    out = command.folder / f"shared-{name}"
    words = flags.replace("@", f"{command.folder}/").split()
    done = torchrun(count, "-m", f"allin_fast.{name}", *words, "--out", out, "--device", "cpu")
    assert done.stderr.count("Wrote ") == 1
    return out, done


def assert_same_table(out, expected, within=1e-4):
    actual = pd.read_parquet(out / "predictions.parquet")
    assert (actual.prediction == expected.prediction).mean() >= 0.995
    rest = (table.drop(columns="prediction") for table in (actual, expected))
    pd.testing.assert_frame_equal(*rest, rtol=0, atol=within)


@pytest.mark.slow
def test_train_and_predict_write_one_set_of_outputs_in_input_order(command):
    expected = command("train", "--epochs 5")[1]
    out, _ = shared(command, "train", "--graph @graph.npz --epochs 5")
    assert_same_table(out, expected)
    later, _ = shared(command, "predict", "--graph @graph.npz --model @shared-train", 3)
    assert_same_table(later, expected.drop(columns="split"))


@pytest.mark.slow
@pytest.mark.parametrize("size", [50, 1], ids=["shared batches", "an idle rank"])
def test_sampled_batches_learn_and_the_saved_model_is_the_one_that_was_scored(command, size):
    fixed = f"--epochs {6 if size > 1 else 1} --batch-size {size} --lr 0.01 --num-layers 2"
    expected = command("train", fixed)[0]["test"]
    out, _ = shared(command, "train", f"--graph @graph.npz {fixed}")
    table = pd.read_parquet(out / "predictions.parquet")
    assert (
        (table.prediction == GRAPH.y.numpy())[table.split == "test"].mean() > expected - 0.1 > 0.7
    )
    later = command("predict", "--model @shared-train")
    assert_same_table(out, later.assign(split=table.split))


@pytest.mark.slow
def test_transfer_predict_and_embed(command):
    arrays = arrays_of("weights edge_attr")
    expected = command("transfer", "--directed --no-trees", **arrays)[1]
    out, _ = shared(command, "transfer", "--graph @graph.npz --directed --no-trees")
    assert_same_table(out, expected, 2e-4)
    expected = command("predict", "--model @transfer", **arrays)
    out, _ = shared(command, "predict", "--graph @graph.npz --model @transfer")
    assert_same_table(out, expected)
    expected = command("embed", "", **arrays)
    actual = np.load(shared(command, "embed", "--graph @graph.npz", 3)[0] / "embeddings.npz")
    assert (actual["id"] == expected["id"]).all()
    np.testing.assert_allclose(actual["embedding"], expected["embedding"], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["words", "values"])
def test_word_weights_and_the_trend_are_fitted_on_all_ranks_rows(command, kind):
    words = torch.poisson(torch.rand(300, 220) * torch.linspace(0.01, 0.2, 300)[:, None])
    arrays = {"x": words} if kind == "words" else {"x": GRAPH.x[:, :2], "y": GRAPH.x[:, 2]}
    expected = command("transfer", "--no-trees --encoder none", **arrays)[1]
    out, _ = shared(command, "transfer", "--graph @graph.npz --no-trees --encoder none")
    actual = pd.read_parquet(out / "predictions.parquet")
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=2e-4)
    tensors = storage.unpack(out / "model.safetensors", "transfer")[1]
    assert ("words.gains" if kind == "words" else "kriging.weight") in " ".join(tensors)


@pytest.mark.slow
def test_many_graphs(command, tmp_path):
    write_tu(tmp_path / "MUTAG/raw", "MUTAG")
    flags = "--dataset mutag --epochs 2 --batch-size 16 --num-layers 1"
    expected = command("train", flags)[1]
    assert_same_table(shared(command, "train", f"{flags} --root @")[0], expected)
    expected = command("embed", "--dataset mutag")["embedding"]
    out, done = shared(command, "embed", "--dataset mutag --root @")
    assert "only the first one works" in done.stderr
    np.testing.assert_allclose(np.load(out / "embeddings.npz")["embedding"], expected, atol=1e-5)


@pytest.mark.slow
def test_pretrain_learns_from_every_ranks_source(command, tmp_path):
    """In one step the first rank takes the first source, so only an exchange shows the second."""
    command("embed")  # writes graph.npz
    arrays = dict(np.load(tmp_path / "graph.npz"))
    np.savez(tmp_path / "other.npz", **arrays | {"y": arrays["y"][::-1]})
    encoders = []
    for second in "graph", "other":
        (tmp_path / "list.txt").write_text(f"graph.npz\n{second}.npz")
        flags = "--sources @list.txt --steps 1 --projection-dim 8 --overwrite"
        encoders.append(AllIn.from_pretrained(shared(command, "pretrain", flags)[0]))
    moves = [(a - b).abs().max() for a, b in zip(*(e.parameters() for e in encoders), strict=True)]
    assert 0.005 < max(moves) < 0.021  # Adam's first step is 0.01, one way or the other


@pytest.mark.slow
def test_cora(data_root, command):
    flags = f"--dataset cora --root {data_root} --epochs 5 --dropout 0 --seed 0"
    assert_same_table(shared(command, "train", flags)[0], command("train", flags)[1])
