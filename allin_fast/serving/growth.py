"""New rows for a graph that is already read: finding their nodes, and joining them to it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..data.tables.ids import hashed, normal_form


class Arrival(NamedTuple):
    """A graph as read, of new edges and all their ends. Old nodes have no values of their own."""

    graph: GraphData
    rows: Tensor  # of each of its nodes in the grown graph
    is_new: Tensor


class Index:
    """Each id's row, by hashes that are in order, so that a file of them need not be read."""

    def __init__(self, hashes: Tensor, rows: Tensor) -> None:
        self.hashes, self.rows, self.added = hashes, rows, dict[int, int]()

    @staticmethod
    def of(graph: GraphData) -> "Index":
        return (
            Index(*fingerprints(graph).sort())
            if graph.nodes.ids is not None
            else Index(*torch.zeros(2, 0).long())
        )

    def find(self, hashes: Tensor) -> Tensor:
        """−1 for none."""
        at = torch.searchsorted(self.hashes, hashes).clamp(max=len(self.hashes) - 1)
        added = hashes.new_tensor([self.added.get(each, -1) for each in hashes.tolist()])
        return self.rows[at].where(self.hashes[at] == hashes, added)


def fingerprints(graph: GraphData) -> Tensor:
    """Of the ids. Where sources and targets are two sets, an id may be in both."""
    text = normal_form(graph.nodes.ids)
    if graph.schema is not None and graph.schema.options.bipartite:
        is_target = np.isin(np.arange(len(text)), graph.edges.index[1])
        text = text.mask(is_target, "→ " + text)
    return hashed(text)


def grown(graph: GraphData, arrivals: Sequence[Arrival]) -> GraphData:
    if not arrivals:
        return graph
    parts = [graph, *(each.graph for each in arrivals)]
    kept = [torch.arange(graph.num_nodes), *(each.is_new.nonzero()[:, 0] for each in arrivals)]

    def of_nodes(values: list[Any]) -> Any:
        taken = (each if i == 0 else _taken(each, kept[i]) for i, each in enumerate(values))
        return None if values[0] is None else _joined(list(taken))

    def of_edges(values: list[Any]) -> Any:
        values = [each for each, part in zip(values, parts, strict=True) if part.num_edges]
        return _joined(values) if values and values[0] is not None else None

    nodes = {
        n: of_nodes([getattr(p.nodes, n) for p in parts]) for n in ("x", "ids", "kinds", "time")
    }
    edges = {n: of_edges([getattr(p.edges, n) for p in parts]) for n in ("weight", "attr", "time")}
    edges["index"] = torch.cat(
        [graph.edges.index.long(), *(a.rows[a.graph.edges.index] for a in arrivals)], 1
    )
    if (codes := graph.nodes.codes) is not None:
        nodes["codes"] = codes._replace(
            values=of_nodes([p.nodes.codes and p.nodes.codes.values for p in parts])
        )
    if nodes["time"] is not None and edges["time"] is not None:  # an edge waits for both its ends
        edges["time"] = edges["time"].maximum(nodes["time"][edges["index"]].amax(0))
    nodes["count"] = sum(map(len, kept))
    if graph.nodes.labels is not None:
        nodes["labels"] = labels = graph.nodes.labels.new_full(
            (nodes["count"], graph.nodes.labels.shape[1]), torch.nan
        )
        labels[: graph.num_nodes] = graph.nodes.labels
        for small, rows, _ in arrivals:
            if small.nodes.labels is not None:
                labels[rows] = labels[rows].where(small.nodes.labels.isnan(), small.nodes.labels)
    return replace(
        graph,
        nodes=replace(graph.nodes, sides=None, texts={}, **nodes),
        edges=replace(graph.edges, codes=None, part=None, **edges),
    )


def _taken(values: Any, rows: Tensor) -> Any:
    if values is None:
        return None
    return values.index_select(0, rows) if isinstance(values, Tensor) else values[rows.numpy()]


def _joined(parts: list[Any]) -> Any:
    if not isinstance(first := parts[0], Tensor):  # integers among text stay integers
        return pd.concat([pd.Series(each) for each in parts if len(each)]).to_numpy()
    if first.is_sparse:
        return torch.cat([each.to_sparse().to(first.dtype) for each in parts]).coalesce()
    return torch.cat([each.to_dense() for each in parts])
