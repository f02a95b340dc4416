"""Keeping kinds of edge apart."""

import torch
from torch import Tensor

from ..graph.edges import undirected
from ..graph.graph import Graph
from .graph_data import GraphData


def with_relation_means(x: Tensor, graph: GraphData, directed: bool) -> Tensor:
    """x, and its mean over each node's neighbours by each kind of edge: both ways, if directed."""
    assert graph.edges.attr is not None or not graph.num_edges
    parts = [x]
    for column in graph.edges.relations.values():
        edges, weights = graph.edges.index.long(), graph.edges.weight
        if graph.edges.attr is not None:
            is_kind = graph.edges.attr[:, column] > 0
            edges, weights = edges[:, is_kind], None if weights is None else weights[is_kind]
        if not directed:
            edges, weights, _ = undirected(edges, len(x), weights)
        for each in (edges, edges.flip(0))[: 1 + directed]:
            means = Graph(each, len(x), edge_weight=weights).neighbour_mean(torch.float32)
            parts.append(means.times(x, "torch"))
    return torch.cat(parts, 1)
