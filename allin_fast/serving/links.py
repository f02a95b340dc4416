"""A graph's edges by their targets, for finding those among a few nodes."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..data.graph_data import Edges, GraphData

_HUB = 256  # edges. One of so many matters little, and reading them all would take long


class Links(NamedTuple):
    starts: Tensor  # [n + 1]
    sources: Tensor
    weights: Tensor

    @staticmethod
    def of(graph: GraphData) -> "Links":
        """Without loops, or the edges into hubs."""
        (source, target), count = graph.edges.index.long(), graph.num_nodes
        weights = torch.ones(len(source)) if graph.edges.weight is None else graph.edges.weight
        kept = ((source != target) & (target.bincount()[target] <= _HUB)).nonzero()[:, 0]
        kept = kept[target[kept].argsort(stable=True)]
        starts = torch.searchsorted(target[kept], torch.arange(count + 1))
        return Links(starts, source[kept], weights[kept].float())

    def among(self, rows: Tensor) -> Edges:
        """Numbered by their ends' places in `rows`. A row past the last node has none."""
        first, last = (self.starts[(rows + i).clamp(max=len(self.starts) - 1)] for i in (0, 1))
        target = torch.repeat_interleave(counts := last - first)
        at = torch.arange(len(target)) + (last - counts.cumsum(0))[target]
        (ordered, places), sources = rows.sort(), self.sources[at]
        found = torch.searchsorted(ordered, sources).clamp(max=len(rows) - 1)
        is_among = ordered[found] == sources
        return Edges(torch.stack([places[found], target])[:, is_among], self.weights[at][is_among])
