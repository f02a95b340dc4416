"""Edges from one set of nodes to another."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..core.tensors import sum_by
from ..ops.sparse import SparseMatrix
from .edges import edges_between
from .graph import Graph


class Bipartite:
    """`targets` is a graph of the targets alone, which has their batch and a loop at each."""

    def __init__(
        self,
        edge_index: Any,
        sizes: tuple[int, int],
        edge_weight: Tensor | None,
        batch: Any,
        ptr: Tensor | None,
    ) -> None:
        """`sizes` counts the sources and the targets. `batch` is as for `Graph`."""
        self.sizes = sizes
        self.edges, self.weights = edges_between(edge_index, sizes, edge_weight)
        if isinstance(batch, str) and ptr is None:
            ptr = self._separate_runs()
        loops = torch.arange(sizes[1], device=self.edges.device).expand(2, -1)
        self.targets = Graph(loops, sizes[1], batch=batch, ptr=ptr)

    def _separate_runs(self) -> Tensor:
        """The `ptr` of the shortest runs of targets whose sources all follow the earlier runs'."""
        (source, target), (sources, targets) = self.edges, self.sizes
        last = source.new_full([targets], -1).scatter_reduce(0, target, source, "amax")
        first = source.new_full([targets + 1], sources).scatter_reduce(0, target, source, "amin")
        later = first.flip(0).cummin(0).values.flip(0)[1:]
        return pad((last.cummax(0).values < later).nonzero()[:, 0] + 1, (1, 0))

    def gathering(self, normalize: bool, mask: Tensor | None, dtype: torch.dtype) -> SparseMatrix:
        """A, [targets, sources]. An explainer's `mask` scales the messages after normalising."""
        source, target = self.edges
        values = torch.ones_like(source) if self.weights is None else self.weights
        values = values.to(dtype)
        if normalize:
            totals = sum_by(target, values.abs(), self.sizes[1])
            values = values / totals.where(totals > 0, 1)[target]
        values = values if mask is None else values * mask
        return SparseMatrix.from_entries(target, source, values, self.sizes[::-1])
