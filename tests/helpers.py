"""Graphs and comparisons that the tests share."""

from dataclasses import replace

import torch
from torch_geometric.data import Data

from allin_fast import reference
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.synthetic import planted_graph


def planted(*sizes, **options):
    """The x, edge_index and y of `planted_graph`."""
    dataset = planted_graph(*sizes, **options)
    return Data(dataset.graph.nodes.x, dataset.graph.edges.index, y=dataset.labels.y)


def preprocessed(dataset, directed=False, shard_for=None):
    return replace(dataset, graph=Preprocessor(directed)(dataset.graph, shard_for))


def error(actual, expected):
    """The largest difference, relative to the largest expected magnitude."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert actual.shape == expected.shape
    if not expected.numel():
        return 0.0
    return float((actual - expected).abs().max() / expected.abs().max().clamp(min=1e-30))


def assert_close(actual, expected, tolerance=1e-4):
    assert error(actual, expected) <= tolerance  # False for NaN


def assert_same_gradients(actual, expected, inputs, tolerance=1e-4):
    """Outputs, and their gradients for `inputs` under one random cotangent."""
    assert_close(actual, expected, tolerance)
    cotangent = torch.randn(actual.shape)
    gradients = [
        torch.autograd.grad(
            out, inputs, cotangent.to(out), retain_graph=True, materialize_grads=True
        )
        for out in (actual, expected)
    ]
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, tolerance)


def awkward_graph(nodes=67, edges=400, hub=0):
    """Directed and weighted, with loops, parallel edges and an isolated node, the last but one.

    An edge joins the first node to the last, so that a layer takes it as one graph.
    """
    edge_index = torch.randint(nodes - 1, (2, edges + 2 * hub))
    edge_index[edge_index == nodes - 2] = nodes - 1
    edge_index[:, :4] = torch.tensor([[1, 1, 2, 0], [1, 1, 2, nodes - 1]])
    edge_index[0, edges : edges + hub] = edge_index[1, edges + hub :] = 3
    return edge_index, torch.rand(edge_index.shape[1]) + 0.1


def ring(nodes):
    index = torch.arange(nodes)
    forward = torch.stack([index, index.roll(1)])
    return torch.cat([forward, forward.flip(0)], 1)


def batch_of(sizes):
    """edge_index, batch and ptr of random graphs."""
    ptr = torch.tensor([0, *sizes]).cumsum(0)
    edges = [torch.randint(max(n, 1), (2, 3 * n)) + at for n, at in zip(sizes, ptr, strict=False)]
    return torch.cat(edges, 1), torch.repeat_interleave(torch.tensor(sizes)), ptr


def dense_operators(x, edge_index, edge_weight, projections, edge_attr=None, **settings):
    """I, A, K₀ … Kₖ, and the edge operators if there is edge_attr."""
    a = reference.adjacency(edge_index, len(x), edge_weight)
    operators = [
        torch.eye(len(x)).to(a),
        a,
        *reference.covariances(x, a, projections[0], **settings),
    ]
    if edge_attr is not None:
        means = reference.edge_means(edge_index, len(x), edge_attr)
        operators += reference.covariances(means, a, projections[1], **settings)
    return operators


def dense_conv(conv, x, edge_index, edge_weight=None, edge_attr=None):
    projections = conv.projection, conv.edge_projection
    settings = {"hops": conv.hops, "scale": conv.scale}
    operators = dense_operators(x, edge_index, edge_weight, projections, edge_attr, **settings)
    layer = reference.shared_layer if conv.combine == "shared" else reference.layer
    return layer(x, operators, conv.mixer.weight, conv.mixer.gates) + conv.bias


def on(device, *tensors):
    return [None if tensor is None else tensor.to(device) for tensor in tensors]
