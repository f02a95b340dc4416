"""The dataset readers, on small folders in the real layouts."""

import gzip
from functools import partial

import numpy as np
import pytest
import torch
from folders import files_under, write_molecules, write_ogb_links, write_ogb_nodes, write_tu
from helpers import planted

from allin_fast.data.readers import cache, numeric_csv
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.readers.npz import read_npz
from allin_fast.data.scaling import Scaling
from allin_fast.data.splits import splits_of_run
from allin_fast.errors import InputError


@pytest.mark.parametrize("folder", ["ogbn_arxiv", "ogbn_arxiv_pyg", "arxiv"])
def test_ogb_node_set(tmp_path, folder):
    written = write_ogb_nodes(tmp_path / folder)
    dataset = read_dataset("OGBN-arxiv", tmp_path, True)
    assert torch.equal(dataset.graph.edges.index, written.edge_index)
    assert torch.equal(dataset.labels.y, written.y)
    assert torch.allclose(dataset.graph.nodes.x, written.x) and dataset.labels.metric == "acc"
    assert [len(rows) for rows in dataset.labels.splits[0]] == [120, 40, 40]


def test_ogb_binary_set(tmp_path):
    folder = tmp_path / "ogbn_papers100M"
    written = write_ogb_nodes(folder)
    counts = {"num_nodes_list": [200], "num_edges_list": [written.edge_index.shape[1]]}
    np.savez(folder / "raw/data.npz", edge_index=written.edge_index, node_feat=written.x, **counts)
    np.savez(folder / "raw/node-label.npz", node_label=np.r_[np.nan, written.y[1:]][:, None])
    dataset = read_dataset("ogbn-papers100m", tmp_path, True)
    assert torch.equal(dataset.graph.nodes.x, written.x)
    assert dataset.labels.y.tolist() == [-1, *written.y[1:]]


def test_ogb_molecules_get_global_ids_and_both_directions(tmp_path):
    write_molecules(tmp_path / "ogbg_moltox21", tasks=12)
    dataset = read_dataset("ogbg-moltox21", tmp_path, True)
    first, bonds = int(dataset.graph.ptr[1]), dataset.graph.edges.index.shape[1] // 2
    assert dataset.graph.edges.index[:, first - 1].tolist() == [first, first + 1]
    assert dataset.graph.edges.index[:, bonds].tolist() == [1, 0]
    assert dataset.labels.y.shape == (60, 12) and dataset.labels.y.isnan().any()


@pytest.mark.parametrize("name", ["edge", "node-feat", "node-label"])
@pytest.mark.parametrize("damage", ["missing", "cut", "rows lost", "text"])
def test_a_damaged_ogb_file_is_named_and_nothing_is_deleted(tmp_path, name, damage):
    write_ogb_nodes(tmp_path / "ogbn_arxiv")
    path = tmp_path / "ogbn_arxiv/raw" / f"{name}.csv.gz"
    packed, lines = path.read_bytes(), gzip.decompress(path.read_bytes()).splitlines(True)
    path.unlink()
    if damage != "missing":
        text = b"".join(lines[:-3] if damage == "rows lost" else [b"word\n", *lines[1:]])
        path.write_bytes(packed[: len(packed) // 2] if damage == "cut" else gzip.compress(text))
    before = files_under(tmp_path)
    with pytest.raises(InputError, match=f"{name}.csv.gz"):
        read_dataset("ogbn-arxiv", tmp_path, True)
    assert files_under(tmp_path) == before


def test_a_shortened_split_is_noticed(tmp_path):
    write_ogb_nodes(tmp_path / "ogbn_arxiv")
    (tmp_path / "ogbn_arxiv/split/time/test.csv.gz").write_bytes(gzip.compress(b"199\n"))
    with pytest.raises(InputError, match="leaves out 39 labelled rows"):
        read_dataset("ogbn-arxiv", tmp_path, True)


def test_a_whole_split_file_is_preferred(tmp_path):
    write_ogb_nodes(tmp_path / "ogbn_arxiv")
    parts = {"train": np.arange(190), "valid": np.arange(190, 193), "test": torch.arange(193, 200)}
    torch.save(parts, tmp_path / "ogbn_arxiv/split/time/split_dict.pt")
    split = read_dataset("ogbn-arxiv", tmp_path, True).labels.splits[0]
    assert list(map(len, split)) == [190, 3, 7]


@pytest.mark.parametrize(("name", "edges"), [("ddi", 1600), ("citation2", 800)])
def test_link_sets_get_inverse_edges_as_ogb_says(tmp_path, name, edges):
    write_ogb_links(tmp_path / f"ogbl_{name}", name)
    expected = read_dataset(f"ogbl-{name}", tmp_path, True)
    files = list(tmp_path.rglob("*.pt"))
    whole = {file.stem: torch.load(file, weights_only=False) for file in files}
    torch.save(whole, files[0].with_name("split_dict.pt"))
    files[0].unlink()
    dataset = read_dataset(f"ogbl-{name}", tmp_path, True)
    assert dataset.graph.num_edges == edges and torch.equal(dataset.pairs, expected.pairs)


def test_no_features_needs_no_feature_file(tmp_path):
    write_ogb_nodes(tmp_path / "ogbn_arxiv")
    (tmp_path / "ogbn_arxiv/raw/node-feat.csv.gz").unlink()
    assert read_dataset("ogbn-arxiv", tmp_path, False).graph.nodes.x is None


def test_the_cache_is_used_and_notices_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_WORTH_CACHING", 0)
    path, folder = tmp_path / "table.csv", tmp_path / "cache"
    read = partial(numeric_csv.read_numbers, path, np.int64, None, folder)
    path.write_text("1,2\n")
    assert read().tolist() == [[1, 2]]
    with monkeypatch.context() as patch:
        patch.setattr(numeric_csv, "_parse", None)
        assert read().tolist() == [[1, 2]]
    path.write_text("3,4\n")
    assert read().tolist() == [[3, 4]]
    stored = next(folder.iterdir())
    stored.write_bytes(stored.read_bytes()[:-16] + bytes(16))
    assert read().tolist() == [[3, 4]]
    stored.write_bytes(b"damaged")
    assert read().tolist() == [[3, 4]]
    assert numeric_csv.read_numbers(path, np.int64, None, path / "unwritable").tolist() == [[3, 4]]


def test_an_unknown_name_suggests_the_nearest(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'ogbn-arxiv'"):
        read_dataset("ogbn-arxv", tmp_path, True)


def test_folds_are_stratified_and_test_each_graph_once(tmp_path):
    write_tu(tmp_path / "Mine/raw", "Mine")
    dataset = read_dataset("mine", tmp_path, True)
    folds = splits_of_run(dataset, 0, 0, None)
    assert sorted(torch.cat([fold.test for fold in folds]).tolist()) == list(range(60))
    for fold in folds:
        assert sorted(torch.cat(fold).tolist()) == list(range(60))
        for rows in fold.test, fold.valid:
            assert dataset.labels.y[rows].tolist() == [0] * 3 + [1] * 3


def arrays(**changes):
    graph = planted(30, 60, 4, 3)
    clean = {"edge_index": graph.edge_index.numpy(), "x": graph.x.numpy(), "y": graph.y.numpy()}
    return {name: value for name, value in (clean | changes).items() if value is not None}


def test_npz_as_people_save_it(tmp_path):
    clean, mask = arrays(), np.arange(30) < 20
    np.savez(tmp_path / "clean.npz", **clean, train_mask=mask, test_mask=~mask)
    np.savez_compressed(
        tmp_path / "other.npz",
        edge_index=np.asfortranarray(clean["edge_index"].astype(">u2")),
        x=clean["x"].astype(np.float64),
        y=clean["y"].astype(np.uint8)[:, None],
        test_mask=(~mask).astype(np.float32),
        names=np.array([None] * 30),
    )
    a, b = (read_npz(tmp_path / name, True) for name in ("clean.npz", "other.npz"))
    assert torch.equal(a.graph.edges.index, b.graph.edges.index)
    assert torch.equal(a.labels.y, b.labels.y)
    assert torch.equal(a.graph.nodes.x, b.graph.nodes.x.float())
    assert all(map(torch.equal, a.labels.splits[0], b.labels.splits[0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": None}, "no array 'edge_index'"),
        ({"y": None}, "no array 'y'"),
        ({"edge_index": np.array([[0], [30]])}, "id 30"),
        ({"edge_index": np.zeros((7, 2), int)}, "transpose"),
        ({"edge_index": np.zeros((2, 7))}, "integers"),
        ({"x": np.full((30, 2), np.inf)}, "x has .*infinite"),
        ({"x": np.ones((29, 2)), "edge_index": np.zeros((2, 1), int)}, "30 labels for 29 nodes"),
        ({"x": np.ones((30, 2, 2))}, "x must have shape"),
        ({"x": np.array([None] * 30)}, "cannot be read"),
        ({"y": np.array(["a"] * 30)}, "must hold numbers"),
        ({"y": np.full(30, np.inf)}, "infinite"),
        ({"y": np.full(30, -2)}, "-1 means unlabelled"),
        ({"y": np.full((30, 3), 2)}, "must hold 0, 1, or -1"),
        ({"train_mask": np.arange(30)}, "True or False"),
        ({"train_mask": np.ones(30, bool), "test_mask": np.arange(30) < 2}, "2 nodes are in two"),
        ({"edge_weight": np.ones(3)}, "edge_weight must have shape"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, changes, message):
    np.savez(tmp_path / "graph.npz", **arrays(**changes))
    with pytest.raises(InputError, match=message):
        read_npz(tmp_path / "graph.npz", True)


def test_scaling():
    columns = [[2011, 2013, 2017, 2019], [1, 1, 1, 0], [0, 0, 0, 50], [7, 7, 7, 7], [0, 0, 0, 0]]
    x = torch.tensor(columns).T.double()
    expected = torch.tensor([[-4, -2, 2, 4], columns[1], [0, 0, 0, 1], [1] * 4, [0] * 4]).T.float()
    expected[:, 0] /= 10**0.5
    assert torch.allclose(Scaling.fit(x).apply(x), expected)
    assert torch.allclose(Scaling.fit(x * 1e200).apply(x * 1e200), expected)
    codes = torch.tensor([[6, 0], [8, 0]])
    assert Scaling.fit(codes).apply(torch.tensor([[8, 0], [7, 0]])).tolist() == [
        [0, 1, 1],
        [0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("name", "rows"), [("cora", 2708), ("actor", 7600), ("usa", 1190), ("ogbg-molesol", 1128)]
)
def test_real_datasets(data_root, name, rows):
    if not any(path.name.lower() == name.replace("-", "_") for path in data_root.iterdir()):
        pytest.skip(f"{name} is not under ALLIN_DATA")
    assert len(read_dataset(name, data_root, True).labels.y) == rows
