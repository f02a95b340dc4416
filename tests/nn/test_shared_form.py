"""combine="shared" and scale="whitened". test_conv.py has what all the forms have in common."""

from itertools import pairwise

import pytest
import torch
from helpers import (
    assert_close,
    assert_same_gradients,
    awkward_graph,
    batch_of,
    dense_conv,
    dense_operators,
    on,
    ring,
)
from torch_geometric.nn import GCNConv, SAGEConv

from allin_fast import AllIn, FusedCovarianceConv, Graph, Operators, reference


def shared(*channels, **settings):
    conv = FusedCovarianceConv(*channels, combine="shared", **settings)
    torch.nn.init.normal_(conv.mixer.gates)
    return conv


def test_only_unset_settings_depend_on_the_form():
    def settings(width=3, **given):
        conv = FusedCovarianceConv(width, 4, **given)
        found = conv.hops, conv.projection_dim, conv.scale
        assert list(map(type, found)) == [int, int, str]
        return found

    assert settings(combine="sum") == (2, 512, "frobenius")
    assert settings(128) == (4, 8, "whitened")
    assert settings(129) == settings(16, combine="shared") == (4, 16, "whitened")
    assert settings(hops=2, projection_dim=512, scale="frobenius") == settings(combine="sum")
    auto = dict.fromkeys(["hops", "projection_dim", "scale"], "auto")
    for combine in "sum", "shared":
        assert settings(combine=combine, **auto) == settings(combine=combine)


def test_a_lazy_layer_takes_its_rank_from_its_input_or_state():
    conv, x = shared(100, 4, seed=1), torch.randn(30, 100)
    called, loaded = shared(-1, 4, seed=1), shared(-1, 4)
    called(x, ring(30))
    loaded.load_state_dict(conv.state_dict())
    assert torch.equal(called.projection, conv.projection)
    assert torch.equal(loaded(x, ring(30)), conv(x, ring(30)))


@pytest.mark.parametrize("nodes", [9, 300])
@pytest.mark.parametrize("is_cached", [True, False])
def test_a_bag_of_words(nodes, is_cached, monkeypatch):
    monkeypatch.setattr("allin_fast.ops.whiten._CACHED_FLOATS", 2**19 * is_cached)
    conv, x = shared(400, 7), (torch.rand(nodes, 400) < 0.03).float()
    edge_index, weight = awkward_graph(nodes, 4 * nodes)
    expected = dense_conv(conv, x, edge_index, weight)
    assert_same_gradients(conv(x, edge_index, weight), expected, list(conv.parameters()))


@pytest.mark.parametrize("sizes", [[1100], [25] * 44, [48, 49, 0, 400, 1, 20, 0], [7] * 130])
@pytest.mark.parametrize("frozen", ["x", "weight", "bias"])
def test_blocks_of_rows_and_frozen_inputs(target, sizes, frozen):
    if target == ("triton", "cpu"):  # the interpreter is slow, and its blocks are smaller
        sizes = [(size + 7) // 8 for size in sizes[:7]]
    conv = shared(20, 60, backend=target.backend).to(target.device)
    x, edge_index, _, ptr = on(target.device, torch.randn(sum(sizes), 20), *batch_of(sizes))
    inputs = {"x": (x - 0.5).relu().requires_grad_(), "bias": conv.bias}
    inputs |= {"weight": conv.mixer.weight, "gates": conv.mixer.gates}
    torch.nn.init.normal_(conv.bias)
    x, _ = inputs["x"], inputs.pop(frozen).requires_grad_(False)
    out, conv.backend = conv(x, edge_index, ptr=ptr), "torch"
    assert_same_gradients(out, conv(x, edge_index, ptr=ptr), list(inputs.values()))


@pytest.mark.parametrize("sizes", [[5], [250], [3, 0, 40, 1, 16, 17, 150]])
@pytest.mark.parametrize(("features", "rank"), [(40, 16), (40, 21), (16, 16), (30, 3)])
@pytest.mark.parametrize("is_cached", [True, False])
def test_each_graph_turns_its_own_projection(target, sizes, features, rank, is_cached, monkeypatch):
    if not is_cached:
        if target.backend != "cpu":
            pytest.skip("only the CPU has kernels for a graph at a time")
        monkeypatch.setattr("allin_fast.ops.whiten._CACHED_FLOATS", 0)
    conv = shared(features, 9, projection_dim=rank, backend=target.backend).to(target.device)
    edge_index, _, ptr = on(target.device, *batch_of(sizes))
    x, alone = torch.randn(sum(sizes), features, device=target.device, requires_grad=True), []
    for start, stop in pairwise(ptr.unique().tolist()):
        edges = edge_index[:, (start <= edge_index[0]) & (edge_index[0] < stop)] - start
        alone.append(dense_conv(conv, x[start:stop], edges))
    assert_same_gradients(conv(x, edge_index, ptr=ptr), torch.cat(alone), [x, *conv.parameters()])


@pytest.mark.parametrize("sizes", [[40], [9, 31]])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_features_does_not_matter(target, sizes, unit):
    x, h, edge_index, batch, _ = on(
        target.device, torch.randn(40, 20), torch.randn(40, 3), *batch_of(sizes)
    )
    settings = {"scale": "whitened", "projection_dim": 10, "backend": target.backend}
    graph = Graph(edge_index, 40, batch=batch)
    assert_close(*(Operators(each, graph, **settings).covariance(h) for each in (x * unit, x)))


@pytest.mark.parametrize("nodes", [7, 90])
@pytest.mark.parametrize("value", [0.0, 0.7])
def test_rounding_noise_is_not_whitened(target, nodes, value):
    x, h, edges = on(target.device, torch.full((nodes, 30), value), torch.eye(nodes), ring(nodes))
    settings = {"scale": "whitened", "projection_dim": 8, "backend": target.backend}
    operators = Operators(x, Graph(edges, nodes), **settings)
    assert all(operators.covariance(h, hop).abs().max() < 1e-4 for hop in range(3))


def test_prepared_and_sparse_inputs():
    conv, (edge_index, _), x = shared(30, 5, seed=3), awkward_graph(), torch.randn(67, 30).relu()
    graph, expected = Graph(edge_index, 67), conv(x, edge_index)
    for features in x, x.to_sparse():
        operators = Operators(features, graph, hops=4, projection_dim=8, scale="whitened", seed=3)
        assert_close(conv(x, operators), expected)
        assert_close(conv(features, graph), expected)


def test_operators_overrule_only_the_automatic_settings(target):
    conv = shared(30, 5, edge_dim=2, backend=target.backend).to(target.device)
    x, edge_index, attr = on(
        target.device, torch.randn(67, 30), awkward_graph()[0], torch.rand(400, 2)
    )
    operators = Operators(x, graph := Graph(edge_index, 67), edge_attr=attr, backend=target.backend)
    projections = operators.projection, operators.edge_projection
    dense = dense_operators(x, edge_index, None, projections, attr)
    gates = conv.mixer.gates[[0, 1, 2, 3, 4, 7, 8, 9]]
    expected = reference.shared_layer(x, dense, conv.mixer.weight, gates) + conv.bias
    assert_same_gradients(conv(x, operators), expected, list(conv.parameters()))
    with pytest.raises(ValueError, match="hops=4 conflicts"):
        conv(x, Operators(x, graph, hops=5, backend=target.backend))
    with pytest.raises(ValueError, match="projection_dim=8 conflicts"):
        shared(30, 5, projection_dim=8).to(target.device)(x, Operators(x, graph))


@pytest.mark.parametrize("width", [6, -1])
@pytest.mark.parametrize("strict", [True, False])
def test_a_summed_layers_state_names_the_upgrade_step(width, strict):
    summed, x = FusedCovarianceConv(6, 4, combine="sum"), torch.randn(9, 6)
    with pytest.raises(RuntimeError, match='combine="sum"'):
        FusedCovarianceConv(width, 4).load_state_dict(summed.state_dict(), strict)
    (again := FusedCovarianceConv(width, 4, combine="sum")).load_state_dict(summed.state_dict())
    assert torch.equal(again(x, ring(9)), summed(x, ring(9)))


def test_second_derivatives():
    conv, (edge_index, _) = shared(20, 5), awkward_graph()
    x = torch.randn(67, 20, requires_grad=True)
    outputs = conv(x, edge_index), dense_conv(conv, x, edge_index)
    slopes = (torch.autograd.grad(y.square().sum(), x, create_graph=True)[0] for y in outputs)
    assert_same_gradients(*slopes, [x, *conv.parameters()])


@pytest.mark.parametrize("combine", ["shared", "sum"])
@pytest.mark.parametrize("sizes", [[67], [20, 0, 47]])
def test_second_derivatives_equal_the_torch_backends(combine, sizes):
    conv, (edge_index, _, ptr) = FusedCovarianceConv(20, 5, combine=combine), batch_of(sizes)
    x = torch.randn(67, 20, requires_grad=True)
    out, conv.backend = conv(x, edge_index, ptr=ptr), "torch"
    outputs = out, conv(x, edge_index, ptr=ptr)
    slopes = (torch.autograd.grad(y.square().sum(), x, create_graph=True)[0] for y in outputs)
    assert_same_gradients(*slopes, [x, *conv.parameters()])


@pytest.mark.parametrize(
    "settings",
    [{}, {"improved": True}, {"normalize": False, "bias": False}, {"flow": "target_to_source"}],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_from_gcn_gives_its_output_and_then_learns(settings, is_weighted):
    gcn, x = GCNConv(20, 4, **settings), torch.randn(30, 20)
    for parameter in gcn.parameters():
        torch.nn.init.normal_(parameter)
    edges = ring(30)[:, :50], torch.rand(50) if is_weighted else None
    conv = FusedCovarianceConv.from_gcn(gcn)
    assert_close(out := conv(x, *edges), gcn(x, *edges), 1e-6)
    out.square().sum().backward()
    assert conv.mixer.gates.grad[1:].all() and conv.mixer.weight.grad.all()  # W₀ is still zero


@pytest.mark.parametrize(
    ("conv", "message"),
    [(SAGEConv(2, 2), "GCNConv"), (GCNConv(-1, 2), "once"), (GCNConv(2, 2, aggr="mean"), "aggr")],
)
def test_from_gcn_names_what_it_cannot_take(conv, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FusedCovarianceConv.from_gcn(conv)


@pytest.mark.parametrize("operators", ["IAK", "AK", "IA", "K"])
def test_the_model_takes_the_form(operators):
    settings = {"combine": "shared", "scale": "whitened", "projection_dim": 8, "walk_length": 0}
    model = AllIn(hidden_channels=6, num_layers=2, operators=operators, **settings).eval()
    x, (edge_index, _) = torch.randn(67, 12), awkward_graph()
    c = model.prepare(x, edge_index).projection
    dense = dense_operators(x, edge_index, None, [c], scale="whitened")
    dense, h = [o for o, name in zip(dense, "IAKKK", strict=True) if name in operators], x @ c
    for i, (mixer, affine) in enumerate(zip(model.mixers, model.affine.double(), strict=True)):
        y = reference.layer(h, dense, mixer.unshared(mixer.weight), torch.ones(len(dense)))
        h = torch.layer_norm(y + affine[0], [6], *affine[1:]).relu() + (h if i else 0)
    assert_same_gradients(model(x, edge_index), h, list(model.parameters()))
