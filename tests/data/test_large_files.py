"""The mapped cache, and the generator of a large graph."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from folders import write_ogb_nodes
from safetensors.torch import save_file

from allin_fast.data.readers import cache, npz, numeric_csv
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.errors import InputError


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(cache, "_WORTH_CACHING", 0)
    monkeypatch.setattr(numeric_csv, "_BLOCK_ROWS", 70)
    monkeypatch.setattr(npz, "BLOCK_ELEMENTS", 7)


def test_a_cached_set_lists_each_edge_both_ways(tmp_path, monkeypatch):
    edges = write_ogb_nodes(tmp_path / "ogbn_proteins", proteins=True).edge_index
    first = read_dataset("ogbn-proteins", tmp_path, True)
    monkeypatch.setattr(numeric_csv, "_parse", None)
    again = read_dataset("ogbn-proteins", tmp_path, True)
    for dataset in first, again:
        assert torch.equal(dataset.graph.edges.index, torch.cat([edges, edges.flip(0)], 1))
        assert torch.equal(*dataset.graph.edges.attr.chunk(2))


def test_a_cache_of_format_1_is_rebuilt_and_then_used(tmp_path, monkeypatch):
    """It has no checksum, so its zeros cannot be told from data."""
    path, table = tmp_path / "table.csv", torch.tensor([[1.5, 2.0]])
    path.write_text("1.5,2\n")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    stamp = {"format": "1", "sha256": digest, "dtype": "float32"}
    save_file({"table": table * 0}, tmp_path / f"{tmp_path.name}-table.csv.safetensors", stamp)
    for _ in range(2):
        assert torch.equal(numeric_csv.read_numbers(path, np.float32, 1, tmp_path), table)
        monkeypatch.setattr(numeric_csv, "_parse", None)


@pytest.mark.parametrize("late", ["1,4294967297", "1,2,3", "1"])
def test_a_bad_row_in_a_later_block_leaves_no_cache(tmp_path, late):
    path = tmp_path / "edge.csv"
    path.write_text("1,2\n" * 140 + f"{late}\n")
    with pytest.raises(InputError, match=r"edge\.csv"):
        numeric_csv.read_numbers(path, np.int32, None, tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "order"), [("<i8", "C"), ("<i8", "F"), (">u2", "C")])
def test_arrays_stream_as_they_were_saved(tmp_path, save, dtype, order):
    values = np.arange(60).reshape(2, 30)
    save(tmp_path / "data.npz", ids=values.astype(dtype, order), far=values + 2**32)
    for _ in "parsed", "cached":
        found = npz.map_array(tmp_path / "data.npz", "ids", np.int32, tmp_path / "cache")
        assert found.tolist() == values.tolist()
    with pytest.raises(InputError, match="4294967296 is out of range"):
        npz.map_array(tmp_path / "data.npz", "far", np.int32, tmp_path / "cache")


@pytest.mark.slow
def test_the_generator_makes_a_skewed_graph_that_cannot_pass_for_the_real_one(tmp_path):
    script = Path(__file__).parents[2] / "bench/products.py"
    generate = [sys.executable, script, tmp_path, "--share", "0.004"]
    subprocess.run(generate, check=True)
    dataset = read_dataset("ogbn-products", tmp_path, True)
    assert dataset.name == "synthetic-ogbn-products" and dataset.labels.evaluator is None
    assert dataset.graph.nodes.x.shape == (9796, 100) and len(dataset.labels.y.unique()) == 47
    source, target = dataset.graph.edges.index.long()
    assert len((source << 32 | target).unique()) == 2 * 247_437 and (source != target).all()
    assert target.bincount().max() > 20 * target.bincount().median()
    assert (dataset.labels.y[source] == dataset.labels.y[target]).float().mean() > 0.6
    assert "is left as it is" in subprocess.run(generate, capture_output=True, text=True).stderr
