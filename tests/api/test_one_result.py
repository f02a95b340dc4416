"""The same ids, split and task give one result, from any source and in any order of the rows."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from frames import random_edges
from torch_geometric.data import Data

from allin_fast import Tables, Trainer, Transfer

NODES = 600  # past the size up to which walks are exact, and not random
WITHIN = 0.01  # in a probability, or in deviations of a value


def problem(seed, task):
    random = np.random.default_rng(seed)
    x, group = random.normal(size=(NODES, 4)).round(3), random.integers(3, size=NODES)
    x[:, :3] += np.eye(3)[group]
    edges = random_edges(NODES, 5000, seed).drop_duplicates()
    edges = edges[(group[edges.source] == group[edges.target]) | (random.random(len(edges)) < 0.2)]
    y = group if task == "classes" else (group + x[:, 3] + random.normal(size=NODES)).round(3)
    parts = random.choice(["train", "valid", "test"], NODES, p=[0.5, 0.25, 0.25])
    return pd.DataFrame(x).add_prefix("f").assign(id=range(NODES), y=y, part=parts), edges


def sources(nodes, edges, folder, seed):
    nodes, edges = (each.sample(frac=1, random_state=seed) for each in (nodes, edges))
    nodes.to_csv(folder / "nodes.csv", index=False), edges.to_csv(folder / "edges.csv", index=False)
    nodes.to_parquet(folder / "nodes.parquet", index=False)
    graph = nx.Graph()
    graph.add_nodes_from(nodes.set_index("id").to_dict("index").items())
    graph.add_edges_from(edges.to_numpy().tolist())
    bare, y = nodes.drop(columns="y")[::-1], nodes.set_index("id").y

    def tables(nodes, edges):
        return Tables(nodes=nodes, edges=edges, split_column="part")

    yield "CSV", tables(folder / "nodes.csv", folder / "edges.csv"), "y"
    yield "Parquet", tables(folder / "nodes.parquet", edges), "y"
    yield "networkx", tables(None, graph), "y"
    yield "Series", tables(bare, edges), nodes.y
    yield "dict", tables(bare, edges), y.to_dict()
    nodes = nodes.sort_values("id")
    arrays = {
        "x": nodes.filter(like="f").to_numpy(),
        "edge_index": edges.to_numpy().T,
        "y": nodes.y.to_numpy(),
    }
    arrays |= {f"{part}_mask": (nodes.part == part).to_numpy() for part in nodes.part.unique()}
    yield "PyG", Data(**{name: torch.tensor(each.copy()) for name, each in arrays.items()}), None


def result(data, y, task):
    table = (
        Transfer(task=task).fit(data, y).predict_table(data).astype({"id": int}).sort_values("id")
    )
    return table.filter(like="probability" if task == "classes" else "prediction").to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", ["classes", "regression"])
def test_every_source_gives_one_result(seed, task, tmp_path):
    nodes, edges = problem(seed, task)
    expected = result(Tables(nodes=nodes, edges=edges, split_column="part"), "y", task)
    for name, data, y in sources(nodes, edges, tmp_path, seed):
        np.testing.assert_allclose(result(data, y, task), expected, atol=WITHIN, err_msg=name)


def test_the_order_of_rows_with_text_ids_changes_nothing():
    nodes, edges = problem(0, "classes")
    names = np.array([f"{i * 7919}@example.org" for i in range(NODES)])
    nodes, edges = nodes.assign(id=names).drop(columns="part"), edges.map(names.__getitem__)
    found = []
    for data in (nodes, edges), (nodes[::-1], edges[::-1]):
        found.append(Transfer().fit(data, "y").predict_table(data).sort_values("id"))
    np.testing.assert_allclose(*(each.filter(like="probability") for each in found), atol=WITHIN)


@pytest.mark.parametrize("kind", [Transfer, pytest.param(Trainer, marks=pytest.mark.slow)])
def test_a_trend_is_followed_and_an_absurd_cell_stays_in_its_row(kind):
    random = np.random.default_rng(0)
    old, edges = (
        pd.DataFrame({"id": range(400), "x": random.uniform(0, 100, 400)}),
        random_edges(400, 900),
    )
    model = kind().fit((old.assign(y=3 * old.x + random.normal(size=400)), edges), "y")
    usual, far, absurd = (
        model.predict((old.assign(x=old.x.mask(old.id == 0, x)), edges)) for x in (50, 200, 1e12)
    )
    assert far[0] == pytest.approx(600, rel=0.05)
    np.testing.assert_allclose(absurd[1:], far[1:], atol=1e-3)
    np.testing.assert_allclose(absurd[1:], usual[1:], atol=10)


def test_a_trend_is_followed_on_edges():
    edges = random_edges(100, 800).assign(x=np.random.default_rng(0).uniform(0, 100, 800))
    edges["y"] = 3 * edges.x + np.random.default_rng(1).normal(size=800)
    model = Transfer().fit(Tables(edges=edges, edge_label="y"))
    asked = pd.DataFrame({"source": [0], "target": [1], "x": [200.0]})
    assert model.predict(Tables(edges=edges, pairs=asked)) == pytest.approx([600], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "graph", [nx.powerlaw_cluster_graph(800, 5, 0.7, 1), nx.watts_strogatz_graph(800, 10, 0.2, 1)]
)
def test_the_chances_of_links_add_up_to_those_that_are_missing(graph):
    every = pd.DataFrame(graph.edges, columns=["source", "target"])
    held = every.sample(frac=0.1, random_state=0)
    data = Tables(edges=every.drop(held.index))
    top = Transfer(task="link").fit(data).recommend(data, k=50)
    pairs = map(frozenset, zip(top.source, top.target, strict=True))
    scores = dict(zip(pairs, top.score, strict=True))
    found = sum(frozenset(pair) in scores for pair in held.to_numpy().tolist())
    assert 0.8 < found / sum(scores.values()) < 1.25


@pytest.mark.parametrize("estimator", [Transfer(no_trees=True), Trainer(epochs=2)])
def test_the_callers_precision_is_left_as_it_was(estimator):
    torch.backends.cuda.matmul.fp32_precision = "tf32"  # conftest.py sets it back
    estimator.fit(
        (np.random.default_rng(0).normal(size=(40, 2)), random_edges(40, 80).to_numpy()),
        np.arange(40) % 2,
    )
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
