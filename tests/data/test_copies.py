"""A column that restates the label is left out, and one that only predicts it is not."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from frames import columns_of, random_edges, read

from allin_fast import Tables, Trainer, Transfer

RANDOM = np.random.default_rng(0)
CODES, VALUES, EDGES = RANDOM.integers(4, size=200), RANDOM.random(200), random_edges(200, 600)
CLASSES = np.array(["free", "plus", "pro", "team"])[CODES]
NODES = pd.DataFrame({"id": range(200), "noise": RANDOM.normal(size=200)})


@pytest.mark.parametrize(
    ("y", "copies"),
    [
        (CLASSES, {"copy": np.char.upper(CLASSES)}),
        (CLASSES, {"copy": 10 - CODES}),
        (CLASSES, {"copy": np.where(VALUES < 0.3, None, CLASSES)}),
        (CLASSES, {"copy": np.eye(4)[CODES].tolist()}),
        (CLASSES, {f"is {i}": i == CODES for i in range(3)}),
        (VALUES, {"copy": -np.log(VALUES)}),
        (VALUES, {"copy": [f"${100 * each:.4f}" for each in VALUES]}),
    ],
)
def test_a_copy_is_left_out_and_can_be_kept(y, copies, caplog):
    nodes = NODES.assign(label=y, **copies)
    assert set(columns_of(read((nodes, EDGES), "label"))) == {"noise"}
    assert "copy of the label" in caplog.text and repr(next(iter(copies))) in caplog.text
    kept = read(Tables(nodes=nodes, edges=EDGES, keep=list(copies)), "label")
    assert set(columns_of(kept)) == {"noise", *copies}


@pytest.mark.parametrize(
    ("y", "column"),
    [
        (CLASSES, CODES > 1),  # a coarser grouping
        (CODES > 1, CLASSES),  # a finer one
        (VALUES > 0.5, VALUES),
        (VALUES, VALUES + 0.01 * NODES.noise),
        (np.arange(200) == 0, np.arange(200) == 0),  # one row is no evidence
    ],
)
def test_a_strong_feature_stays(y, column):
    assert "strong" in columns_of(read((NODES.assign(label=y, strong=column), EDGES), "label"))


@pytest.mark.parametrize("end", ["source", "target"])
def test_a_copy_that_was_joined_to_the_edges_is_left_out(end):
    edges = EDGES.assign(joined=CLASSES[EDGES[end]], amount=RANDOM.random(600))
    assert set(columns_of(read((NODES.assign(l=CLASSES), edges), "l"))) == {"noise", "amount"}


def test_a_copy_of_labels_that_are_passed_apart_is_left_out():
    graph = nx.from_pandas_edgelist(EDGES)
    nx.set_node_attributes(graph, {n: {"club": CLASSES[n], "age": VALUES[n]} for n in graph})
    assert set(columns_of(read(graph, [CLASSES[node] for node in graph]))) == {"age"}


def test_a_copy_of_a_graphs_label_is_left_out():
    nodes = NODES.assign(graph=np.arange(200) // 4, label=CLASSES[np.arange(200) // 4])
    tables = Tables(nodes=nodes.assign(copy=nodes.label + "!"), graph_id="graph", label="label")
    assert set(columns_of(read(tables))) == {"noise"}


def test_the_rating_that_a_sign_was_cut_from_is_left_out():
    edges = EDGES.assign(rating=RANDOM.normal(size=600), amount=RANDOM.random(600))
    tables = Tables(edges=edges.assign(sign=edges.rating > 0), edge_label="sign")
    assert set(columns_of(read(tables))) == {"amount"}


@pytest.mark.parametrize("estimator", [Transfer(no_trees=True), Trainer(epochs=30)])
def test_a_copy_in_an_array_is_not_learned(estimator):
    data, y = (np.c_[NODES.noise, CODES % 2], EDGES.to_numpy()), CODES % 2
    shown = np.where(np.arange(200) < 120, y, -1)
    assert (estimator.set_params(keep=()).fit(data, shown).predict(data) == y)[120:].mean() < 0.7
    assert (estimator.set_params(keep=[1]).fit(data, shown).predict(data) == y)[120:].mean() > 0.9


def test_later_tables_need_not_have_the_copy():
    model = Transfer(no_trees=True).fit((NODES.assign(l=CLASSES, copy=CODES), EDGES), "l")
    assert len(model.predict((NODES, EDGES))) == 200


def test_keep_must_name_a_column():
    with pytest.raises(ValueError, match="no column 'absent' for --keep"):
        read((NODES.assign(l=CLASSES), EDGES), "l", keep="absent")
    with pytest.raises(ValueError, match="number of a column of x"):
        read((VALUES[:, None], EDGES.to_numpy()), CODES, keep=[3])
