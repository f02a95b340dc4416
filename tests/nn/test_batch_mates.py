"""A graph's output never depends on the other graphs of its batch, with or without `batch`."""

from itertools import pairwise

import pytest
import torch
from helpers import assert_close, assert_same_gradients, awkward_graph, batch_of, on, ring

from allin_fast import AllIn, FusedCovarianceConv, Graph

KINDS = ["shared", "sum", "concat", "model"]


def module_of(kind, backend="auto"):
    if kind == "model":
        return AllIn(hidden_channels=10, num_layers=2, projection_dim=8, backend=backend).eval()
    return FusedCovarianceConv(20, 10, combine=kind, projection_dim=8, hops=2, backend=backend)


def graphs_in(edge_index, ptr):
    for start, stop in pairwise(ptr.unique().tolist()):
        is_inside = (start <= edge_index[0]) & (edge_index[0] < stop)
        yield slice(start, stop), edge_index[:, is_inside] - start, is_inside


@pytest.mark.parametrize("kind", [*KINDS, "pretrained"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_without_batch_each_graph_gives_what_it_does_alone(kind, is_weighted):
    """With few edges, so that many of the graphs are in pieces themselves."""
    module = AllIn.from_pretrained() if kind == "pretrained" else module_of(kind)
    edge_index, _, ptr = batch_of([9, 1, 30, 2, 17, 1, 150, 12])
    edge_index, x = edge_index[:, ::3], torch.randn(int(ptr[-1]), 20)
    weight = torch.rand(edge_index.shape[1]) + 0.1 if is_weighted else None
    alone = [
        module(x[rows], edges, weight[is_inside] if is_weighted else None)
        for rows, edges, is_inside in graphs_in(edge_index, ptr)
    ]
    assert_close(module(x, edge_index, weight), torch.cat(alone))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=["kernel", "general"])
def test_the_runs_are_the_shortest_that_no_edge_leaves(seed, dtype):
    torch.manual_seed(seed)
    first = torch.randint(30, [seed])
    edges = torch.stack([first, (first + torch.randint(-4, 5, [seed])).clamp(0, 29)])
    cuts = [i for i in range(31) if not ((edges.amin(0) < i) & (i <= edges.amax(0))).any()]
    assert Graph(edges.to(dtype), 30, batch="auto").batching.segments.ptr.tolist() == cuts


def test_batch_overrides_the_rule_and_a_prepared_graph_is_one_graph():
    conv, x = module_of("shared"), torch.randn(50, 20)
    edge_index, one = torch.cat([ring(20), ring(30) + 20], 1), torch.zeros(50, dtype=torch.int64)
    joined = conv(x, Graph(edge_index, 50))
    assert torch.equal(conv(x, edge_index, batch=one), joined)
    assert torch.equal(conv(x, edge_index, ptr=torch.tensor([0, 50])), joined)
    assert torch.equal(conv(x, edge_index), conv(x, Graph(edge_index, 50, batch="auto")))
    assert not torch.allclose(conv(x, edge_index), joined, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_a_connected_graph_only_reorders_the_output(kind):
    module, x, order = module_of(kind), torch.randn(67, 20), torch.randperm(67)
    edge_index = torch.cat([ring(67), awkward_graph()[0]], 1)
    assert_close(module(x[order], order.argsort()[edge_index]), module(x, edge_index)[order])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_large_graph_among_crumbs(is_weighted, monkeypatch):
    monkeypatch.setattr("allin_fast.ops.whiten._CACHED_FLOATS", 5000)
    conv, (edge_index, batch, _) = module_of("shared"), batch_of([1, 4, 1100, 3, 1])
    x, weight = torch.randn(len(batch), 20), torch.rand(edge_index.shape[1]) + 0.1
    inputs = [x.requires_grad_(), *conv.parameters(), *[weight.requires_grad_()] * is_weighted]
    weight = weight if is_weighted else None
    expected = conv(x, Graph(edge_index, len(x), edge_weight=weight, batch=batch))
    assert_same_gradients(conv(x, edge_index, weight, batch), expected, inputs)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.filterwarnings("ignore:.*encountered in")
def test_a_nan_stays_in_its_graph(target, kind, value):
    conv = module_of(kind, target.backend).to(target.device)
    x, edge_index, batch, _ = on(target.device, torch.randn(60, 20), *batch_of([9, 12, 5, 34]))
    graph, spoilt, is_mate = Graph(edge_index, 60, batch=batch), x.clone(), batch != 1
    spoilt[10, 3] = value
    outputs = [conv(each.requires_grad_(), graph) for each in (spoilt, x)]
    assert_close(*(out[is_mate] for out in outputs))
    assert not outputs[0][10].isfinite().all()
    grads = torch.autograd.grad([out.square().sum() for out in outputs], [spoilt, x])
    assert_close(*(grad[is_mate] for grad in grads))
