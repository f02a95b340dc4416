"""torch.func, forward mode, export, tracing and the meta device."""

import io

import pytest
import torch
from helpers import assert_close, assert_same_gradients, awkward_graph, batch_of, dense_conv
from torch.autograd import forward_ad
from torch.func import functional_call, grad, jacrev, jvp, vmap

from allin_fast import AllIn, FusedCovarianceConv, Graph, Operators

forms = pytest.mark.parametrize("combine", ["sum", "concat", "shared"])


@forms
def test_tangents_match_the_reference(combine):
    conv = FusedCovarianceConv(9, 6, combine=combine, projection_dim=4, edge_dim=2)
    edge_index, weight = awkward_graph(20, 60)
    inputs = torch.randn(20, 9), weight, torch.randn(60, 2)
    tangents = tuple(map(torch.randn_like, inputs))

    def layer(x, weight, edge_attr):
        return conv(x, edge_index, weight, edge_attr=edge_attr)

    expected = jvp(lambda x, *rest: dense_conv(conv, x, edge_index, *rest), inputs, tangents)[1]
    assert_close(jvp(layer, inputs, tangents)[1], expected)
    with forward_ad.dual_level():
        out = layer(*map(forward_ad.make_dual, inputs, tangents))
        assert_close(forward_ad.unpack_dual(out).tangent, expected)


def function_of_x(kind, sizes):
    edge_index, batch, _ = batch_of(sizes)
    if kind == "model":
        module = AllIn(hidden_channels=10, projection_dim=8, walk_length=2).eval()
    elif kind == "operators":
        graph = Graph(edge_index, sum(sizes), batch=batch)
        return Operators(torch.randn(sum(sizes), 3), graph).covariance
    else:
        module = FusedCovarianceConv(5, 6, combine=kind, projection_dim=4)
    return lambda x: module(x, edge_index, batch=batch)


@pytest.mark.parametrize("kind", ["sum", "concat", "shared", "model", "operators"])
@pytest.mark.parametrize("sizes", [[10], [3, 7]])
def test_transforms_agree_with_the_kernels(kind, sizes):
    function, (x, tangent) = function_of_x(kind, sizes), (stack := torch.randn(2, 10, 5))
    jacobian = torch.autograd.functional.jacobian(function, x)
    assert_close(jacrev(function)(x), jacobian)
    assert_close(jvp(function, (x,), (tangent,))[1], (jacobian * tangent).sum((2, 3)))
    assert_close(vmap(function)(stack), torch.stack([function(x), function(tangent)]))
    assert_close(vmap(grad(lambda x: function(x)[0].sum()))(stack)[0], jacobian[0].sum(0))


@forms
def test_vmap_over_an_ensemble_and_over_weights(combine):
    convs = [FusedCovarianceConv(9, 6, combine=combine, projection_dim=4) for _ in range(2)]
    x, edge_index, weights = torch.randn(67, 9), awkward_graph()[0], torch.rand(2, 400)
    state = torch.func.stack_module_state(convs)
    out = vmap(lambda state: functional_call(convs[0], state, (x, edge_index)))(state)
    assert_close(out, torch.stack([conv(x, edge_index) for conv in convs]))
    out = vmap(lambda weight: convs[0](x, edge_index, weight))(weights)
    assert_close(out, torch.stack([convs[0](x, edge_index, weight) for weight in weights]))


class Net(torch.nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.conv = FusedCovarianceConv(20, 6, combine=combine)

    def forward(self, x, edge_index, batch):
        return self.conv(x, edge_index, batch=batch).relu()


@forms
@pytest.mark.parametrize("how", ["export", "trace"])
def test_a_recorded_module_is_right_on_other_graphs(combine, how):
    def inputs(sizes):
        return torch.randn(sum(sizes), 20), *batch_of(sizes)[:2]

    net, file = Net(combine), io.BytesIO()
    if how == "export":
        nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
        shapes = {0: nodes}, {1: edges}, {0: nodes}
        torch.export.save(torch.export.export(net, inputs([5, 9]), dynamic_shapes=shapes), file)
        recorded = torch.export.load(io.BytesIO(file.getvalue())).module()
    else:
        torch.jit.save(torch.jit.trace(net, inputs([5, 9])), file)
        recorded = torch.jit.load(io.BytesIO(file.getvalue()))
    for sizes in [40], [3, 30, 8]:
        x, *graph = inputs(sizes)
        assert_same_gradients(recorded(x.requires_grad_(), *graph), net(x, *graph), [x])


def test_script_says_what_to_use():
    with pytest.raises(NotImplementedError, match=r"use torch\.export"):
        torch.jit.script(Net("shared"))


@pytest.mark.parametrize("kind", ["layer", "model"])
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_onnx_says_what_to_use(kind, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript")
    module = FusedCovarianceConv(20, 6) if kind == "layer" else AllIn(hidden_channels=10)
    inputs = torch.randn(67, 20), awkward_graph()[0]
    with pytest.raises(RuntimeError, match=r"no ONNX form.*use torch\.export"):
        torch.onnx.export(module.eval(), inputs, io.BytesIO(), dynamo=dynamo)


@pytest.mark.parametrize("kind", ["sum", "shared", "model"])
def test_the_meta_device(kind):
    def build():
        if kind == "model":
            return AllIn(hidden_channels=10, seed=7)
        return FusedCovarianceConv(20, 6, combine=kind, edge_dim=2, seed=7)

    with torch.device("meta"):
        late = build()
    modules = late.to_empty(device="cpu"), build()
    for module in modules:
        torch.manual_seed(0)
        module.reset_parameters()
    torch.testing.assert_close(*(module.state_dict() for module in modules), rtol=0, atol=0)
