"""The interval, the baselines, and whether the graph helped."""

import pickle

import numpy as np
import pytest
import torch
from commands import GRAPH, only
from folders import write_tu
from helpers import planted
from scipy.stats import binomtest
from torch_geometric.data import Data

from allin_fast import Transfer
from allin_fast.adaptation.fitting import Fitter

FITS = [("transfer", ""), ("train", "--epochs 20")]


@pytest.mark.parametrize(("name", "flags"), FITS)
def test_the_baseline_is_the_same_method_without_edges(command, tmp_path, capsys, name, flags):
    metrics, table = command(name, f"{flags} --baselines")
    assert metrics["graph_helped"] and "The graph helped" in capsys.readouterr().out
    assert metrics["verdict"].split(":")[0] in (tmp_path / name / "report.html").read_text()
    wilson = binomtest(round(60 * metrics["test"]), 60).proportion_ci(method="wilson")
    assert metrics["test_interval"] == pytest.approx(list(wilson), abs=1e-4)
    assert 0.2 < metrics["baselines"]["majority"] < 0.45
    skipped, same = command(name, flags)
    assert same.equals(table) and skipped["baselines"]["no_graph"] is None

    alone, table = command(name, f"{flags} --no-graph")
    assert alone["test"] == metrics["baselines"]["no_graph"] and alone["verdict"] is None
    later = command("predict", f"--model @{name}", edge_index=GRAPH.edge_index[:, :9])
    assert later.prediction.equals(table.prediction)


def test_random_edges_do_not_help(command):
    y = (GRAPH.x[:, 0] * GRAPH.x[:, 1] > 0).long()
    metrics = command("transfer", "--baselines", y=y, edge_index=torch.randint(300, (2, 1500)))[0]
    assert metrics["graph_helped"] is False and "did not help" in metrics["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("--task link", {}),
        ("--dataset mutag", {}),
        ("--no-features --runs 2", {}),
        ("", {"y": GRAPH.x[:, :2]}),
    ],
)
def test_every_task_gets_a_verdict(command, tmp_path, flags, changes):
    write_tu(tmp_path / "MUTAG/raw", "MUTAG")
    metrics = command("transfer", f"{flags} --encoder none --baselines", **changes)[0]
    low, high = metrics["test_interval"]
    assert low <= metrics["test"] <= high and low < high
    assert None not in (metrics["verdict"], *metrics["baselines"].values())


@pytest.mark.slow
def test_python_refits_only_when_asked(command, monkeypatch):
    expected = command(
        "transfer", "--baselines", **only(edge_index=GRAPH.edge_index, x=GRAPH.x, y=GRAPH.y)
    )[0]
    fit, calls = Fitter.fit, []
    monkeypatch.setattr(Fitter, "fit", lambda *arguments: calls.append(1) or fit(*arguments))
    model = Transfer(device="cpu").fit(Data(GRAPH.x, GRAPH.edge_index, y=GRAPH.y))
    assert len(calls) == 1 and not hasattr(pickle.loads(pickle.dumps(model)), "metrics_")
    for name in "test", "test_interval", "baselines":
        assert (
            model.metrics_[name]
            == pickle.loads(pickle.dumps(model)).metrics_[name]
            == expected[name]
        )
    assert len(calls) == 3


@pytest.mark.slow
def test_train_finds_rare_positives(command, capsys):
    graph = planted(3000, 6000, 4, 2)
    risk = graph.x[:, 0] + 0.7 * torch.randn(3000)
    arrays = only(edge_index=graph.edge_index, x=graph.x, y=(risk > risk.quantile(0.98)).long())
    metrics, table = command("train", "--epochs 40", **arrays)
    assert metrics["metric"] == "acc" and metrics["rocauc"]["test"] > 0.85
    assert (
        "rocauc" in capsys.readouterr().out
        and table.prediction[arrays["y"].bool().numpy()].mean() > 0.2
    )
    assert command("predict", "--model @train", **arrays).prediction.equals(table.prediction)


def test_one_answer_for_all_is_said(command, caplog):
    command("train", "--epochs 1 --no-graph", x=np.ones((300, 1)))
    assert "every row the same answer" in caplog.text
