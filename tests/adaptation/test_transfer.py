"""The transfer command on nodes, graphs and links."""

import numpy as np
import pytest
import torch
from commands import GRAPH, MASKS, PART, only
from conftest import needs_gpu, slow
from folders import write_molecules, write_ogb_links, write_ogb_nodes, write_tu
from helpers import planted

from allin_fast.adaptation.heads import regression
from allin_fast.adaptation.heads.head import Problem
from allin_fast.adaptation.heads.linear import Linear
from allin_fast.adaptation.heads.stack import fit_stack, stack
from allin_fast.core import storage
from allin_fast.data.links import split_links
from allin_fast.data.synthetic import planted_graph
from allin_fast.distributed.partition import RowPartition
from allin_fast.tasks.task import TASKS


@pytest.mark.parametrize(
    "flags", ["", slow("--encoder random --directed"), "--encoder none", slow("--no-features")]
)
def test_classes(command, flags):
    y = np.array([3, 10, 2015])[GRAPH.y]
    metrics, table = command("transfer", flags, y=y)
    assert metrics["metric"] == "acc" and metrics["test"] > 0.8
    assert (table.prediction == y)[table.split == "test"].mean() == pytest.approx(metrics["test"])
    probabilities = table[["probability_3", "probability_10", "probability_2015"]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert probabilities.max(axis=1)[PART == 4].mean() == pytest.approx(metrics["test"], abs=0.1)


@pytest.mark.parametrize("flags", ["", slow("--finetune")])
def test_test_labels_never_affect_a_prediction(command, flags):
    scrambled = np.where(PART == 4, np.random.RandomState(0).randint(-1, 6, 300), GRAPH.y)
    (metrics, table), (other, changed) = (
        command("transfer", flags, y=y) for y in (GRAPH.y, scrambled)
    )
    assert table.drop(columns="split").equals(changed.drop(columns="split"))
    assert metrics["test"] > other["test"] + 0.3


def test_random_labels_are_not_learned(command):
    """A leak of a row's own label would show as confidence."""
    y = np.random.RandomState(0).randint(3, size=300)
    table = command("transfer", y=y, val_mask=None, train_mask=PART < 4)[1]
    assert table.filter(like="probability").max(axis=1)[PART == 4].mean() < 0.45


@pytest.mark.slow
def test_regression_and_many_labels(command):
    y = 2015 + 100 * GRAPH.x[:, :2].double().numpy()
    y[::11, 0] = np.nan
    metrics, table = command("transfer", "--metric mae", y=y)
    assert metrics["metric"] == "mae" and metrics["test"] < 10
    assert np.abs(table.prediction_1 - y[:, 1]).mean() < 10
    flags = np.stack([GRAPH.y == 0, GRAPH.x[:, 0] > 1], 1).astype(int)
    flags[::7, 1] = -1
    assert command("transfer", y=flags)[0]["test"] > 0.9
    assert command("transfer", "--task classes", y=GRAPH.y.double())[0]["metric"] == "acc"


@pytest.mark.slow
def test_rare_positives_are_found_and_calibrated(command):
    graph = planted(12_000, 36_000, 6, 2)
    risk = graph.x[:, 0] + graph.x[:, 1] + torch.randn(12_000)
    y = (risk > risk.quantile(0.99)).long().numpy()
    arrays = only(edge_index=graph.edge_index, x=graph.x, y=y)
    rows = np.arange(12_000)  # most rows test, since a score on a few positives is mostly luck
    arrays |= {"val_mask": rows % 12 == 0, "test_mask": rows % 3 != 0}
    metrics, table = command("transfer", "--encoder none", **arrays)
    assert metrics["metric"] == "rocauc" and metrics["test"] > 0.9
    assert 0.005 < table.probability_1[table.split == "test"].mean() < 0.02
    assert table.prediction[y == 1].mean() > 0.25 and table.prediction.mean() < 0.1


@pytest.mark.slow
def test_bags_of_words_edge_features_and_weights(command):
    words = (
        torch.rand(300, 1100) < 0.01 + 0.05 * (torch.arange(1100) % 3 == GRAPH.y[:, None])
    ).float()
    assert command("transfer", x=words)[0]["test"] > 0.95
    edge_attr = GRAPH.y[GRAPH.edge_index].sum(0) + torch.randn(1500)
    weights = torch.rand(1500) * 1e6
    assert command("transfer", x=None, edge_attr=edge_attr, edge_weight=weights)[0]["test"] > 0.8


@pytest.mark.slow
def test_graph_tasks(command, tmp_path):
    write_molecules(tmp_path / "tox21", 12)
    write_tu(tmp_path / "MUTAG/raw", "MUTAG")
    write_ogb_nodes(tmp_path / "ogbn_proteins", proteins=True)
    assert command("transfer", "--dataset ogbg-moltox21 --finetune")[0]["test"] > 0.95
    assert command("transfer", "--dataset ogbn-proteins")[0]["test"] > 0.9
    metrics, table = command("transfer", "--dataset mutag")
    assert metrics["test"] > 0.95 and len(metrics["runs"][0]["folds"]) == 10
    assert table.id.tolist() == list(range(60)) and set(table.split) == {"test"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "metric"), [("ddi", "hits@20"), ("citation2", "mrr")])
def test_ogb_links(command, tmp_path, name, metric):
    write_ogb_links(tmp_path / f"ogbl_{name}", name)
    metrics, table = command("transfer", f"--dataset ogbl-{name}")
    assert metrics["metric"] == metric and metrics["test"] > 0.6
    assert list(table) == ["id", "source", "target", "prediction", "split"]


def test_a_link_split_runs_no_code(command, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    write_ogb_links(tmp_path / "ogbl_ddi", "ddi")
    torch.save({"edge": Touches()}, tmp_path / "ogbl_ddi/split/target/valid.pt")
    with pytest.raises(SystemExit, match="more than arrays"):
        command("transfer", "--dataset ogbl-ddi")
    assert not (tmp_path / "touched").exists()


def test_evaluated_links_are_not_in_the_graph():
    graph = planted_graph(300, 1500, 8, 3).graph
    dataset = split_links(graph, 0, directed=False)
    learned = dataset.graph.edges.index[:, dataset.graph.edges.part == 0]
    before, after, pairs = (
        [frozenset(pair) for pair in edges.T.tolist()]
        for edges in (graph.edges.index, learned, dataset.pairs)
    )
    assert not set(after) & set(pairs) and len(set(pairs)) == len(pairs)
    assert [pair in set(before) for pair in pairs] == dataset.labels.y[:, 0].bool().tolist()
    tested = {pairs[row] for row in dataset.labels.splits[0].test}
    assert not tested & set(map(frozenset, dataset.graph.edges.index.T.tolist()))


@pytest.mark.slow
def test_links_of_a_random_graph_are_not_predictable(command):
    arrays = only(edge_index=torch.randint(1000, (2, 4000)))
    assert command("transfer", "--task link --encoder none", **arrays)[0]["test"] < 0.57


@pytest.mark.parametrize("width", [5, 60])
def test_held_out_predictions_ignore_their_own_label(width, monkeypatch):
    monkeypatch.setattr(regression, "_PENALTIES", torch.tensor([0.5]).double())
    x, y, rows = torch.randn(30, width) * width**-0.5, torch.randn(30, 2), torch.arange(30)
    y -= y.mean(0)

    def fitted(rows, y):
        problem = Problem({"x": x}, {"x": x[rows]}, rows, y, y, len(rows), RowPartition(0, 30))
        return Linear.fit(["x"], problem)

    left_out, refitted = fitted(rows, y)[1], fitted(rows[1:], y[1:] - y[1:].mean(0))[0]
    torch.testing.assert_close(left_out[:1], refitted(x[:1], "cpu"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("flags", "changes", "message"),
    [
        ("", {"y": np.zeros(300, int)}, "all of one class"),
        ("", {"y": np.full(300, -1)}, "no training labels"),
        ("", {"y": None}, "no array 'y'"),
        ("--metric rmse", {}, "metric for classes"),
        ("--encoder absent", {}, "neither a folder"),
        ("--encoder none --finetune", {}, "no encoder"),
        ("--task classes", {"y": GRAPH.x[:, 0]}, "whole number"),
        ("--task link", {"edge_index": GRAPH.edge_index[:, :5]}, "too few links"),
        ("--task link", only(edge_index=np.array([[0], [10**12]])), "row numbers"),
        ("", {"batch": PART, "y": np.arange(5), **dict.fromkeys(MASKS)}, "two different graphs"),
    ],
)
def test_bad_input_is_named(command, flags, changes, message):
    with pytest.raises(SystemExit, match=message):
        command("transfer", flags, **changes)


@needs_gpu
def test_gpu_transfer_agrees_with_the_cpu(command):
    on_cpu, on_gpu = (command("transfer", f"--device {name}")[1] for name in ("cpu", "cuda"))
    assert (on_cpu.prediction == on_gpu.prediction).mean() > 0.98
    assert command("transfer", "--device cuda --finetune")[0]["test"] > 0.8


@pytest.mark.parametrize("task", ["classes", "binary", "regression"])
def test_rounding_does_not_move_the_stack(task):
    signal = torch.randn(500, 3)
    noisy, heads = signal + torch.randn(500, 3), signal + 0.1 * torch.randn(12, 500, 3)
    encoded = {"classes": noisy.argmax(1), "binary": (noisy > 0).float(), "regression": noisy}[task]
    targets = TASKS[task]("rmse" if task == "regression" else "acc")
    outputs = []
    for _ in range(8):
        rounded = heads + 1e-6 * torch.randn_like(heads)
        weights, bias = fit_stack(rounded, encoded, torch.zeros(3), targets)
        outputs.append(torch.tensordot(weights, heads, 1) + bias)
    assert (torch.stack(outputs) - outputs[0]).abs().max() < 2e-5


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--task link"])
def test_the_backend_reaches_the_heads(command, monkeypatch, flags):
    wide = {"x": torch.eye(300)}
    monkeypatch.setattr("allin_kernels.cpu.runtime.row_major", None)  # any cpu kernel would raise
    assert command("transfer", f"--backend torch {flags}", **wide)[0]["test"] > 0.5
    pairs = np.array([[0], [1]])
    command("predict", "--model @transfer --backend torch", edge_label_index=pairs, **wide)


@pytest.mark.parametrize("flags", ["", "--finetune"])
def test_graphs_get_all_their_components(command, tmp_path, monkeypatch, flags):
    monkeypatch.setattr("allin_fast.adaptation.fitting._FINETUNE_STEPS", 1)
    edges = np.arange(300).reshape(150, 2).T
    arrays = only(edge_index=edges, x=torch.randn(300, 270), batch=np.arange(300) // 10)
    command("transfer", flags, **arrays | {"y": np.arange(30) % 2})
    tensors = storage.unpack(tmp_path / "transfer/model.safetensors", "transfer")[1]
    assert tensors["views.components"].shape == (270, 256)


def test_a_few_unlucky_labels_do_not_silence_the_heads():
    y = torch.arange(20) % 2
    deviations = torch.eye(2)[y] - 0.5
    heads = 0.1 * torch.randn(4, 20, 2) - deviations
    weights, _ = stack(heads, deviations, y, torch.zeros(2), TASKS["classes"]("acc"))
    assert (weights > 0).all() and torch.tensordot(weights, heads, 1).abs().max() < 0.2
