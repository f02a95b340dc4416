"""`Transfer` and `Trainer` do what the commands do, and keep scikit-learn's habits."""

import logging
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import GRAPH, MASKS
from conftest import slow
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from torch_geometric.data import Data

from allin_fast import NodeClassifier, NodeRegressor, PublicDataset, Tables, Trainer, Transfer
from allin_fast.adaptation.fitting import Fitter
from allin_fast.api.inputs import read_data

DATA, Y = Data(GRAPH.x, GRAPH.edge_index, y=GRAPH.y, **MASKS), GRAPH.y.numpy()
BARE = Data(GRAPH.x, GRAPH.edge_index)
both = pytest.mark.parametrize("estimator", [Transfer("none"), Trainer(epochs=9)], ids=repr)


@pytest.mark.parametrize(
    ("name", "flags", "estimator"),
    [
        slow("transfer", "--seed 2 --directed --runs 2", Transfer(seed=2, directed=True, runs=2)),
        ("train", "--epochs 6 --no-features --lr 0.1", Trainer(epochs=6, no_features=True, lr=0.1)),
    ],
    ids=["transfer", "train"],
)
def test_one_seed_gives_what_the_command_gives(command, tmp_path, name, flags, estimator):
    metrics, table = command(name, f"{flags} --baselines")
    fitted = clone(estimator).fit(DATA)
    pd.testing.assert_frame_equal(
        fitted.predict_table(DATA), table.drop(columns="split"), atol=1e-6
    )
    for key in "metric", "valid", "test", "test_interval", "baselines", "verdict":
        assert fitted.metrics_[key] == metrics[key]
    assert fitted.score(DATA) == pytest.approx(metrics["runs"][0]["test"])
    ran = clone(estimator).set_params(runs=1).run(tmp_path / "graph.npz", out=tmp_path / "ran")
    assert pd.read_parquet(tmp_path / "ran/predictions.parquet").equals(table)
    assert ran.predict(DATA).tolist() == table.prediction.tolist()


@pytest.mark.slow
def test_a_held_out_score_refits_only_where_it_must(monkeypatch):
    fit, trained_on = Fitter.fit, []
    monkeypatch.setattr(Fitter, "fit", lambda *a: trained_on.append(len(a[1].train)) or fit(*a))
    model = Transfer("none").fit(DATA)
    assert model.set_params(seed=5).metrics_["runs"][0]["seed"] == 0
    assert "<iframe" in model.report()._repr_html_() and "It rests on" in model.report().html
    assert trained_on == [180, 180]  # the second is without the graph
    shuffled = np.random.RandomState(0).permutation(Y)
    model = Transfer("none", no_baselines=True).fit(BARE, shuffled)
    assert model.metrics_["test_interval"][0] < 1 / 3 and trained_on[2:] == [300, 180]
    with pytest.warns(UserWarning, match="flatters"):
        model.score(BARE, shuffled)


@both
def test_nothing_is_printed_or_changed_unless_asked(estimator, capfd, caplog):
    logging.getLogger("allin_fast").setLevel(logging.NOTSET)  # a command may have raised it
    torch.set_float32_matmul_precision("medium")
    state, handler = torch.get_rng_state(), signal.getsignal(signal.SIGTERM)
    model = clone(estimator).fit(BARE, Y)
    assert model.metrics_["test"] > 0.5 and len(model.explain(BARE, 0).shares) == 1
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert torch.equal(state, torch.get_rng_state()) and handler is signal.getsignal(signal.SIGTERM)
    assert torch.get_float32_matmul_precision() == "medium"
    model.set_params(verbose=True).fit(BARE, Y)
    assert "feature" in caplog.text


@both
def test_pickles_and_files_predict_alike(estimator, tmp_path):
    with pytest.raises(NotFittedError):
        clone(estimator).predict(DATA)
    model = clone(estimator).fit(BARE, np.array(["x", "y", "z"])[Y])
    assert model.n_features_in_ == 8 and not hasattr(model, "feature_names_in_")
    model.save(tmp_path)
    for again in pickle.loads(pickle.dumps(model)), type(model).load(tmp_path):
        assert again.predict_table(BARE).equals(model.predict_table(BARE))
        assert again.classes_.tolist() == ["x", "y", "z"]
    refitted = clone(again).fit(BARE, Y)
    np.testing.assert_allclose(refitted.predict_proba(BARE), model.predict_proba(BARE))
    with pytest.raises(ValueError, match=f"{type(model).__name__}.load"):
        (Trainer if isinstance(model, Transfer) else Transfer).load(tmp_path)


@both
def test_a_pickle_names_no_class_of_the_model(estimator):
    """It holds the header and tensors of the model's file, so those classes are free to move."""
    model = clone(estimator).fit(BARE, Y)
    for part in model.model_, model.model_.task:
        assert type(part).__module__.encode() not in pickle.dumps(model)


@pytest.mark.parametrize("y", [Y > 0, GRAPH.x[:, 0].numpy() + Y], ids=["classes", "values"])
def test_a_loaded_trainer_scores_as_it_did(y, tmp_path):
    (model := Trainer(epochs=3).fit(DATA, y)).save(tmp_path)
    assert Trainer.load(tmp_path).score(DATA, y) == model.score(DATA, y)


def test_score_takes_the_labels_that_the_fit_did_not_see():
    values = GRAPH.x[:, 0].numpy() + Y
    seen = np.where(np.arange(300) < 200, values, np.nan)
    model = Transfer("none").fit(BARE, seen)
    errors = (found := model.predict(BARE))[200:] - values[200:]
    assert model.score(BARE, values) == pytest.approx(r2_score(values[200:], found[200:]))
    assert model.set_params(metric="mae").score(BARE, values) == pytest.approx(-abs(errors).mean())
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Trainer(task="link"), "task"),
        (Trainer(recipe="best"), "recipe"),
        (Trainer(precision="fp8"), "precision"),
        (Trainer(epochs=None), "epochs cannot be None"),
        (Trainer(combine="product"), "combine"),
        (Transfer(backend="gpu"), "backend"),
    ],
    ids=repr,
)
def test_a_wrong_setting_is_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(DATA)


@pytest.mark.slow
def test_cross_validation_on_nodes_sees_only_its_own_labels():
    nodes, wrapper = np.arange(300), NodeClassifier(Transfer("none"), DATA)
    assert clone(wrapper).data is DATA
    assert cross_val_score(wrapper, nodes, 2 * Y - 1, cv=2, scoring="roc_auc_ovr").min() > 0.8
    shuffled = np.random.RandomState(0).permutation(Y)
    assert cross_val_score(wrapper, nodes[:, None], shuffled, cv=2).mean() < 0.4
    leaky = NodeClassifier(
        Transfer("none"), Data(GRAPH.x, GRAPH.edge_index, y=torch.tensor(shuffled))
    )
    assert cross_val_score(leaky, nodes, shuffled, cv=2).mean() < 0.4


@pytest.mark.slow
def test_a_grid_search_on_nodes():
    wrapper, grid = NodeRegressor(Trainer(lr=0.02), BARE), {"estimator__epochs": np.array([1, 30])}
    search = GridSearchCV(wrapper, grid, cv=2).fit(np.arange(300), GRAPH.x[:, 0] + GRAPH.x[:, 1])
    assert search.best_params_ == {"estimator__epochs": 30} and search.best_score_ > 0.5
    with pytest.raises(ValueError, match="no node '300'"):
        search.predict([299, 300])


@pytest.mark.slow
def test_links_and_labels_on_edges(tmp_path):
    edges = pd.DataFrame(GRAPH.edge_index.T.numpy() + 1000, columns=["source", "target"])
    model = Transfer(task="link").fit(Tables(edges=edges))
    found = model.recommend(Tables(edges=edges), 2, sources=[1003])
    assert found.source.tolist() == [1003] * 2 and found.merge(edges).empty
    assert model.metrics_["test"] > 0.55 and "Recall at 10" in model.report().html
    pairs = Tables(edges=edges, pairs=found[["source", "target"]])
    assert model.score(pairs, [1, 0]) == 1

    edges["size"] = np.random.RandomState(0).randn(len(edges))
    edges["part"] = np.resize(["train", "train", "valid", "test"], len(edges))
    tables = Tables(
        edges=edges.assign(big=edges["size"] > 0),
        edge_label="big",
        split_column="part",
        keep="size",
    )
    Transfer().fit(tables).save(tmp_path)
    model = Transfer.load(tmp_path)
    assert model.predict(tables).dtype == bool and model.score(tables) > 0.95
    with pytest.raises(ValueError, match="not for edges"):
        model.explain(tables)


def test_a_list_of_graphs_needs_no_wrapper():
    y = np.arange(40) % 2
    graphs = [Data(torch.randn(3, 2) + 3 * each, torch.tensor([[0, 1], [1, 2]])) for each in y]
    assert cross_val_score(Transfer("none"), graphs, y, cv=2, scoring="roc_auc").min() > 0.9
    model = Trainer(epochs=2, hidden_channels=6).fit(graphs, y)
    assert model.transform(graphs).shape == (40, 12)


@pytest.mark.slow
def test_cross_validation_on_cora(data_root):
    cora = PublicDataset("cora", data_root)
    y, folds = (
        read_data(cora, None, None).labels.y.numpy(),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    wrapper, nodes = NodeClassifier(Transfer(), cora), np.arange(len(y))
    assert cross_val_score(wrapper, nodes, y, cv=folds).mean() > 0.8
    shuffled, chance = np.random.RandomState(0).permutation(y), np.bincount(y).max() / len(y)
    assert cross_val_score(wrapper, nodes, shuffled, cv=folds).mean() < chance + 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"encoder": "random", "metric": "f1", "split": 1, "seed": 3, "directed": True},
        {"encoder": "none", "task": "regression"},
        {"finetune": True},
    ],
)
def test_a_loaded_model_refits_as_it_was_fitted(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("allin_fast.adaptation.fitting._FINETUNE_STEPS", 2)
    masks = {name: np.stack([mask, mask[::-1]], 1) for name, mask in MASKS.items()}
    data = Data(GRAPH.x, GRAPH.edge_index, y=GRAPH.y, **masks)
    (model := Transfer(**arguments).fit(data)).save(tmp_path)
    loaded = Transfer.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert clone(loaded).fit(data).predict_table(data).equals(model.predict_table(data))


def test_a_model_of_format_1_keeps_what_it_shows():
    folder = Path(__file__).parents[1] / "fixtures/c397240"
    nodes, links = (Transfer.load(folder / f"transfer-{name}") for name in ("nodes", "links"))
    assert (nodes.encoder, nodes.directed, links.task) == ("v1", True, "link")
    assert links.encoder.config.architecture == "paper"
    with pytest.raises(ValueError, match="cannot be used with links"):
        clone(links).fit(BARE)
