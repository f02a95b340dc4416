"""`transfer --preset best`"""

import json
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from allin_fast import Served, Tables, Transfer, transfer
from allin_fast.adaptation.heads.stack import blend_weights
from allin_fast.data.synthetic import planted_graph
from allin_fast.tasks.task import Classes, Regression
from allin_fast.training import loop

pytestmark = pytest.mark.slow


def frames():
    dataset, random = planted_graph(200, 600, 4, 3), np.random.RandomState(0)
    nodes = pd.DataFrame(dataset.graph.nodes.x.numpy()).add_prefix("f")
    nodes = nodes.assign(id=nodes.index, plan=np.array(list("abc"))[dataset.labels.y])
    nodes["worth"] = 100 + 10 * nodes.f0 + random.randn(len(nodes))
    nodes["town"] = [f"town {each}" for each in random.randint(70, size=len(nodes))]
    nodes["day"] = np.arange(len(nodes))
    edges = pd.DataFrame(dataset.graph.edges.index.T.numpy(), columns=["source", "target"])
    return nodes, edges.assign(day=edges.max(axis=1))


NODES, EDGES = frames()


def tables(label, **flags):
    features = ("f0", "f1", "f2", "f3", "town")
    return Tables(nodes=NODES, edges=EDGES, label=label, features=features, **flags)


@cache
def fitted(label):
    return Transfer(preset="best").fit(tables(label))


def test_the_better_model_gets_the_weight_and_with_no_labels_they_share_it():
    y, noise = torch.arange(2000) % 2, torch.randn(2000, 2, generator=torch.manual_seed(0))
    good, task = torch.eye(2)[y] + noise.flip(0) / 2, Classes("acc", [0, 1])
    weights = blend_weights(torch.stack([noise, good, good]), y, task)
    assert weights[0] < 0.1 and weights[1] == weights[2] > 0.5
    nothing = torch.zeros(3, 0, 1), torch.zeros(0, 1), Regression("rmse", [], [0.0], [1.0])
    assert blend_weights(*nothing).tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("label", ["plan", "worth"])
def test_a_blend_is_stored_explained_and_served(label, tmp_path):
    model, data = fitted(label), (NODES, EDGES)
    table = model.predict_table(data)
    model.save(tmp_path)
    pd.testing.assert_frame_equal((loaded := Transfer.load(tmp_path)).predict_table(data), table)
    assert loaded.preset == "best" and len(loaded.model_.networks) == 3
    assert loaded.transform(data).shape == (200, 256)
    found = model.explain(data, range(20))
    assert found.shares.prediction.tolist() == table.prediction[:20].tolist()
    if label == "worth":
        assert found.importance.column[0] == "f0"
        assert np.abs(table.prediction - NODES.worth).mean() < 2
    is_old = EDGES.day < 195
    model.serve((NODES[:195], EDGES[is_old])).save(tmp_path / "served")
    new = NODES[195:].drop(columns=label)
    answers = Served.load(tmp_path / "served").predict_table((new, EDGES[~is_old]))
    expected = model.predict_table((pd.concat([NODES[:195], new]), EDGES), ids=new.id)
    pd.testing.assert_frame_equal(answers, expected, atol=1e-4)


@pytest.mark.parametrize("flags", [[], ["--time", "day"]])
def test_the_command_writes_what_its_model_predicts_and_reads_no_test_label(flags, tmp_path):
    parts = np.array(["train", "valid", "test"])[(NODES.id >= 120).astype(int) + (NODES.id >= 160)]
    nodes, found = NODES.drop(columns="worth").assign(part=parts), []
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    for run, plans in enumerate([nodes.plan, nodes.plan.mask(parts == "test", nodes.plan.shift())]):
        if flags and run:  # in time, a later test label is as unseen, but that has its own tests
            break
        nodes.assign(plan=plans).to_csv(tmp_path / "nodes.csv", index=False)
        given = [f"--{name}={tmp_path / name}.csv" for name in ("nodes", "edges")]
        given += ["--label=plan", "--split-column=part", "--preset=best", "--no-baselines"]
        transfer.main([*given, *flags, f"--out={tmp_path / str(run)}"])
        found.append(pd.read_parquet(tmp_path / str(run) / "predictions.parquet"))
    pd.testing.assert_frame_equal(found[0], found[-1])
    later = Transfer.load(tmp_path / "0").predict_table((nodes.drop(columns="plan"), EDGES))
    np.testing.assert_allclose(later.probability_a[120:], found[0].probability_a[120:], atol=1e-4)
    assert json.loads((tmp_path / "0" / "metrics.json").read_text())["settings"]["preset"] == "best"


def test_graphs_and_a_class_with_one_label():
    sizes = 3 + torch.arange(41) % 2 * 4
    graphs = [
        Data(x=torch.ones(n, 1), edge_index=torch.arange(n).repeat(2, 1).roll(1), num_nodes=int(n))
        for n in sizes
    ]
    y = np.append(np.arange(40) % 2 + 1, 0)
    model = Transfer(preset="best").fit(graphs, y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict(graphs)[:40].tolist() == y[:40].tolist()


@pytest.mark.parametrize(("limit", "networks"), [(1e-9, 0), (1000, 1)])
def test_training_stops_at_the_time_limit(limit, networks, monkeypatch, caplog):
    """The clock jumps past the limit at the seventh step."""
    steps, clock, start = [], time.perf_counter, loop.Optimiser.start
    monkeypatch.setattr(loop.Optimiser, "start", lambda *given: steps.append(start(*given)))
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 2000 * (len(steps) >= 7))
    model = Transfer(preset="best", time_limit=limit).fit(tables("plan"))
    assert len(model.model_.networks) == networks and len(steps) <= 8
    assert "--time-limit" in caplog.text
    assert (model.predict((NODES, EDGES)) == NODES.plan).mean() > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time_limit": 5}, "is for --preset best"),
        ({"preset": "best", "time_limit": 0}, "above 0"),
        ({"preset": "fast"}, "default or best"),
        ({"preset": "best", "task": "link"}, "not for links"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Transfer(**settings).fit(
            Data(edge_index=torch.tensor(EDGES.to_numpy()[:, :2].T)),
            [0, 1] * 100 if "task" not in settings else None,
        )
