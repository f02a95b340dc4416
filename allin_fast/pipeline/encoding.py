"""Taking a graph to an encoder, and the encoder's output to a row for each graph."""

import copy

import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..errors import as_input_error
from ..graph.base import GraphLike
from ..graph.graph import Graph
from ..nn.encoder import Encoder
from ..operators.operators import Operators


def prepare(encoder: Encoder, graph: GraphData) -> Operators:
    """The graph's operators, on the encoder's device."""
    edge_attr = edge_features(encoder, graph)
    x, edges, weights, ptr, edge_attr = (
        None if values is None else values.to(encoder.projection_seed.device)
        for values in (graph.nodes.x, graph.edges.index, graph.edges.weight, graph.ptr, edge_attr)
    )
    assert x is not None
    with as_input_error():
        if graph.nodes.keys is not None:
            return encoder.prepare(x, graph_of(graph, x.device), edge_attr=edge_attr)
        whole = Graph(edges, len(x), edge_weight=weights, ptr=ptr)
        return encoder.prepare(x, whole, edge_attr=edge_attr)


def edge_features(encoder: Encoder, graph: GraphData) -> Tensor | None:
    return graph.edges.attr if encoder.edge_operators or encoder.takes_edges else None


def graph_of(graph: GraphData, device: torch.device) -> GraphLike:
    if graph.shard is not None:
        found: GraphLike = graph.shard.to(device)
    else:
        weight = None if graph.edges.weight is None else graph.edges.weight.to(device)
        found = Graph(graph.edges.index.to(device), graph.num_nodes, edge_weight=weight)
    found.node_keys = graph.nodes.keys
    return found


def on_host(encoder: Encoder) -> Encoder:
    """A twin to prepare operators that are too large for the GPU."""
    if encoder.projection_seed.is_cpu:
        return encoder
    twin = copy.deepcopy(encoder).cpu()
    twin.backend = "auto" if encoder.backend == "triton" else encoder.backend
    return twin


def pooled(h: Tensor, operators: Operators) -> Tensor:
    """Each graph's mean, and that mean times its log-size, which a mean alone would hide."""
    h, batching = h.float(), operators.graph.batching
    if batching is None:
        means = h.sum(0, keepdim=True) / max(1, len(h))
        sizes = h.new_full([1], len(h), dtype=torch.int64)
    else:
        means, sizes = batching.means(h, operators.backend), batching.sizes
    return torch.cat([means, means * (sizes[:, None].log1p() - 3)], 1)
