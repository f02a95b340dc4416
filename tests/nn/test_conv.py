"""The layer's arithmetic, on one graph and on batches, on every backend."""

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
)

from allin_fast import FusedCovarianceConv, Graph, Operators, reference
from allin_fast.ops.sparse import SparseMatrix

FORMS = ["sum", "concat", "shared"]


def make(target, *channels, **settings):
    conv = FusedCovarianceConv(*channels, backend=target.backend, **settings)
    with torch.no_grad():
        for parameter in conv.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return conv.to(target.device)


@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize(
    ("features", "width", "projection_dim", "edge_dim"),
    [(9, 23, 16, None), (21, 3, 8, None), (6, 19, None, 2), (12, 1, 5, 7)],
)
def test_matches_the_reference(target, combine, features, width, projection_dim, edge_dim):
    conv = make(
        target, features, width, combine=combine, projection_dim=projection_dim, edge_dim=edge_dim
    )
    edge_attr = torch.randn(400, edge_dim) if edge_dim else None
    x, edge_index, weight, edge_attr = on(
        target.device, torch.randn(67, features), *awkward_graph(), edge_attr
    )
    inputs = [t.requires_grad_() for t in (x, weight, edge_attr) if t is not None]
    assert_same_gradients(
        conv(x, edge_index, weight, edge_attr=edge_attr),
        dense_conv(conv, x, edge_index, weight, edge_attr),
        [*inputs, *conv.parameters()],
    )


@pytest.mark.parametrize("combine", FORMS[:2])
def test_operators_take_any_input_and_bring_their_own_projection(target, combine):
    conv = make(target, 4, 10, combine=combine)
    x, h, edge_index, _ = on(
        target.device, torch.randn(67, 9), torch.randn(67, 4), *awkward_graph()
    )
    operators = Operators(x, Graph(edge_index, 67), seed=5, backend=target.backend)
    dense = dense_operators(x, edge_index, None, [operators.projection])
    expected = reference.layer(h.requires_grad_(), dense, conv.mixer.weight, conv.mixer.gates)
    assert_same_gradients(conv(h, operators), expected + conv.bias, [h, *conv.parameters()])


@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize("edge_dim", [None, 3])
@pytest.mark.parametrize("given", ["ptr", "shuffled batch"])
def test_batched_equals_one_by_one(target, combine, edge_dim, given):
    conv = make(target, 6, 9, combine=combine, edge_dim=edge_dim, hops=1)
    edge_index, batch, ptr = on(target.device, *batch_of([5, 0, 1, 140, 33, 2, 0]))
    x = torch.randn(len(batch), 6, device=target.device, requires_grad=True)
    attributes = torch.randn(edge_index.shape[1], 3, device=target.device, requires_grad=True)
    edge_attr, alone = attributes if edge_dim else None, []
    for start, stop in pairwise(ptr.tolist()):
        inside = (start <= edge_index[0]) & (edge_index[0] < stop)
        graph = edge_index[:, inside] - start, None, attributes[inside] if edge_dim else None
        alone += [dense_conv(conv, x[start:stop], *graph)] if stop > start else []
    if given == "ptr":
        out = conv(x, edge_index, ptr=ptr, edge_attr=edge_attr)
    else:
        order = torch.randperm(len(x), device=target.device)
        place = order.argsort()
        out = conv(x[order], place[edge_index], batch=7 * batch[order], edge_attr=edge_attr)[place]
    inputs = [x, *conv.parameters(), *([attributes] if edge_dim else [])]
    assert_same_gradients(out, torch.cat(alone), inputs)


def test_a_batch_mate_of_another_magnitude_changes_nothing(target):
    conv = make(target, 4, 10, combine="concat", bias=False)
    edge_index, batch, _ = on(target.device, *batch_of([9, 12]))
    x = torch.randn(21, 4, device=target.device) * torch.where(batch == 0, 1e-12, 1e9)[:, None]
    assert_close(conv(x, edge_index, batch=batch)[:9], conv(x[:9], edge_index[:, :27]))


@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize("sizes", [[0], [1], [4], [0, 0], [1, 0, 1]])
def test_graphs_without_edges_or_nodes(target, combine, sizes):
    conv = make(target, 3, 8, combine=combine, edge_dim=2)
    x = torch.randn(sum(sizes), 3, device=target.device, requires_grad=True)
    edge_index, ptr, edge_attr = on(
        target.device, torch.empty(2, 0).long(), batch_of(sizes)[2], torch.empty(0, 2)
    )
    out = conv(x, edge_index, ptr=ptr, edge_attr=edge_attr)
    out.sum().backward()
    assert out.shape == (len(x), 8) and out.isfinite().all()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *conv.parameters()))


@pytest.mark.parametrize("combine", FORMS)
def test_no_edge_attr_means_zero_operators(target, combine):
    conv = make(target, 3, 16, combine=combine, edge_dim=2)
    x, edge_index, zeros = on(
        target.device, torch.randn(67, 3), awkward_graph()[0], torch.zeros(400, 2)
    )
    expected = dense_conv(conv, x, edge_index, None, zeros)
    assert_same_gradients(conv(x, edge_index), expected, list(conv.parameters()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize("sizes", [[150], [20, 130]])
def test_autocast(target, dtype, combine, sizes):
    conv = make(target, 16, 20, combine=combine, hops=1)
    edge_index, batch, _ = on(target.device, *batch_of(sizes))
    x = torch.randn(150, 16, device=target.device, requires_grad=True)
    with torch.autocast(target.device, dtype):
        out = conv(x, edge_index, batch=batch)
    assert out.dtype == dtype
    expected = conv(x, edge_index, batch=batch)
    assert_same_gradients(out, expected, [x, *conv.parameters()], 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize("sizes", [[7], [3, 4]])
def test_gradcheck(combine, sizes):
    settings = {"edge_dim": 2, "hops": 1, "projection_dim": 3, "scale": "frobenius"}
    conv = FusedCovarianceConv(2, 6, combine=combine, **settings).double()
    edge_index, batch, _ = batch_of(sizes)
    inputs = [
        t.double().requires_grad_()
        for t in (torch.randn(7, 2), torch.rand(21) + 1, torch.randn(21, 2))
    ]

    def layer(x, weight, edge_attr):
        return conv(x, edge_index, weight, batch=batch, edge_attr=edge_attr)

    assert torch.autograd.gradcheck(layer, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, inputs, fast_mode=True)


@pytest.mark.parametrize("combine", FORMS)
@pytest.mark.parametrize("density", [0.02, 0.5])
def test_a_bag_of_words_that_is_stored_densely(combine, density):
    conv = FusedCovarianceConv(333, 7, combine=combine, projection_dim=12)
    x, (edge_index, weight) = (torch.rand(67, 333) < density) * torch.randn(333), awkward_graph()
    assert (SparseMatrix.if_sparse(x) is not None) == (density < 0.1)
    expected = dense_conv(conv, x, edge_index, weight)
    assert_same_gradients(conv(x, edge_index, weight), expected, list(conv.parameters()))
    x[5, 300] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        conv(x, edge_index)
