"""The user's own types go in, and ids and labels come back in them."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from commands import GRAPH
from scipy.sparse import coo_array, csr_matrix
from torch_geometric.data import Data

from allin_fast import NodeClassifier, Tables, Transfer

X, Y, ENDS = GRAPH.x.numpy(), GRAPH.y.numpy(), np.unique(GRAPH.edge_index.numpy(), axis=1)
MATRIX, IDS = coo_array((np.ones(ENDS.shape[1]), ENDS), (300, 300)), 10**17 + 7 * np.arange(300)


def frames(ids=IDS, labels=Y):
    nodes = pd.DataFrame({"id": ids, **{f"Size {i}": X[:, i] for i in (2, 0, 1)}, "label": labels})
    ends = (nodes["id"].iloc[each].reset_index(drop=True) for each in ENDS)
    return nodes, pd.DataFrame(dict(zip(("source", "target"), ends, strict=True)))


def predicted(data, y=None):
    return Transfer("none").fit(data, y).predict_table(data)


@pytest.fixture(scope="module")
def expected():
    return predicted(frames(), "label")


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (IDS, np.array([2, 10, -5])[Y]),
        (np.arange(300, dtype=np.int32), Y > 0),
        (np.arange(300) / 2, np.where(np.arange(300) < 250, Y, np.nan)),
        (
            pd.date_range("2020", periods=300),
            pd.Series(Y, dtype="Int64").mask(np.arange(300) > 250),
        ),
        (pd.Categorical(IDS), pd.Categorical(Y)),
        ([f"{i:03}" for i in range(300)], Y.astype(str)),
    ],
    ids=["int", "int32 and bool", "float", "date and nullable", "categorical", "text"],
)
def test_ids_and_labels_come_back_as_they_came(ids, labels):
    data = nodes, _ = frames(ids, labels)
    model = Transfer("none").fit(data, "label")
    merged = nodes.merge(table := model.predict_table(data), on="id", validate="1:1").dropna()
    assert len(merged) == nodes.label.count() and (merged.prediction == merged.label).mean() > 0.7
    assert table.id.dtype == pd.Series(np.asarray(nodes.id)).dtype
    assert model.classes_.tolist() == sorted(nodes.label.dropna().unique())
    assert type(model.classes_.tolist()[0]) is type(nodes.label.tolist()[0])
    agrees = model.classes_[model.predict_proba(data).argmax(1)] == model.predict(data)
    assert agrees.mean() > 0.85  # two classes have a threshold of their own
    assert model.feature_names_in_.tolist() == ["Size 2", "Size 0", "Size 1"]


@pytest.mark.slow
def test_a_series_is_matched_by_id_and_its_column_is_no_feature(expected):
    data = nodes, _ = frames()
    assert predicted(data, nodes.set_index("id").label[::-1]).equals(expected)
    wrapper = NodeClassifier(Transfer("none"), data).fit(nodes.id, nodes.label)
    assert "label" not in wrapper.estimator_.feature_names_in_
    with pytest.raises(ValueError, match="two labels"):
        wrapper.fit(IDS[[0, 0, 1]], [0, 1, 1])


@pytest.mark.slow
def test_polars_keeps_integers_that_have_gaps(expected):
    pl = pytest.importorskip("polars")
    nodes, edges = map(pl.from_pandas, frames())
    assert predicted((nodes, edges), "label").equals(expected)
    assert predicted((nodes, edges), nodes["label"]).equals(expected)
    gapped = nodes.with_columns(pl.when(pl.col("id") > IDS[9]).then("label"), name=pl.lit("a"))
    for y in "label", gapped["label"]:
        assert predicted((gapped, edges), y).prediction.dtype == np.int64


def test_parquet_keeps_types_and_text_files_stay_text(command, tmp_path, expected):
    for frame, name in zip(frames(), ("nodes", "edges"), strict=True):
        frame.to_parquet(tmp_path / f"{name}.parquet")
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    files = "--nodes @nodes.parquet --edges @edges.parquet"
    table = command("transfer", f"{files} --label label --encoder none")[1]
    assert table.id.tolist() == IDS.tolist() and table.prediction.dtype == np.int64
    later = command("predict", f"--model @transfer {files.replace('parquet', 'csv')}")
    assert later.id.tolist() == IDS.astype(str).tolist() and later.prediction.equals(
        table.prediction
    )
    found = predicted((tmp_path / "nodes.csv", tmp_path / "edges.csv"), "label")
    assert found.prediction.tolist() == expected.prediction.astype(str).tolist()


def test_ids_keep_their_type_with_a_released_model_too():
    folder = Path(__file__).parents[1] / "fixtures/c397240"
    nodes, edges = (pd.read_csv(folder / f"{name}.csv") for name in ("nodes", "edges"))
    table = Transfer.load(folder / "transfer-tables").predict_table(
        (nodes, edges), allow_new_graph=True
    )
    assert table.id.tolist() == list(range(40))


def test_ids_keep_their_type_in_edges_alone_in_kinds_and_in_graphs():
    nodes, edges = frames()
    model = Transfer("none", task="link").fit(Tables(edges=edges))
    pairs = model.predict_table(Tables(edges=edges, pairs=edges[:3]))
    assert pairs[["source", "target"]].equals(edges[:3])
    kinds = [nodes[:200], nodes[200:].drop(columns="label")]
    table = predicted(Tables(nodes=kinds, edges=edges, label="label"))
    assert table.id.tolist() == IDS.tolist() and (table.prediction[:200] == Y[:200]).mean() > 0.7
    many = nodes.assign(group=np.arange(300) // 10, label=np.arange(300) // 10 % 2)
    assert predicted(Tables(nodes=many, label="label", graph_id="group")).id.tolist() == [
        *range(30)
    ]


@pytest.mark.slow
def test_networkx_graphs_bring_their_attributes(expected):
    nodes, edges = frames()
    graph = nx.Graph()
    graph.add_nodes_from(nodes.set_index("id").to_dict("index").items())
    graph.add_edges_from(edges.to_numpy().tolist())
    pd.testing.assert_frame_equal(predicted(graph, "label"), expected, atol=1e-3)

    grid = nx.relabel_nodes(nx.grid_2d_graph(8, 8), {(0, 0): "corner"})
    nx.set_node_attributes(grid, {(i, j): i // 4 for i in range(8) for j in (1, 3, 6)}, "half")
    model = Transfer("none").fit(grid, "half")
    table = model.predict_table(grid)
    assert table.id.tolist() == list(grid) and table.prediction.dtype == np.int64
    assert model.explain(grid, [(7, 7), "corner"]).shares.prediction.tolist() == [1, 0]
    assert model.metrics_["test"] > 0.5
    wrapper = NodeClassifier(Transfer("none"), Tables(edges=grid, label="half"))
    labels = nx.get_node_attributes(grid, "half")
    assert wrapper.fit(list(labels), [*labels.values()]).predict([(7, 7)]).tolist() == [1]


@pytest.mark.slow
def test_matrices_in_every_form():
    table = predicted(Data(GRAPH.x, GRAPH.edge_index.unique(dim=1)), Y)
    for data in [
        (X, MATRIX),
        (csr_matrix(X), MATRIX.toarray()),
        (X, ENDS),
        (X, ENDS.T),
        {"x": X, "edge_index": ENDS},
    ]:
        pd.testing.assert_frame_equal(predicted(data, pd.Series(Y)), table, atol=1e-4)
    mixed = predicted((pd.DataFrame(X, index=IDS).add_prefix("x"), MATRIX), Y)
    assert (
        mixed.id.tolist() == IDS.tolist() and (mixed.prediction == table.prediction).mean() > 0.95
    )
    weighted = predicted((X, MATRIX * np.arange(1, 301)), Y)
    assert not np.allclose(weighted.probability_0, table.probability_0, atol=0.01)
    assert len(predicted(MATRIX, Y)) == 300


def test_classes_of_arrays_reach_the_command(command, tmp_path):
    names = [None if i % 5 == 0 else "abc"[each] for i, each in enumerate(Y)]
    model = Transfer("none").fit((X, MATRIX), names)
    model.save(tmp_path / "saved")
    assert (command("predict", "--model @saved").prediction == names).mean() > 0.6
    truth = np.array(list("abc"))[Y]
    assert model.score((X, MATRIX), truth) == (model.predict((X, MATRIX)) == truth)[::5].mean()
    assert model.score((X, MATRIX), {0: "new", 5: "other"}) == 0


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (X, Y, "no adjacency matrix"),
        ((X, MATRIX.tocsr()[:9]), Y, r"must be \[300, 300\]"),
        ((X, MATRIX), None, "pass the labels as y"),
        (MATRIX, None, "pass the labels as y"),
        (MATRIX, Y[:299], "299 labels for 300"),
        ((X, MATRIX), "label", "needs frames or a networkx graph"),
        ((X, MATRIX), {300: 1}, "no node '300'"),
        ({"x": X, "edges": ENDS}, Y, "the array 'edges'"),
        (frames()[0], "label", r"Tables\(nodes=frame\)"),
        (frames(), Y[:9], "9 labels for 300"),
        ((X, frames()[1]), Y, "nodes must be a table too"),
        ((frames()[0], frames()[1].to_numpy()), "label", "holds row numbers"),
        (nx.karate_club_graph(), None, "pass y"),
        (nx.karate_club_graph(), "team", "no column 'team'"),
        (nx.Graph(), "club", "no nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(data, y, message):
    with pytest.raises(ValueError, match=message):
        Transfer("none").fit(data, y)
