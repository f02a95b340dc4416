"""Answers for new nodes from a graph's state, beside those from the whole graph."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import slow
from helpers import planted
from torch_geometric.data import Data

from allin_fast import Served, Tables, Trainer, Transfer, predict
from allin_fast.core import storage
from allin_fast.serving import passes, scopes, state
from allin_fast.serving.frames import plain_arrival

OLD, NODES = 700, 720
GRAPH = planted(NODES, 2500, 8, 3)
QUICK = partial(Trainer, epochs=15)
CASES = {
    "transfer": (Transfer, {}),
    "train": (partial(QUICK, use_labels=True), {}),
    "encoder": (partial(Transfer, "v1"), {}),
    "directed": (partial(Transfer, directed=True), {"weight": "fee"}),
    "values": (Transfer, {"label": "worth"}),
    "featureless": (partial(Transfer, no_features=True), {}),
    "text": (partial(Transfer, "none"), {"features": ("about", "town")}),
    "train-values": (
        partial(QUICK, directed=True, walk_length=4, projection_dim=4),
        {"label": "worth", "weight": "fee"},
    ),
    "train-codes": (partial(QUICK, combine="shared"), {"features": ("f0", "town")}),
}
EVERY = ["transfer", "train", *map(slow, list(CASES)[2:])]


def frames():
    random, y = np.random.RandomState(0), np.asarray(GRAPH.y)
    nodes = pd.DataFrame(np.asarray(GRAPH.x)).add_prefix("f")
    nodes = nodes.assign(id=[f"n{i}" for i in range(NODES)], plan=np.array(list("abc"))[y])
    nodes["worth"] = nodes.f0 + y + random.randn(NODES) / 3
    nodes["town"] = [f"town {3 * random.randint(40) + each}" for each in y]
    nodes["about"] = [" ".join(f"word{each + k}" for k in random.randint(9, size=12)) for each in y]
    ends = np.unique(np.sort(GRAPH.edge_index, 0), axis=1)
    ends = ends[:, ends[0] != ends[1]]
    ends = np.where(random.rand(ends.shape[1]) < 0.5, ends, ends[::-1])
    edges = pd.DataFrame(nodes.id.to_numpy()[ends].T, columns=["source", "target"])
    return (
        nodes,
        edges.assign(fee=random.rand(len(edges)) + 0.5, size=random.randn(len(edges))),
        ends.max(0),
    )


TABLE, EDGES, LAST_END = frames()


def rows(start, stop, labelled=False):
    """These nodes, and their edges to each other and to earlier ones."""
    nodes = TABLE[start:stop] if labelled else TABLE[start:stop].drop(columns=["plan", "worth"])
    return nodes, EDGES[(start <= LAST_END) & (stop > LAST_END)]


def whole(*parts):
    return tuple(pd.concat(each, ignore_index=True) for each in zip(*parts, strict=True))


@cache
def fitted(case):
    estimator, flags = CASES[case]
    flags = {"label": "plan", "features": (*(f"f{i}" for i in range(8)), "size")} | flags
    nodes, edges = rows(0, OLD, labelled=True)
    nodes = nodes.assign(**{flags["label"]: nodes[flags["label"]].mask(nodes.index % 4 == 0)})
    return estimator().fit(Tables(nodes=nodes, edges=edges, **flags)), (nodes, edges)


def numbers(table):
    return table.filter(like="probability" if table.shape[1] > 2 else "prediction").to_numpy()


def assert_near(found, expected):
    """Within a twentieth of the answers' own spread, be they chances or values."""
    assert np.abs(numbers(found) - numbers(expected)).mean() < numbers(expected).std() / 20


@pytest.mark.parametrize("case", EVERY)
def test_a_pass_through_the_whole_graph_is_the_models_own(case):
    model, data = fitted(case)
    kept = model.serve(data)._state
    scaled = kept.model.preprocessor(kept.graph)
    scope = scopes.Whole(scaled, kept.keys(scaled, torch.arange(OLD)))
    with torch.no_grad():
        found = passes.through(
            kept.model, scope, state._known(kept.model, kept.graph), kept.graph.nodes.x, OLD
        )
    ours = found.values if found.probabilities is None else found.probabilities
    np.testing.assert_allclose(ours[::4], numbers(model.predict_table(data))[::4], atol=2e-3)


@pytest.mark.parametrize("case", EVERY)
def test_new_nodes_get_nearly_the_whole_graphs_answers(case):
    model, data = fitted(case)
    served, new = model.serve(data), rows(OLD, NODES)
    found, expected = served.predict_table(new), model.predict_table(whole(data, new))[OLD:]
    assert found.id.tolist() == expected.id.tolist() and list(found) == list(expected)
    assert_near(found, expected)
    assert served.predict_table(new).equals(found) and served.num_nodes == OLD


@pytest.mark.parametrize("case", EVERY)
def test_added_rows_are_used_and_refresh_makes_all_exact(case, tmp_path):
    model, data = fitted(case)
    served, added, new = model.serve(data), rows(OLD, 710, labelled=True), rows(710, NODES)
    served.add(rows(OLD, 704, labelled=True)), served.add(rows(704, 710, labelled=True))
    found = served.predict_table(new)
    expected = model.predict_table(whole(data, added, new))[710:]
    assert_near(found, expected)
    served.save(tmp_path)
    for each in served, Served.load(tmp_path):
        assert each.predict_table(new).equals(found)
        each.refresh()
        pd.testing.assert_frame_equal(each.predict_table(), model.predict_table(whole(data, added)))


@pytest.mark.parametrize("case", ["transfer", slow("directed"), slow("featureless")])
def test_the_quick_reader_gives_what_the_general_one_does_or_nothing(case):
    model, data = fitted(case)
    served, (nodes, edges) = model.serve(data), rows(OLD, NODES)
    nodes, schema = (
        nodes.assign(f2=nodes.f2.mask(nodes.index % 3 == 0)),
        model.model_.preprocessor.schema,
    )
    assert plain_arrival(served._state, (nodes, edges), schema) is not None
    expected = served.predict_table(Tables(nodes=nodes, edges=edges))
    pd.testing.assert_frame_equal(served.predict_table((nodes, edges)), expected, atol=1e-5)
    spaced = nodes, edges.assign(source=" " + edges.source)
    assert plain_arrival(served._state, spaced, schema) is None
    pd.testing.assert_frame_equal(served.predict_table(spaced), expected, atol=1e-5)


def test_a_label_that_is_added_for_an_old_node_reaches_a_new_one():
    model, data = fitted("transfer")
    edges = pd.DataFrame({"source": "new", "target": ["n0", "n4", "n8"], "size": 0.0})
    chances, new = [], (TABLE[:1].assign(id="new", **{f"f{i}": 0.0 for i in range(8)}), edges)
    for label in "ab":
        (served := model.serve(data)).add(y=dict.fromkeys(edges.target, label))
        chances.append(served.predict_table(new).probability_a[0])
    assert chances[0] > chances[1] + 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n, e: (n, e.assign(target="nobody")), "'nobody' is neither in the served graph"),
        (lambda n, e: (pd.concat([n, n[:1]]), e), "is the id of an earlier row too"),
        (lambda n, e: (pd.concat([n, TABLE[3:4]]), e), "has the node 'n3' already"),
        (lambda n, e: (n.drop(columns="f1"), e), "no column 'f1'"),
        (lambda n, e: (n, e.drop(columns="size")), "no column 'size'"),
        (lambda n, e: (np.zeros((1, 8)), np.zeros((2, 0), int)), "fitted on tables"),
    ],
)
def test_bad_rows_are_named_and_change_nothing(change, message):
    model, data = fitted("train")
    served, new = model.serve(data), rows(OLD, NODES)
    before = served.predict_table(new)
    for call in served.predict_table, served.add:
        with pytest.raises(ValueError, match=message):
            call(change(*new))
    assert served.num_nodes == OLD and served.predict_table(new).equals(before)


def test_threads_get_the_answers_of_one_and_a_node_needs_no_edge():
    model, data = fitted("transfer")
    served, asked = model.serve(data), [(rows(i, i + 1)[0], None) for i in range(OLD, NODES)]
    expected = [served.predict_table(each) for each in asked]
    with ThreadPoolExecutor(4) as pool:
        pool.submit(served.add, (None, EDGES[:1].assign(source="n1", target="n2"))).result()
        found = list(pool.map(served.predict_table, asked))
    assert all(map(pd.DataFrame.equals, found, expected))
    alone = model.predict_table(whole(data, (asked[0][0], EDGES[:0])))[OLD:]
    np.testing.assert_allclose(numbers(expected[0]), numbers(alone), atol=0.01)


def test_a_call_reads_only_the_rows_of_the_neighbours():
    """So neither the graph's size nor a hub's edges can slow it."""
    model, data = fitted("transfer")
    served, new = model.serve(data), rows(OLD, NODES)
    expected, kept = served.predict_table(new), served._state
    is_far = torch.tensor(~TABLE.id[:OLD].isin(new[1][["source", "target"]].stack()).to_numpy())
    kept.states.held[is_far], kept.states.totals[is_far], kept.graph = torch.nan, torch.nan, None
    assert served.predict_table(new).equals(expected)


def test_the_command_takes_only_the_new_rows_and_a_stopped_save_loses_nothing(
    tmp_path, monkeypatch
):
    model, data = fitted("train")
    served, (nodes, edges) = model.serve(data), rows(OLD, NODES)
    served.save(folder := tmp_path / "served")
    expected = served.predict_table((nodes, edges), ids=["n705", "n701"])
    served.add((nodes, edges))

    def stopped(kind, header, tensors, file):
        file.write(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write", stopped)
        served.save(folder)
    nodes.to_csv(tmp_path / "n.csv", index=False), edges.to_csv(tmp_path / "e.csv", index=False)
    flags = f"--model {folder} --nodes {tmp_path}/n.csv --edges {tmp_path}/e.csv --out {tmp_path}/o"
    predict.main([*flags.split(), "--ids", "n705", "n701"])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "o/predictions.parquet"), expected)
    served.save(folder)
    assert Served.load(folder).num_nodes == NODES
    with pytest.raises(ValueError, match="holds an earlier run"):
        fitted("transfer")[0].serve(data).save(folder)


@pytest.mark.parametrize("is_sparse", [False, slow(True)])
def test_arrays_number_their_new_nodes_on(is_sparse, tmp_path):
    x, index, y = map(torch.as_tensor, (GRAPH.x, GRAPH.edge_index, GRAPH.y))
    x = (
        (torch.rand(NODES, 300) < 0.02 + 0.05 * (torch.arange(300) % 3 == y[:, None])).float()
        if is_sparse
        else x
    )
    is_old, stored = (index < OLD).all(0), x.to_sparse() if is_sparse else x
    old = Data(stored.index_select(0, torch.arange(OLD)), index[:, is_old], y=y[:OLD])
    for estimator in Transfer(), QUICK():
        (served := estimator.fit(old).serve(old)).save(tmp_path, overwrite=True)
        found, expected = (
            served.predict_table((x[OLD:], index[:, ~is_old])),
            estimator.predict_table((stored, index)),
        )
        assert found.id.tolist() == list(range(OLD, NODES))
        assert_near(found, expected[OLD:])
        (served := Served.load(tmp_path)).add(Data(x[OLD:], index[:, ~is_old]))
        served.refresh()
        pd.testing.assert_frame_equal(served.predict_table(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="721 is neither"):
        served.add((x[:1], [[721], [0]]))


@pytest.mark.parametrize("flags", [{"edge_type": "how"}, slow({"time": "t", "label_delay": 0})])
def test_other_models_take_the_whole_graph_and_say_so(flags, caplog):
    def with_more(nodes, edges):
        return nodes.assign(t=nodes.index), edges.assign(how=np.where(edges.fee > 1, "x", "y"))

    data, new = with_more(*rows(0, OLD, labelled=True)), with_more(*rows(OLD, NODES))
    model = Transfer("none").fit(
        Tables(nodes=data[0], edges=data[1], label="plan", features="f0", **flags)
    )
    with caplog.at_level(logging.WARNING):
        served = model.serve(data)
    assert "will take the whole graph" in caplog.text
    expected = model.predict_table(whole(data, new), ids=new[0].id)
    pd.testing.assert_frame_equal(served.predict_table(new), expected)


def test_links_are_recommended_to_old_added_and_unknown_sources(tmp_path):
    old, new = (
        EDGES[LAST_END < OLD][["source", "target"]],
        rows(OLD, NODES)[1][["source", "target"]],
    )
    model, sources = Transfer(task="link").fit(data := Tables(edges=old)), ["n3", "n705", "someone"]
    served = model.serve(data)
    assert served.recommend(sources=sources).equals(model.recommend(data, sources=sources))
    expected = model.recommend(replace(data, edges=pd.concat([old, new])), sources=sources)
    pd.testing.assert_frame_equal(served.recommend((None, new), sources=sources), expected)
    served.add((None, new)), served.save(tmp_path)
    pd.testing.assert_frame_equal(Served.load(tmp_path).recommend(sources=sources), expected)
