"""What each kind of head, the stack and the trees are for."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from commands import GRAPH, only
from helpers import assert_close
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import matthews_corrcoef

from allin_fast import Transfer
from allin_fast.adaptation import fitting
from allin_fast.adaptation.heads import heads
from allin_fast.adaptation.heads.covariance import Covariance
from allin_fast.adaptation.heads.extra_trees import Forest
from allin_fast.adaptation.heads.head import Candidate, Problem
from allin_fast.adaptation.heads.heads import Heads, Plan, Supervision
from allin_fast.adaptation.heads.kernel import Kernel
from allin_fast.adaptation.heads.linear import Linear, Propagation
from allin_fast.data.labels import Split
from allin_fast.distributed.partition import RowPartition
from allin_fast.tasks.task import Classes, Regression
from allin_fast.tasks.thresholds import _matthews


def fitted(groups, candidates, y, train, valid, task=None, tree_inputs=None):
    split = Split(torch.arange(train), torch.arange(train, train + valid), torch.arange(0))
    task = task or Classes("acc", y.unique().tolist())
    supervision = Supervision(y, split, task, RowPartition(0, len(y)), 0)
    return Heads.fit(groups, Plan(candidates, 1024, tree_inputs), supervision, "cpu")


def as_it_stands(name):
    return Candidate(Propagation, [name], {"block": 0})


def accuracy(model, groups, y):
    return float((model(groups, "cpu")[0].argmax(1) == y)[len(y) // 2 :].float().mean())


def test_float32_is_enough_for_a_head_on_correlated_columns(target, monkeypatch):
    monkeypatch.setattr(
        "allin_fast.adaptation.heads.regression._PENALTIES", torch.tensor([0.01]).double()
    )
    x = torch.randn(400, 20) * torch.logspace(0, -3, 20) @ torch.randn(20, 20) / 8
    x, y = x - x.mean(0), (y := torch.randn(400, 2)) - y.mean(0)
    rows, there, targets = (each.to(target.device) for each in (torch.arange(400), x, y))
    about = rows, targets, targets[:90], 90, RowPartition(0, 400), target.backend
    head = Linear.fit(["x"], Problem({"x": there}, {"x": there[:90]}, *about))[0]
    x, y = x.double(), y.double()
    expected = x @ torch.linalg.solve(x.T @ x + 0.01 * torch.eye(20), x.T @ y)
    assert_close(head(there, target.backend), expected, 1e-3)


def test_rounding_hardly_moves_the_left_out_predictions_of_a_head_that_fits_every_row():
    x = torch.randn(300, 3)
    y = x[:, :1].sin() - x[:, :1].sin().mean()  # without noise, the least penalty wins
    about = torch.arange(300), y, y, 300, RowPartition(0, 300)
    wide = [torch.cat([x, torch.randn(300, 100, generator=torch.manual_seed(0)) / 9], 1)]
    wide.append(wide[0].flip(1))  # the same distances, summed in another order
    first, second = (Kernel.fit(["x"], Problem({"x": w}, {"x": w}, *about))[1] for w in wide)
    assert (first - second).abs().max() < 1e-3 * first.std()


def test_the_covariance_of_all_rows_helps_a_head_with_few_labels():
    y = torch.arange(2000) % 4
    groups = {"x": (0.2 * torch.randn(4, 200)[y] + torch.randn(2000, 200)) / 14}
    groups["x"] -= groups["x"].mean(0)
    plain, leading = (
        fitted(groups, [Candidate(kind, ["x"])], y, 12, 12) for kind in (Linear, Covariance)
    )
    assert accuracy(leading, groups, y) > accuracy(plain, groups, y) + 0.1


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("labels", [300, 2100], ids=["forest", "boosted"])
def test_trees_learn_what_ridge_cannot_and_are_stored(classes, labels):
    groups = {"x": (x := torch.randn(2 * (labels + 500), 6))}
    y = torch.bucketize(x[:, 0].abs(), torch.tensor([0.5, 1.0][: classes - 1]))
    candidates = [Candidate(Linear, ["x"]), Candidate(Forest, ["x"], {"widths": {"x": 4}})]
    model = fitted(groups, candidates, y, labels, 500, tree_inputs=[("x", 4)])
    assert any(isinstance(head, Forest) for head in model.heads) == (labels < 2048)
    assert accuracy(model, groups, y) > 0.9
    assert torch.equal(Heads.restored(*model.stored())(groups, "cpu")[0], model(groups, "cpu")[0])
    slopes = model.slopes({"x": x[:50]}, torch.eye(classes)[y[:50]] - 1 / classes, "cpu")["x"]
    assert (slopes * x[:50]).mean(0).argmax() == 0
    outputs = model(groups, "cpu")[0]
    changes = ((outputs - outputs.mean(0))[:50] * (torch.eye(classes)[y[:50]] - 1 / classes)).sum()
    assert 0.5 < (slopes * x[:50]).sum() / changes < 1.2  # secants shrink near zero


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_forest_predicts_as_scikit_learns_and_hides_each_rows_own_label(monkeypatch, outputs):
    grown, fit = [], ExtraTreesRegressor.fit
    monkeypatch.setattr(ExtraTreesRegressor, "fit", lambda *a: grown.append(a[0]) or fit(*a))
    held, noise = {"a": torch.randn(700, 5), "b": torch.randn(700, 3)}, torch.randn(700, outputs)
    problem = Problem(held, held, torch.arange(600), noise[:600], noise, 600, RowPartition(0, 700))
    forest, predictions = Forest.fit(["a", "b"], problem, widths={"a": 2, "b": 3})
    found = forest(torch.cat([held["a"], held["b"]], 1), "cpu")
    expected = grown[0].predict(torch.cat([held["a"][:, :2], held["b"]], 1))
    assert_close(found, torch.from_numpy(expected).view(700, outputs))
    assert (found * noise)[:600].mean() > 5 * (predictions * noise)[:600].mean().abs()


@pytest.mark.slow
def test_no_trees_leaves_them_out(command):
    x = np.random.RandomState(0).randn(300, 12).astype(np.float32)
    arrays = {"x": x, "y": (x[:, 0] > 0.3).astype(int)}
    with_trees, without = (command("transfer", flag, **arrays)[0] for flag in ("", "--no-trees"))
    assert with_trees["test"] > without["test"]


def test_with_many_labels_only_the_heads_that_win_on_a_sample_are_fitted(monkeypatch):
    monkeypatch.setattr(heads, "LEFT_OUT_ROWS", 100)
    monkeypatch.setattr(heads, "_SCREENED_ROWS", 200)
    calls = []

    class Recorded(Linear):
        @classmethod
        def fit(cls, names, problem):
            calls.append((*names, len(problem.train)))
            return super().fit(names, problem)

    groups = {"signal": torch.randn(1000, 2), "noise": torch.randn(1000, 2)}
    y = (groups["signal"][:, 0] > 0).long()
    model = fitted(groups, [Candidate(Recorded, [name]) for name in groups], y, 400, 100)
    assert calls == [("signal", 100), ("noise", 100), ("signal", 400)]
    assert accuracy(model, groups, y) > 0.9


def test_training_rows_that_are_all_alike():
    model = Transfer().fit(graph := nx.path_graph(4), {0: "a", 3: "b"})
    assert np.isfinite(model.predict_proba(graph)).all()


def test_weights_that_the_fit_did_not_have_are_named(command):
    command("transfer", "--encoder none")
    with pytest.raises(SystemExit, match="fitted without edge weights"):
        command("predict", "--model @transfer", edge_weight=np.ones(GRAPH.num_edges))


@pytest.mark.parametrize("classes", [2, 5])
def test_matthews_correlation(classes):
    truth, guess = torch.randint(classes, (2, 50))
    assert _matthews(truth, guess, classes) == pytest.approx(matthews_corrcoef(truth, guess))
    assert _matthews(truth, guess * 0, classes) == 0


def test_a_sample_that_lacks_a_class_and_is_won_by_labels_alone(monkeypatch):
    monkeypatch.setattr(heads, "LEFT_OUT_ROWS", 20)
    monkeypatch.setattr(heads, "_SCREENED_ROWS", 200)
    groups = {"labels": torch.randn(1000, 2), "own": torch.zeros(1000, 2)}
    y = (groups["labels"][:, 0] > 0).long()
    y[[7, 450]] = 2
    model = fitted(groups, [Candidate(Linear, [name]) for name in groups], y, 400, 100)
    assert accuracy(model, groups, y) > 0.9
    assert model({"own": groups["own"]}, "cpu")[0].isfinite().all()


def test_a_large_graph_is_encoded_in_chunks_to_the_same_result(command, monkeypatch):
    expected = command("embed")["embedding"]
    monkeypatch.setattr("allin_fast.adaptation.features.extractor.CHUNKED_NODES", 10)
    assert_close(*map(torch.from_numpy, (command("embed")["embedding"], expected)))


def test_one_head_takes_out_what_another_counts_wrongly():
    signal, noise = torch.randn(2, 1000, 1)
    groups = {"both": signal + noise, "noise": noise}
    y = signal + 0.1 * torch.randn(1000, 1)
    task = Regression("rmse", [], [0.0], [1.0])
    model = fitted(groups, [as_it_stands("both"), as_it_stands("noise")], y, 300, 200, task)
    # The least error with no weight below zero is 0.5.
    assert model.weights[0, 1] < 0 and (model(groups, "cpu")[0] - y)[500:].square().mean() < 0.15


def test_mixing_moves_a_score_to_the_class_that_it_tells_of():
    y = torch.randint(3, (3000,))
    x = torch.eye(3)[y] + torch.randn(3000, 3) * torch.tensor([0.1, 0.1, 3])
    model = fitted(groups := {"x": x - x.mean(0)}, [as_it_stands("x")], y, 1000, 500)
    assert (
        accuracy(model, groups, y) > 0.85 > 0.75 > accuracy(replace(model, mixing=None), groups, y)
    )
    outputs = Heads.restored(*model.stored())(groups, "cpu")[0]
    slopes = model.slopes(groups, torch.eye(3)[y], "cpu")["x"]
    assert_close((slopes * groups["x"]).sum(1), (outputs - model.biases[0])[range(3000), y])


@pytest.mark.slow
def test_neighbours_share_their_residuals(command, monkeypatch):
    """Values are a wild feature's, plus a smooth part that only the neighbours' labels show."""
    random, nodes = np.random.RandomState(0), np.arange(1200)
    x = random.randn(1200, 1).astype(np.float32)
    y = 3 * x[:, 0] + np.sin(nodes / 9) + 0.1 * random.randn(1200)
    arrays = only(edge_index=np.stack([nodes, np.roll(nodes, 1)]), x=x, y=y)
    metrics, table = command("transfer", "--encoder none", **arrays)
    later = command("predict", "--model @transfer", **arrays)
    np.testing.assert_allclose(later.prediction, table.prediction, atol=1e-4)
    monkeypatch.setattr("allin_fast.adaptation.heads.kriging._LEAST_LABELS", 1000)
    without = command("transfer", "--encoder none", **arrays)[0]
    assert metrics["test"] < 0.6 * without["test"]


def test_a_slope_that_varies_by_region(monkeypatch):
    """The regions show only in the mean of many nodes' features."""
    random, plan = np.random.RandomState(0), fitting.node_plan
    sign, x = np.arange(1500) // 250 % 2 * 2 - 1, random.randn(1500, 2)
    x[:, 1] += 0.25 * sign
    data, y = (x, np.array(nx.watts_strogatz_graph(1500, 8, 0).edges).T), x[:, 0] * sign
    is_known = random.rand(1500) < 0.4

    def error():
        model = Transfer("none", no_trees=True).fit(data, np.where(is_known, y, np.nan))
        return np.square(model.predict(data) - y)[~is_known].mean()

    def without_the_last_head(*arguments):
        whole = plan(*arguments)
        return whole._replace(candidates=whole.candidates[:-1])

    regional = error()
    monkeypatch.setattr(fitting, "node_plan", without_the_last_head)
    assert regional < 0.9 * error()
