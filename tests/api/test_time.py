"""With --time, no node, graph or edge sees the future, and a label is history only once known."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import slow

from allin_fast import Tables, Trainer, Transfer
from allin_fast.api.inputs import read_data

ESTIMATORS = [Transfer, partial(Trainer, epochs=30)]
NODES = 500


def accounts(seed=0):
    """Each account uses a device that earlier ones did, and is bad if that device is."""
    random, t = np.random.RandomState(seed), np.arange(NODES)
    device = random.randint(25, size=NODES)
    is_bad = (device % 2 == 1) ^ (random.rand(NODES) < 0.05)
    nodes = pd.DataFrame(
        {"id": t, "t": t, "x": random.randn(NODES), "y": np.where(is_bad, "bad", "ok")}
    )
    nodes["city"] = random.choice(["a", "b", "c"], NODES)
    nodes["part"] = np.select([t < 300, t < 400], ["train", "valid"], "test")
    devices = pd.DataFrame({"id": 1000 + np.arange(25), "x": 0.0, "city": "a"})
    edges = pd.DataFrame({"source": t, "target": 1000 + device, "t": t, "fee": random.rand(NODES)})
    return Tables(
        nodes=pd.concat([nodes, devices], ignore_index=True),
        edges=edges,
        label="y",
        time="t",
        split_column="part",
    )


def other_future(data, after, seed):
    random, nodes, edges = np.random.RandomState(seed), data.nodes.copy(), data.edges.copy()
    is_later = nodes.t > after
    nodes.loc[is_later, ["x", "city"]] = 50.0, "z"
    nodes.loc[is_later, "y"] = random.choice(["bad", "ok"], is_later.sum())
    late = pd.DataFrame(random.randint(NODES, size=(300, 2)), columns=["source", "target"])
    edges = edges[(edges.t <= after) | (random.rand(len(edges)) < 0.5)]
    return replace(data, nodes=nodes, edges=pd.concat([edges, late.assign(t=after + 1, fee=99.0)]))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("delay", [0, slow(None)])
def test_no_later_row_changes_a_nodes_answer_or_the_fit(estimator, delay):
    data = replace(accounts(), label_delay=delay)
    model = estimator().fit(data)
    before = model.predict_proba(data)
    assert model.metrics_["test"] > 0.85  # by the labels of earlier accounts on its device
    for after in 150, 420:
        found = model.predict_proba(other_future(data, after, after))
        np.testing.assert_allclose(found[: after + 1], before[: after + 1], atol=1e-5)
        assert np.abs(found - before).max() > 0.1
    again = estimator().fit(other_future(data, 399, 1))
    np.testing.assert_allclose(again.predict_proba(data), before, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "row", "seen_from"),
    [
        ({"label_delay": 0}, 410, 411),
        ({"horizon": 20, "label_delay": 10}, 410, 441),
        ({}, 100, 301),  # as late as the last row sees the training period's last label
        ({}, 350, None),
    ],
)
def test_a_label_is_history_only_once_it_is_known(flags, row, seen_from):
    data = replace(accounts(), **flags)
    data = replace(data, edges=data.edges.assign(target=1000))
    flipped = data.nodes.copy()
    flipped.loc[row, "y"] = {"bad": "ok", "ok": "bad"}[flipped.y[row]]
    (inputs := Transfer()._options().preprocessor())(read_data(data, None, None).graph)
    first, second = (
        inputs(read_data(each, None, None).graph).nodes.x
        for each in (data, replace(data, nodes=flipped))
    )
    changed = (first != second).any(1).nonzero()[:, 0].tolist()
    assert next(iter(changed), None) == seen_from


def test_stored_labels_serve_where_the_table_has_none_and_explanations_name_them(tmp_path):
    data = replace(accounts(), label_delay=0)
    Transfer().fit(data).save(tmp_path)
    bare, model = replace(data, nodes=data.nodes.drop(columns="y")), Transfer.load(tmp_path)
    assert (model.predict(bare) == data.nodes.y)[400:500].mean() > 0.85
    assert model.explain(bare, [450, 460]).shares.labels.min() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_later_graphs_set_no_statistic(estimator):
    random, owner = np.random.RandomState(0), np.arange(100).repeat(4)
    nodes = pd.DataFrame({"id": range(400), "g": owner, "t": owner, "y": owner % 2})
    nodes["x"] = random.randn(400) + nodes.y
    edges = pd.DataFrame({"source": range(0, 400, 2), "target": range(1, 400, 2)})
    data = Tables(nodes=nodes, edges=edges, label="y", time="t", graph_id="g")
    other = replace(data, nodes=nodes.assign(x=nodes.x.where(nodes.t < 80, 30 * nodes.x + 5)))
    first, second = (estimator().fit(each).predict_proba(data) for each in (data, other))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_what_would_mix_nodes_over_time_is_refused():
    for estimator in Transfer("random"), Trainer(recipe="paper"), Trainer(use_labels=True):
        with pytest.raises(ValueError, match="cannot be used with --time on nodes"):
            estimator.fit(accounts())
    with pytest.raises(ValueError, match="--horizon cannot be used without --time"):
        Transfer().fit(replace(accounts(), time=None, horizon=3))
    with pytest.raises(ValueError, match="clash: row 301 is in the validation part"):
        Transfer().fit(replace(accounts(), nodes=accounts().nodes.assign(t=lambda n: -n.t)))


@pytest.mark.parametrize(("delay", "low", "high"), [(None, 0.4, 0.6), (30, 0.4, 0.6), (0, 0.85, 1)])
def test_bursts_of_fraud_help_only_if_their_labels_are_known_in_time(delay, low, high):
    random = np.random.RandomState(0)
    edges = pd.DataFrame({"source": random.randint(40, size=6000), "target": 99})
    edges["day"] = np.sort(random.uniform(0, 300, 6000))
    edges["fraud"] = (random.rand(40, 21) < 0.3)[edges.source, (edges.day // 15).astype(int)]
    data = Tables(edges=edges, edge_label="fraud", time="day", label_delay=delay)
    assert low < Transfer(directed=True, no_baselines=True).fit(data).metrics_["test"] < high
