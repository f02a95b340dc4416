"""train --batch-size on nodes."""

import numpy as np
import pytest
import torch
from commands import GRAPH
from conftest import slow
from helpers import assert_close, assert_same_gradients, awkward_graph, planted

from allin_fast import Graph, Trainer
from allin_fast.distributed.ranks import ALONE
from allin_fast.graph.sampling import NeighbourSampler
from allin_fast.nn import sampled
from allin_fast.training import recipes
from allin_fast.training.predictor import Predictor
from allin_fast.training.settings import Settings

NETWORK = {"learned_input": True, "residual_scale": 1.0, "scale": "whitened"}
WORDS = (np.arange(300)[:, None] % 30 == np.arange(240) % 30).astype(np.float32)


def encoder_on(x, graph, **settings):
    small = {"hidden_channels": 12, "num_layers": 2, "projection_dim": 4, "walk_length": 2}
    model = Predictor(Settings(**small | settings, dropout=0.0), 3, False, 0)
    operators = model.encoder.prepare(x, graph)
    model.calibrate(operators, ALONE)
    return model.encoder, operators


@pytest.mark.parametrize("combine", ["concat", "sum", "shared"])
@pytest.mark.parametrize(
    "recipe", [NETWORK, {}, NETWORK | {"operators": ("I", "A")}, {"operators": ("K",)}]
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_sample_that_leaves_nothing_out_is_exact(monkeypatch, combine, recipe, is_sparse):
    monkeypatch.setattr(sampled, "FANOUTS", (999, 999))
    x, (edge_index, weight) = torch.randn(67, 9).relu(), awkward_graph(edges=120)
    graph = Graph(edge_index, 67, edge_weight=weight)
    encoder, operators = encoder_on(
        x.to_sparse() if is_sparse else x, graph, combine=combine, **recipe
    )
    encoder.affine.data += 0.3 * torch.randn_like(encoder.affine)
    stack = sampled.SampledStack(encoder, operators)
    for nodes in torch.randperm(67)[:10].chunk(2):
        found, expected = (
            stack.states(operators, nodes, torch.Generator()),
            encoder(operators.x, operators),
        )
        assert_same_gradients(found, expected[nodes], list(encoder.parameters()))


def test_sampled_rows_of_a_keep_their_sums_and_average_to_the_whole():
    adjacency = Graph(awkward_graph(edges=900, hub=300)[0], 67).adjacency()
    sampler, nodes, random = NeighbourSampler(adjacency.rows), torch.arange(2, 9), torch.Generator()
    h, total = torch.randn(67, 30), 0
    whole = adjacency.times(torch.cat([h, torch.ones(67, 1)], 1), "cpu")[nodes]
    for _ in range(400):
        sampler.start(nodes)
        block = sampler.hop(len(nodes), 10, random).adjacency
        assert block.rows.offsets.diff().max() == 10 and sampler.nodes[:7].equal(nodes)
        assert_close(block.times(torch.ones(len(sampler.nodes), 1), "cpu"), whole[:, -1:])
        total = total + block.times(h[sampler.nodes], "cpu") / 400
    assert (total - whole[:, :-1]).norm() < 0.1 * whole[:, :-1].norm()


def test_the_sums_of_k_do_not_follow_an_untypical_batch(monkeypatch):
    monkeypatch.setattr(sampled, "FANOUTS", (999, 999))
    data = planted(8000, 8000, 8, 3)
    encoder, operators = encoder_on(
        data.x, Graph(data.edge_index, 8000), **NETWORK, operators=("K",)
    )
    nodes = (data.y == 0).nonzero()[:100, 0]
    found = sampled.SampledStack(encoder, operators).states(operators, nodes, torch.Generator())
    expected = encoder(data.x, operators)[nodes]
    assert (found - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("", {}),
        slow("--use-labels", {"x": None}),
        slow("--self-training 1 --eval-every 1", {}),
        slow("--recipe paper --hidden-channels 40 --lr 0.01 --use-labels --directed", {}),
        slow("--no-graph", {}),
        slow("--baselines", {}),
    ],
)
def test_it_learns_what_the_whole_graph_does_and_predicts_alike(command, flags, changes):
    flags += " --num-layers 2"
    whole = command("train", f"{flags} --epochs 30", **changes)[0]
    metrics, table = command("train", f"{flags} --batch-size 32 --epochs 8", **changes)
    assert all("sampled batches of 32 nodes" in each for each in metrics["plan"])
    assert not any("sampled" in each for each in whole["plan"])
    assert metrics["test"] > whole["test"] - 0.1
    later = command("predict", "--model @train", **changes)
    np.testing.assert_allclose(later.probability_0, table.probability_0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"y": GRAPH.x[:, 0]}, {"y": (GRAPH.x[:, :2] > 0).float()}, {"x": WORDS}]
)
def test_values_many_labels_and_words_from_files_on_disk(command, monkeypatch, changes):
    expected = command("train", flags := "--batch-size 64 --epochs 2 --use-labels", **changes)[1]
    monkeypatch.setattr("allin_fast.training.sampled._MOST_IN_MEMORY", 0)
    assert command("train", flags, **changes)[1].equals(expected)


def test_the_size_of_the_graph_decides_and_not_the_memory(command, monkeypatch):
    def is_sampled(flags=""):
        return "sampled" in command("train", f"--epochs 1 --lr 0.01 {flags}")[0]["plan"][-1]

    monkeypatch.setattr("allin_fast.training.memory.fits_whole", lambda *_: False)
    assert not is_sampled()
    monkeypatch.setattr(recipes, "SAMPLED_GRAPH", 299)
    assert is_sampled()
    assert not is_sampled("--batch-size 0") and not is_sampled("--recipe paper")


@pytest.mark.parametrize("size", ["auto", 40])
def test_a_loaded_trainer_would_train_as_it_did(tmp_path, size):
    Trainer(epochs=1, batch_size=size).fit((GRAPH.x, GRAPH.edge_index), GRAPH.y).save(tmp_path)
    assert Trainer.load(tmp_path).batch_size == (0 if size == "auto" else size)


def test_a_batch_of_no_graphs_is_refused():
    graphs = [planted(10, 20, 3, 2).update({"y": torch.tensor([i % 2])}) for i in range(10)]
    with pytest.raises(ValueError, match="at least 1 for labels on graphs"):
        Trainer(batch_size=0).fit(graphs)
