"""Labels mean the same however they are passed."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from frames import labels_of, random_edges, read
from torch_geometric.data import Data

from allin_fast import Tables, Transfer

RANDOM = np.random.default_rng(0)
CODES, EDGES = RANDOM.integers(25, size=500), random_edges(500, 900)
NOISE = RANDOM.normal(size=(500, 3))
CLUSTERS = 3 * RANDOM.normal(size=(25, 3))[CODES] + NOISE


@pytest.mark.parametrize(
    ("cells", "features", "task"),
    [
        (CODES % 3 - 1, NOISE, "classes"),
        (np.where(CODES > 20, np.nan, CODES % 3), NOISE, "classes"),
        (CODES % 2 > 0, NOISE, "classes"),
        (np.array(["a", "b", None], object)[CODES % 3], NOISE, "classes"),
        (NOISE[:, 0] + CODES, NOISE, "regression"),
        (CODES, CLUSTERS, "classes"),
        (100 + 7 * CODES, CLUSTERS, "classes"),
        (CODES, NOISE, "classes"),
        (CODES, NOISE + 4 * CODES[:, None], "classes"),
        (CODES, NOISE + 0.2 * CODES[:, None], "regression"),
        (18 + CODES, NOISE, "regression"),
        (np.random.default_rng(1).geometric(0.2, 500).clip(max=24), NOISE, "regression"),
    ],
)
def test_a_column_a_series_a_list_and_a_dict_are_read_alike(cells, features, task):
    nodes = pd.DataFrame(features).add_prefix("f").assign(id=range(500))
    y = pd.Series(cells)
    expected = [None if pd.isna(each) else each for each in y.tolist()]
    ways = [((nodes.assign(label=y), EDGES), "label")]
    ways += [((nodes, EDGES), each) for each in (y, y.tolist(), y.dropna().to_dict())]
    for data, given in ways:
        dataset = read(data, given)
        assert dataset.labels.task == task and labels_of(dataset) == expected


def test_a_category_is_never_a_magnitude():
    nodes = pd.DataFrame({"id": range(500), "a": NOISE[:, 0] + 0.2 * CODES})
    y = pd.Series(pd.Categorical(CODES + 0.5))
    for dataset in read((nodes, EDGES), y), read((nodes.assign(y=y), EDGES), "y"):
        assert dataset.labels.task == "classes" and labels_of(dataset) == y.tolist()


def test_minus_one_is_unlabelled_only_in_arrays():
    y, arrays = CODES % 3 - 1, (NOISE, EDGES.to_numpy())
    nodes = pd.DataFrame({"id": range(500), "a": NOISE[:, 0]})
    for data, given in (arrays, y), (arrays, y.tolist()), ((nodes, EDGES), y):
        assert set(labels_of(read(data, given))) == {None, 0, 1}
    assert set(labels_of(read(arrays, pd.Series(y)))) == {-1, 0, 1}


def test_a_class_has_one_name_in_any_spelling():
    cells = ["Yes", "yes ", "Yes", "no", "NO", "no", "a", "A"]
    dataset = read((pd.DataFrame({"id": range(8), "l": cells}), None), "l")
    assert labels_of(dataset) == ["Yes"] * 3 + ["no"] * 3 + ["a", "A"]


NODES = pd.DataFrame({"id": ["c", "a", "b", "d"], "x": [3.0, 1, 2, 5]})
Y = pd.Series(["C", "A", "B", "D"])


@pytest.mark.parametrize(
    "y", [Y, Y[::-1], Y.set_axis(NODES.id), Y.set_axis(NODES.id.tolist())[::-1], Y.to_frame()]
)
def test_a_series_is_aligned_by_its_index(y):
    assert labels_of(read((NODES.sort_values("x"), None), y)) == ["A", "B", "C", "D"]


def test_a_series_may_label_only_some_rows():
    assert labels_of(read((NODES.sort_values("x"), None), Y[1:3])) == ["A", "B", None, None]
    assert labels_of(read((NOISE[:4], np.array([[0], [1]])), Y[1:3])) == [None, "A", "B", None]


@pytest.mark.parametrize(
    "data", [(NODES.assign(id=[2, 0, 1, 3]), None), (NOISE[:4], np.array([[0], [1]]))]
)
def test_an_index_that_can_be_read_two_ways_is_refused(data):
    with pytest.raises(ValueError, match="index of y can be matched to the nodes in two ways"):
        read(data, Y[::-1])


def test_a_dict_names_the_nodes_of_networkx():
    graph = nx.Graph([((0, 1), "b"), ("b", 7)])
    assert labels_of(read(graph, {7: "x", (0, 1): "y"})) == ["y", None, "x"]


def test_labels_for_all_keep_the_split_and_a_few_replace_it():
    parts, y = np.array(["train", "valid", "test"])[np.arange(500) % 3], dict(enumerate(CODES % 2))
    nodes = pd.DataFrame({"id": range(500), "a": NOISE[:, 0], "part": parts})
    tables = Tables(nodes=nodes, edges=EDGES, split_column="part")
    for given in y, list(y.values()), pd.Series(y):
        assert read(tables, given).labels.splits[0].test.tolist() == list(range(2, 500, 3))
    assert not read(tables, {0: "a", 1: "b", 2: "a"}).labels.splits


@pytest.mark.parametrize("form", ["mask", "idx", "index"])
@pytest.mark.parametrize("valid", ["val", "valid"])
def test_every_usual_name_of_a_split_is_heeded(form, valid):
    masks = [torch.arange(500) % 3 == i for i in range(3)]
    parts = masks if form == "mask" else [each.nonzero()[:, 0] for each in masks]
    named = {f"{n}_{form}": each for n, each in zip(("train", valid, "test"), parts, strict=True)}
    arrays = {"x": NOISE, "edge_index": EDGES.to_numpy().T, "y": CODES % 2}
    arrays = {name: torch.tensor(values) for name, values in arrays.items()} | named
    for dataset in read(Data(**arrays)), read(arrays), read(Data(**arrays), CODES % 3):
        for rows, mask in zip(dataset.labels.splits[0], masks, strict=True):
            assert rows.equal(mask.nonzero()[:, 0])


def test_scoring_reads_labels_as_the_fit_did():
    y = CODES % 3 - 1
    data = pd.DataFrame({"id": range(500), "a": NOISE[:, 0] + 9 * y}), EDGES
    model = Transfer(no_trees=True).fit(data, dict(enumerate(y[:100])))
    assert model.classes_.tolist() == [-1, 0, 1]
    assert model.score(data, pd.Series(y, dtype=float)[::-1]) > 0.95
