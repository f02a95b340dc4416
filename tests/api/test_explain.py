"""`explain` finds planted causes, and what it names matters when it is removed."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from allin_fast import PublicDataset, Tables, Trainer, Transfer
from allin_fast.api.inputs import read_data
from allin_fast.attribution.of_heads import LinearisedHeads
from allin_fast.attribution.of_network import _Pass

NODES, CAUSE = 1000, 7
ADJACENCY = nx.to_scipy_sparse_array(nx.random_regular_graph(4, NODES, 0), nodelist=range(NODES))
X = np.random.RandomState(0).randn(NODES, 20).astype(np.float32)
AROUND = ADJACENCY @ X[:, CAUSE] / 4
DATA, TESTED = (X, ADJACENCY), np.arange(NODES - 100, NODES)
ESTIMATORS = [Transfer(), Trainer()]


def fitted(estimator, y, data=DATA):
    return estimator.fit(data, dict(enumerate(y[: TESTED[0]])))


def firsts(table, name):
    return table.groupby("id")[name].first()


SUMMED = Trainer(
    "paper",
    combine="sum",
    projection_dim=None,
    hidden_channels=64,
    num_layers=2,
    epochs=150,
    lr=0.01,
    weight_decay=5e-4,
)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Transfer(), SUMMED], ids=["heads", "summed"])
def test_the_neighbours_have_the_largest_share_at_nearly_every_node(estimator):
    """The default network falls short of this: it also leans on labels, and on a node's noise."""
    shares = fitted(estimator, AROUND > 0).explain(DATA, TESTED).shares
    assert (shares.iloc[:, 2:].idxmax(axis=1) == "neighbours").mean() >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_column_of_the_neighbours_is_found_and_matters(estimator):
    model = fitted(estimator, AROUND > 0)
    found = model.explain(DATA, TESTED)
    assert found.shares.prediction.tolist() == model.predict(DATA)[TESTED].tolist()
    assert (firsts(found.columns, "column") == CAUSE).mean() >= 0.9
    assert found.shares.neighbours.mean() > 0.5
    assert found.importance.column[0] == CAUSE
    named = firsts(found.neighbours, "neighbour")
    assert ADJACENCY[TESTED, named.to_numpy()].mean() >= 0.9

    def odds(x):
        return np.log(model.predict_proba((x, ADJACENCY))) @ [-1, 1]

    def moved(removed):  # for all these nodes at once, few of which share a neighbour
        x = X.copy()
        x[removed] = 0
        return np.abs(odds(x) - odds(X))[TESTED].mean()

    random = np.random.RandomState(0)
    others = [random.choice(ADJACENCY[[node]].indices) for node in TESTED]
    assert moved(named) > 1.3 * moved(others)
    assert moved(np.s_[:, CAUSE]) > 5 * moved(np.s_[:, 3])


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_nodes_own_column_is_credited_to_it_in_the_labels_unit(estimator):
    y = 100 * X[:, CAUSE].astype(float)
    found = fitted(estimator, y).explain(DATA, TESTED[:30])
    assert found.shares.own.median() > 0.8
    effects = found.columns.query("column == @CAUSE")
    assert np.abs(effects.effect - y[effects.id]).mean() < 20


@pytest.mark.parametrize(
    "estimator", [Transfer("none"), Trainer(use_labels=True, epochs=30)], ids=repr
)
def test_known_labels_are_credited_where_features_say_nothing(estimator):
    graph = nx.planted_partition_graph(10, 30, 0.25, 0.005, seed=0)
    data, y = (X[:300, :1], nx.to_scipy_sparse_array(graph)), np.arange(300) // 30
    found = estimator.fit(data, {i: y[i] for i in range(0, 300, 2)}).explain(
        data, range(0, 300, 15)
    )
    assert found.shares.iloc[:, 2:].mean().idxmax() == "labels"


def test_neighbours_without_features_weigh_by_their_labels():
    graph = nx.karate_club_graph()
    found = Transfer().fit(graph, "club").explain(graph, 0)
    assert found.columns.empty and found.shares.own[0] == found.shares.neighbours[0] == 0
    assert all(
        graph.nodes[n]["club"] == "Mr. Hi" for n in found.neighbours.query("effect > 0").neighbour
    )
    assert len(found.neighbours) == 5 and 0 not in set(found.neighbours.neighbour)


@pytest.mark.slow
@torch.inference_mode()
def test_each_of_many_labels_has_its_own_cause_in_any_mode():
    data = X[:100, :4], ADJACENCY[:100, :100]
    model = Transfer("none").fit(data, (X[:100, :2] > 0).astype(int))
    assert [model.explain(data, output=i).importance.column[0] for i in (0, 1)] == [0, 1]
    assert "It rests on" in model.report().html


@pytest.mark.slow
def test_a_group_that_is_no_filter_is_traced_alike(monkeypatch):
    data = X[:100], ADJACENCY[:100, :100]
    model = Transfer().fit(data, AROUND[:100])
    quick = model.explain(data, range(30))
    monkeypatch.setattr(LinearisedHeads, "_filtered", lambda *_: None)
    for name in "shares", "columns", "importance":
        tables = (getattr(each, name) for each in (quick, model.explain(data, range(30))))
        pd.testing.assert_frame_equal(*tables, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_labels": True, "projection_dim": 8},
        {"combine": "shared"},
        {"recipe": "paper", "projection_dim": 8},
        {"recipe": "paper", "combine": "sum", "projection_dim": None},
    ],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_network_that_is_explained_is_the_model(settings, is_sparse):
    x = (np.random.RandomState(0).rand(NODES, 200) < 0.05) if is_sparse else X
    y = np.where(np.arange(NODES) < 600, AROUND, np.nan)  # a training row hides its own fold
    estimator = Trainer(epochs=2, hidden_channels=10, **settings).fit((x, ADJACENCY), y)
    model, graph = estimator.model_, read_data((x, ADJACENCY), None, "none").graph
    model.model.smoothing.fill_(0.5)
    with torch.no_grad():
        trainer = model.node_trainer(
            model.preprocessor(graph), model.known.train, model.known.labels
        )
    linear = _Pass(model, trainer.operators, x.shape[1])
    torch.testing.assert_close(linear.outputs[600:], trainer.outputs()[600:], atol=1e-4, rtol=0)
    assert linear.sensitivity(0, torch.ones(1)).slopes.shape == x.shape


@pytest.fixture
def reviews():
    random, is_good = np.random.RandomState(0), np.arange(200) % 2 == 0
    filler = [" ".join(f"w{i}" for i in random.randint(60, size=8)) for _ in is_good]
    text = np.char.add(filler, np.where(is_good, " <b>Superb", " dreadful"))
    nodes = pd.DataFrame({"id": np.arange(200) + 500, "Review <i>": text, "Age": X[:200, 0]})
    edges = pd.DataFrame(random.randint(500, 700, (400, 2)), columns=["source", "target"])
    return Tables(nodes=nodes.assign(good=is_good), edges=edges, label="good")


def test_words_are_named_and_stay_text(reviews):
    model = Transfer().fit(reviews)
    found = model.explain(reviews, [500, 501])
    assert firsts(found.words, "word").tolist() in (["superb", "dreadful"], ["b", "dreadful"])
    assert firsts(found.columns, "column").tolist() == ["Review <i>"] * 2
    assert found.shares.merge(reviews.nodes, on="id").eval("prediction == good").all()
    table, page = found._repr_html_(), model.report().html
    assert "Review &lt;i&gt; +" in table and "dreadful +" in table and "<i>" not in table + page
    assert "Review &lt;i&gt; = " in page and "“dreadful” (+" in page


def test_the_command_gives_what_python_does(command, reviews, tmp_path, capsys):
    reviews.nodes.to_parquet(tmp_path / "nodes.parquet")
    reviews.edges.to_parquet(tmp_path / "edges.parquet")
    files = "--nodes @nodes.parquet --edges @edges.parquet"
    command("transfer", f"{files} --label good")
    stored = command("explain", f"{files} --model @transfer --ids 503 500 --top-k 2")
    found = Transfer.load(tmp_path / "transfer").explain(reviews, [503, 500], top_k=2)
    assert stored == json.loads(found.to_json()) and stored["format"] == 1
    assert str(found) in capsys.readouterr().out


@pytest.mark.slow
def test_kinds_of_edge_lead_back_to_the_neighbours():
    source, target = ADJACENCY.nonzero()
    kinds = np.where((source + target) % 2, "odd", "even")
    y = np.bincount(source, X[target, CAUSE] * (kinds == "odd"), NODES)
    nodes = pd.DataFrame(X[:, 5:9], columns=list("abcd")).assign(id=range(NODES), y=y)
    edges = pd.DataFrame({"source": source, "target": target, "how": kinds})
    tables = Tables(nodes=nodes, edges=edges, label="y", edge_type="how")
    found = Transfer("none").fit(tables).explain(tables, np.flatnonzero(np.abs(y) > 1)[:20])
    assert found.importance.column[0] == "c" and found.shares.neighbours.median() > 0.8
    assert ((firsts(found.neighbours, "neighbour").reset_index().sum(axis=1)) % 2).mean() > 0.9


def test_what_cannot_be_explained_is_refused(reviews):
    model = Transfer("none").fit(reviews)
    for arguments, message in [
        ({"ids": [500, 7]}, "no node '7'"),
        ({"ids": []}, "ids is empty"),
        ({"top_k": 0}, "top_k"),
        ({"output": 1}, "output must be below 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.explain(reviews, **arguments)
    graphs = [Data(torch.randn(2, 2) + i % 2, torch.tensor([[0], [1]])) for i in range(20)]
    with pytest.raises(ValueError, match="not for graphs"):
        Transfer("none").fit(graphs, np.arange(20) % 2).explain(graphs)


@pytest.mark.slow
def test_deleting_the_named_words_on_cora(data_root):
    cora = PublicDataset("cora", data_root)
    estimator = Transfer().fit(cora)
    graph, nodes = read_data(cora, None, None).graph, range(1708, 1713)
    found, random = estimator.explain(cora, nodes), np.random.RandomState(0)

    def chance(node, removed):
        x = graph.nodes.x.index_fill(1, torch.tensor(list(removed)), 0)
        predicted = estimator.predict_proba((x, graph.edges.index))
        return float(predicted[node, found.shares.prediction[node - nodes[0]]])

    named = [chance(n, found.columns.query("id == @n and effect > 0").column) for n in nodes]
    own = [chance(n, random.choice(graph.nodes.x[n].nonzero()[:, 0], 5)) for n in nodes]
    assert np.mean(named) < np.mean(own)
