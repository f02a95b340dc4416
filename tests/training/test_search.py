"""What `train` finds on validation when it is given no settings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from commands import GRAPH, MASKS
from folders import write_tu
from helpers import preprocessed

from allin_fast import Trainer
from allin_fast.data.synthetic import planted_graph
from allin_fast.training import recipes, search
from allin_fast.training.rows import RowTrainer

RANDOM = np.random.RandomState(0)


@pytest.mark.parametrize("flags", ["", "--dataset mutag --split 0"])
def test_every_layer_of_the_default_is_fused(command, tmp_path, flags):
    write_tu(tmp_path / "MUTAG/raw", "MUTAG")
    (run,) = command("train", f"--epochs 2 {flags}")[0]["runs"]
    assert run["plan"][0] == "linear, fused, cpu" and set(run["plan"][1:]) == {"concat, fused, cpu"}


def test_the_best_attempt_is_the_model_and_labels_are_used_where_they_help(command, capsys):
    metrics, _ = command("train", "--epochs 30", x=RANDOM.randn(300, 4))
    (run,) = metrics["runs"]
    assert metrics["settings"]["use_labels"] and run["chosen"]["use_labels"]
    assert metrics["valid"] == pytest.approx(max(each["valid"] for each in run["search"]))
    assert metrics["test"] > 0.75 and "search: 100%" in capsys.readouterr().err


def test_a_setting_that_is_given_is_not_searched(command, monkeypatch):
    train, seen = search.train, []
    monkeypatch.setattr(
        search, "train", lambda t, *rest: seen.append(t.settings) or train(t, *rest)
    )
    metrics, _ = command("train", "--epochs 3 --num-layers 5 --dropout 0.25 --no-use-labels")
    found = {(each.epochs, each.num_layers, each.dropout, each.use_labels) for each in seen}
    assert len(seen) == len(set(seen)) > 1 and found == {(3, 5, 0.25, False)}
    assert not {"epochs", "num_layers", "dropout"} & set(metrics["runs"][0]["chosen"])


def test_test_labels_change_nothing(command):
    scrambled = np.where(MASKS["test_mask"], np.arange(300) % 3, GRAPH.y)
    assert command("train", "--epochs 9")[1].equals(command("train", "--epochs 9", y=scrambled)[1])


def test_without_validation_labels_it_chooses_on_training_labels_and_then_fits_them_all(command):
    metrics, _ = command("train", "--epochs 30", x=RANDOM.randn(300, 4), val_mask=None)
    (run,) = metrics["runs"]
    assert run["chosen"]["use_labels"] and run["best_epoch"] == 30 and metrics["test"] > 0.75


def test_too_few_validation_labels_choose_nothing(command):
    metrics, _ = command("train", "--epochs 2", val_mask=MASKS["val_mask"] & (np.arange(300) < 30))
    assert metrics["runs"][0]["search"] == []


@pytest.mark.parametrize("labels", [50, 500, 5000, 50_000])
@pytest.mark.parametrize("columns", [5, 300])
def test_candidates_share_what_is_prepared_and_no_name_matters(labels, columns):
    dataset = preprocessed(planted_graph(100, 400, columns, 3))
    found = recipes.default(dataset, labels, 3)
    renamed = replace(dataset, graph=replace(dataset.graph, name="cora"))
    assert found == recipes.default(renamed, labels, 3)
    names = "hops", "projection_dim", "scale", "operators", "walk_length", "edge_operators"
    assert len({tuple(getattr(each, n) for n in names) for pair in found for each in pair}) == 1


@pytest.mark.slow
def test_the_fit_without_the_graph_steps_on_the_training_rows_alone(command, monkeypatch):
    loss, shapes = RowTrainer._loss, set()

    def recorded(self):
        shapes.add((len(self.operators.x), self.operators.factors[0].shape[1]))
        return loss(self)

    monkeypatch.setattr(RowTrainer, "_loss", recorded)
    baselines = command("train", "--epochs 60 --baselines")[0]["baselines"]
    assert shapes == {(180, 0)}
    assert baselines["no_graph"] == command("train", "--epochs 60 --no-graph")[0]["test"]
    assert baselines["no_graph"] > baselines["majority"] + 0.15


@pytest.mark.slow
def test_values_follow_a_trend_beyond_the_fitted_range(tmp_path):
    random = np.random.RandomState(0)
    old = pd.DataFrame({"id": range(400), "x": random.uniform(0, 100, 400), "z": random.randn(400)})
    old["y"] = 3 * old.x + random.randn(400)
    edges = pd.DataFrame(random.randint(400, size=(1200, 2)), columns=["source", "target"])
    new = pd.DataFrame({"id": [400, 401], "x": [200.0, -1000.0], "z": 0.0})
    later = pd.concat([old, new]), pd.concat([edges, pd.DataFrame({"source": new.id, "target": 0})])
    model = Trainer().fit((old, edges), "y")
    np.testing.assert_allclose(model.predict(later)[-2:], [600, -3000], rtol=0.03)
    np.testing.assert_allclose(model.predict(later)[:400], old.y, atol=10)
    model.save(tmp_path / "model")
    assert (Trainer.load(tmp_path / "model").predict(later) == model.predict(later)).all()


def test_muon_steps_along_a_nearly_orthogonal_matrix():
    from allin_fast.training.optimiser import Muon

    weight = torch.nn.Parameter(torch.zeros(16, 16))
    left, right = torch.linalg.qr(torch.randn(2, 16, 16)).Q
    weight.grad = left * torch.logspace(-2, 0, 16) @ right
    Muon([weight], 1.0, 0.0).step()
    along = -left.T @ weight.detach() @ right.T
    assert (along - torch.eye(16)).abs().max() < 0.35
