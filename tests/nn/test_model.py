"""The AllIn encoder and its structural encoding."""

import copy
from importlib import import_module

import pytest
import torch
from conftest import needs_gpu
from helpers import (
    assert_close,
    assert_same_gradients,
    awkward_graph,
    batch_of,
    dense_operators,
    on,
    ring,
)
from safetensors.torch import load, save

from allin_fast import AllIn, Graph, Operators, reference
from allin_fast.nn.walks import return_probabilities
from allin_fast.training.cuda_graph import CapturedSteps, backpropagate

SMALL = {"hidden_channels": 22, "num_layers": 2, "projection_dim": 12, "walk_length": 3}


def dense_model(model, operators, edge_index, edge_weight):
    x, c = operators.x, operators.projection
    projections = c, operators.edge_projection
    dense = dense_operators(x, edge_index, edge_weight, projections, operators.edge_attr)
    walks = reference.return_probabilities(edge_index, len(x), model.walk_length, edge_weight)
    h = torch.cat([x.double() if c is None else x.double() @ c.double(), walks], 1)
    for i, (mixer, affine) in enumerate(zip(model.mixers, model.affine.double(), strict=True)):
        y = reference.layer(h, dense, mixer.weight, mixer.gates) + affine[0]
        h = torch.layer_norm(y, y.shape[1:], *affine[1:]).relu() + (h if i else 0)
    return h


@pytest.mark.parametrize(
    ("features", "settings"),
    [
        (5, {}),
        (30, {"combine": "sum"}),
        (7, {"projection_dim": None}),
        (5, {"edge_operators": True, "combine": "sum"}),
    ],
)
@pytest.mark.parametrize("learn_x", [False, True])
def test_matches_the_reference(target, features, settings, learn_x):
    model = AllIn(**SMALL | settings, backend=target.backend).to(target.device).eval()
    model.affine.data += 0.2 * torch.randn_like(model.affine)
    edge_attr = torch.randn(400, 2) if model.edge_operators else None
    x, edge_index, weight, edge_attr = on(
        target.device, torch.randn(67, features), *awkward_graph(), edge_attr
    )
    x.requires_grad_(learn_x)
    operators = model.prepare(x, edge_index, edge_weight=weight, edge_attr=edge_attr)
    expected = dense_model(model, operators, edge_index, weight)
    assert_same_gradients(model(x, operators), expected, [*model.parameters(), *[x] * learn_x])
    assert_close(model(x, edge_index, weight, edge_attr=edge_attr), expected)


@pytest.mark.parametrize("combine", ["sum", "concat"])
@pytest.mark.parametrize("letters", ["IAK", "K", "A"])
@pytest.mark.parametrize("has_edge_features", [False, True])
def test_the_precomputed_first_layer_of_training_changes_nothing(
    target, combine, letters, has_edge_features
):
    settings = {"combine": combine, "operators": letters, "dropout": 0, "edge_operators": True}
    model = AllIn(**SMALL | settings, backend=target.backend).to(target.device)
    model.affine.data += torch.randn_like(model.affine)  # with no bias, the norm undoes a lone gate
    edge_attr = torch.randn(400, 2) if has_edge_features else None
    x, edge_index, weight, edge_attr = on(
        target.device, torch.randn(67, 5) + 1, *awkward_graph(), edge_attr
    )
    operators = model.prepare(x, edge_index, edge_weight=weight, edge_attr=edge_attr)
    with torch.inference_mode():
        model(x, operators)
    assert any(key[0] == "precomputed" for key in operators.cache) == (combine == "concat")
    model.mixers[0].reset_parameters()
    folded, parameters = model(x, operators), list(model.parameters())
    assert_same_gradients(folded, model.eval()(x, operators), parameters)


@pytest.mark.parametrize(("width", "features", "nodes"), [(22, 5, 800), (320, 64, 67), (7, 1, 2)])
def test_fusing_the_first_layer_on_the_cpu_changes_nothing(monkeypatch, width, features, nodes):
    model, x = AllIn(hidden_channels=width, num_layers=2), torch.randn(nodes, features)
    model.affine.data += torch.randn_like(model.affine)
    operators = model.prepare(x, torch.randint(nodes, (2, 4 * nodes)))

    def output():
        torch.manual_seed(1)
        return model(x, operators)

    fused = output()
    assert "CpuFirstLayer" in fused.grad_fn.next_functions[0][0].name()
    monkeypatch.setattr("allin_fast.nn.plan._obstacle", lambda *_: "the test says so")
    assert_same_gradients(fused, output(), list(model.parameters()))


def test_batched_equals_one_by_one(target):
    model = AllIn(**SMALL, backend=target.backend).to(target.device).eval()
    edge_index, batch, _ = on(target.device, *batch_of([10, 1, 70]))
    x, order = on(target.device, torch.randn(81, 4), torch.randperm(81))
    alone = [
        model(x[start:stop], edge_index[:, 3 * start : 3 * stop] - start)
        for start, stop in [(0, 10), (10, 11), (11, 81)]
    ]
    out = model(x[order], order.argsort()[edge_index], batch=batch[order])
    assert_same_gradients(out, torch.cat(alone)[order], list(model.parameters()))


def test_reruns_with_one_seed_are_bit_identical(target):
    x, edge_index, weight = on(target.device, torch.randn(67, 5), *awkward_graph(hub=300))

    def step(seed):
        torch.manual_seed(seed)
        model = AllIn(**SMALL, backend=target.backend).to(target.device)
        out = model(x, edge_index, weight)
        return out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))

    assert all(map(torch.equal, step(1), step(1)))


def test_dropout_changes_each_step_and_only_in_training():
    model, x = AllIn(**SMALL), torch.randn(30, 4)
    operators = model.prepare(x, ring(30))
    assert not torch.equal(model(x, operators), model(x, operators))
    assert torch.equal(model.eval()(x, operators), model(x, operators))


def test_one_model_takes_features_of_any_width():
    model = AllIn(**SMALL)
    for features in 1, 12, 300:
        assert model(torch.randn(9, features), ring(9)).shape == (9, model.out_channels)


@pytest.mark.parametrize("letters", ["I", "A", "K", "AK"])
@pytest.mark.parametrize("combine", ["sum", "concat"])
def test_a_subset_of_the_operators(letters, combine):
    model = AllIn(**SMALL | {"num_layers": 1, "walk_length": 0}, operators=letters, combine=combine)
    x, (edge_index, _) = torch.randn(67, 4), awkward_graph()
    operators, mixer = model.prepare(x, edge_index), model.mixers[0]
    dense = dense_operators(x, edge_index, None, [operators.projection])
    chosen = [o for letter, o in zip("IAKKK", dense, strict=True) if letter in letters]
    y = reference.layer(x @ operators.projection, chosen, mixer.weight, mixer.gates)
    assert_close(model.eval()(x, operators), torch.layer_norm(y, [22]).relu())


@pytest.mark.parametrize("projection_dim", [12, None])
def test_the_state_holds_the_seed(projection_dim):
    model, other = (AllIn(**SMALL | {"projection_dim": projection_dim}).eval() for _ in range(2))
    x = torch.randn(600, 20)
    expected = model(x, ring(600))
    other.load_state_dict(load(save(model.state_dict())))
    assert torch.equal(other(x, ring(600)), expected)
    assert torch.equal(copy.deepcopy(model)(x, ring(600)), expected)


def test_redraw():
    model, x = AllIn(**SMALL, seed=1).eval(), torch.randn(600, 4)
    operators = model.prepare(x, ring(600))
    before = model(x, operators)
    model.redraw(2)
    with pytest.raises(ValueError, match="seed=2 conflicts"):
        model(x, operators)
    assert torch.equal(model(x, operators.redraw(2)), model(x, ring(600)))
    assert not torch.allclose(model(x, ring(600)), before)


def test_conflicts_with_prepared_operators_raise():
    model, x = AllIn(**SMALL, seed=0), torch.randn(9, 4)
    operators = model.prepare(x, ring(9))
    with pytest.raises(ValueError, match="not the tensor that was prepared"):
        model(x.clone(), operators)
    with pytest.raises(ValueError, match="batch conflicts"):
        model(x, operators, batch=torch.zeros(9).long())
    with pytest.raises(ValueError, match="hops=2 conflicts"):
        model(x, Operators(x, operators.graph, hops=1, projection_dim=12))
    with pytest.raises(ValueError, match="edge_operators"):
        model(x, ring(9), edge_attr=torch.ones(18, 1))
    x.add_(1)
    with pytest.raises(ValueError, match="modified"):
        model(x, operators)


def test_the_expected_operator_ties_a_model_to_its_features():
    model = AllIn(**SMALL | {"projection_dim": None})
    model(torch.randn(9, 4), ring(9))
    with pytest.raises(ValueError, match="tied to the 4"):
        model(torch.randn(9, 5), ring(9))


@pytest.mark.parametrize("projection_dim", [4, 64, None])
def test_sparse_features_with_input_dropout(target, projection_dim):
    settings = SMALL | {"projection_dim": projection_dim, "dropout": 0, "input_dropout": 0.5}
    model = AllIn(**settings, backend=target.backend).to(target.device).eval()
    x, edge_index = on(target.device, (torch.rand(30, 20) < 0.2).float(), ring(30))
    sparse, dense = model(x.to_sparse(), edge_index), model(x, edge_index)
    assert_same_gradients(sparse, dense, list(model.parameters()))
    assert not torch.allclose(model.train()(x.to_sparse(), edge_index), sparse)


def test_an_evaluation_does_not_cut_later_gradients():
    model, x = AllIn(**SMALL, seed=0).eval(), torch.randn(9, 4, requires_grad=True)
    operators = Operators(x, Graph(ring(9), 9), projection_dim=12)
    with torch.no_grad():
        model(x, operators)
    assert_same_gradients(model(x, operators), model(x, ring(9)), [x])


@pytest.mark.parametrize("walk_length", [0, 3])
def test_prepared_in_inference_mode_then_trained_on(walk_length):
    model = AllIn(**SMALL | {"projection_dim": None, "walk_length": walk_length})
    with torch.inference_mode():
        x = torch.randn(9, 4)
        operators = model.prepare(x, ring(9))
    model(x, operators).square().sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_walks_are_exact_up_to_512_nodes():
    edge_index, weight = awkward_graph(512, 2000)
    walks = return_probabilities(
        Graph(edge_index, 512, edge_weight=weight), 7, 0, torch.float32, "cpu"
    )
    assert_close(walks, reference.return_probabilities(edge_index, 512, 7, weight), 1e-5)


def test_walks_on_large_graphs_are_unbiased_and_ignore_batch_mates():
    edge_index, batch, _ = batch_of([600, 20, 700])
    alone = edge_index[:, 1860:] - 620
    estimates = [
        return_probabilities(Graph(alone, 700), 4, seed, torch.float32, "cpu") for seed in range(40)
    ]
    exact = reference.return_probabilities(alone, 700, 4)
    assert (estimates[0] - exact).square().mean() > 20 * (
        sum(estimates) / 40 - exact
    ).square().mean()
    batched = return_probabilities(Graph(edge_index, 1320, batch=batch), 4, 0, torch.float32, "cpu")
    assert_close(batched[620:], estimates[0], 1e-6)


@needs_gpu
@pytest.mark.parametrize("sizes", [[3000], [30] * 20 + [400]])
def test_gpu_step_never_waits_for_the_host(sizes):
    model, (edge_index, batch, _) = AllIn(**SMALL).cuda(), on("cuda", *batch_of(sizes))
    x = torch.randn(len(batch), 5, device="cuda")
    operators = model.prepare(x, edge_index, batch=batch)
    model(x, operators).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(x, operators).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.affine.grad.isfinite().all()


@needs_gpu
@pytest.mark.parametrize("sizes", [[3000], [30] * 20 + [400]])
def test_gpu_captured_steps_equal_uncaptured_ones(sizes):
    edge_index, batch, _ = on("cuda", *batch_of(sizes))
    x, y = (torch.randn(len(batch), width, device="cuda") for width in (5, 22))

    def train(differentiate):
        torch.manual_seed(1)
        model, losses = AllIn(**SMALL, input_dropout=0.1 * (len(sizes) > 1)).cuda(), []
        optimiser = torch.optim.Adam(model.parameters())
        for seed in 1, 2:
            model.redraw(seed)
            operators = model.prepare(x, edge_index, batch=batch)

            def step(operators=operators):
                return (model(x, operators) - y).square().mean()

            for _ in range(10):
                losses.append(differentiate(step, model.parameters()))
                optimiser.step()
        return torch.stack(losses), *model.parameters()

    assert all(map(torch.equal, train(CapturedSteps(x.device)), train(backpropagate)))


@pytest.mark.parametrize("layers", [2, 5])
def test_replayed_inputs_give_the_same_bits(monkeypatch, layers):
    model, x = AllIn(hidden_channels=22, num_layers=layers), torch.randn(67, 5)
    operators = model.prepare(x, awkward_graph()[0])

    def step():
        torch.manual_seed(1)
        loss = (out := model(x, operators)).square().sum()
        first = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        assert all(map(torch.equal, first, torch.autograd.grad(loss, list(model.parameters()))))
        return out, *first

    kept = step()
    monkeypatch.setattr("allin_fast.ops.layer._REPLAYED_FLOATS", 0)
    assert all(map(torch.equal, step(), kept))


@pytest.mark.parametrize(("layers", "width"), [(2, 22), (3, 150), (5, 70)])
def test_no_weight_needs_the_gradient_of_an_input_that_is_zero(monkeypatch, layers, width):
    model, x = AllIn(hidden_channels=width, num_layers=layers, dropout=0.5), torch.randn(301, 5)
    model.affine.data += torch.randn_like(model.affine)
    monkeypatch.setattr("allin_fast.ops.layer._REPLAYED_FLOATS", 0)
    loss = model(x, torch.randint(301, (2, 1000))).square().sum()

    def gradients(skips):
        layer = import_module("allin_kernels.cpu.layer")
        monkeypatch.setattr(layer, "pays", lambda *_, **__: skips)
        return torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)

    for sampled, whole in zip(gradients(True), gradients(False), strict=True):
        assert_close(sampled, whole)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="gpu", marks=needs_gpu)])
def test_model_in_bfloat16(device):
    model = AllIn(hidden_channels=80, dropout=0).to(device)
    x, edge_index, _ = on(device, torch.randn(3000, 32), *awkward_graph(3000, 20_000, hub=2000))
    operators = model.prepare(x, edge_index)
    with torch.autocast(device, torch.bfloat16):
        out = model(x, operators)
    expected = model(x, operators)
    assert out.dtype == torch.bfloat16
    assert_close(out, expected, 4 * torch.finfo(torch.bfloat16).eps)
    # A ReLU that flips changes its own gradient entirely, so compare directions.
    ours, exact = (
        torch.cat(
            [
                g.flatten()
                for g in torch.autograd.grad(o.float().square().mean(), list(model.parameters()))
            ]
        )
        for o in (out, expected)
    )
    assert torch.cosine_similarity(ours, exact, 0) > 0.999
