"""Keeping kinds of edge apart."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..core.memory import require_memory
from ..core.progress import progress
from ..graph.edges import undirected
from ..graph.graph import Graph
from ..ops.sparse import SparseMatrix
from .graph_data import GraphData


def with_relation_means(x: Tensor, graph: GraphData, directed: bool) -> Tensor:
    """x, and its mean over each node's neighbours by each kind of edge: both ways, if directed."""
    count, parts = 1 + len(graph.edges.relations) * (1 + directed), _means(graph, directed)
    if x.is_sparse:
        products = (torch.sparse.mm(each.to_tensor(), x.coalesce()) for each in parts)
        return torch.cat([x, *products], 1).coalesce()
    advice = "Use fewer kinds of edge, or fewer features (--features, --ignore)."
    require_memory(4 * (count + 2) * x.numel(), f"telling apart the edges of {graph.name}", advice)
    out = x.new_empty(len(x), count, x.shape[1])
    out[:, 0] = x
    for i, means in enumerate(parts, 1):
        out[:, i] = means.times(x, "torch")
    return out.flatten(1)


def _means(graph: GraphData, directed: bool) -> Iterator[SparseMatrix]:
    for column in progress(graph.edges.relations.values(), "averaging neighbours", "kind"):
        edges, weights = graph.edges.index.long(), graph.edges.weight
        if graph.edges.attr is not None:
            is_kind = graph.edges.attr[:, column] > 0
            edges, weights = edges[:, is_kind], None if weights is None else weights[is_kind]
        if not directed:
            edges, weights, _ = undirected(edges, graph.num_nodes, weights)
        for each in (edges, edges.flip(0))[: 1 + directed]:
            yield Graph(each, graph.num_nodes, edge_weight=weights).neighbour_mean(torch.float32)
