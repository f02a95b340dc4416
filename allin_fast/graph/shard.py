"""One large graph, or a rank's rows of it, held as CSR alone."""

from typing import Self

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..distributed.halo import Halo
from ..distributed.ranks import Ranks
from ..errors import InputError, as_input_error
from ..ops.sparse import SparseMatrix
from .base import GraphLike
from .csr_builder import EdgeList, Incoming, counted, incoming
from .pattern import Pattern


class Shard(GraphLike):
    """What `Graph` is for these edges, after `edges.undirected` unless they are `directed`.

    It keeps no list of edges, so edge features come as each node's mean: `feature_means`.
    """

    def __init__(self, edges: EdgeList, directed: bool, ranks: Ranks) -> None:
        self.cache, self.ranks = {}, ranks
        way = "forward" if directed else "both"
        self._bounds = _balanced(edges, way, ranks)
        self.rows = range(*self._bounds[ranks.rank : ranks.rank + 2].tolist())
        self.row_offset = self.node_offset = self.rows.start
        found = incoming(edges, self.rows, way)
        self.degrees, self.feature_means, self._total_weights = found[3], found[5], found[4]
        self._pattern = self._reverse = self._pattern_of(found)
        self._listed = edges._replace(features=None) if directed else None
        if self._listed is not None:
            reverse = self._pattern_of(incoming(self._listed, self.rows, "backward"))
            if ranks.world_size > 1 or not reverse.equals(self._pattern):
                self._reverse = reverse
        with as_input_error():
            self._adjacency = self._pattern.normalised(self._reverse)

    @property
    def num_edges(self) -> int:
        return int(self.degrees.sum())

    def to(self, device: torch.device | str | int) -> Self:
        return self._with(_adjacency=self._adjacency.to(torch.device(device)))

    def reversed(self) -> Self:
        """For its adjacency, neighbours and degrees."""
        with as_input_error():
            adjacency = self._reverse.normalised(self._pattern).to(self.device)
        return self._with(_pattern=self._reverse, _reverse=self._pattern, _adjacency=adjacency)

    def adjacency(self, dtype: torch.dtype = torch.float32) -> SparseMatrix:
        assert dtype == torch.float32
        return self._adjacency

    @property
    def total_nodes(self) -> int:
        return int(self._bounds[-1])

    @property
    def feature_rows(self) -> int:
        return self.num_nodes

    def _pattern_of(self, found: Incoming) -> Pattern:
        if self.ranks.world_size == 1:
            return Pattern(*found[:3])
        return Pattern(*found[:3], Halo.renumbering(found.sources, self._bounds, self.ranks))

    def edge_mean(self, dtype: torch.dtype) -> SparseMatrix:
        nodes = torch.arange(self.num_nodes + 1)
        identity = Csr(nodes, nodes[:-1].int(), torch.ones(self.num_nodes, dtype=dtype))
        return SparseMatrix(identity, identity).to(self.device)

    def neighbour_mean(self, dtype: torch.dtype) -> SparseMatrix:
        assert not torch.is_grad_enabled(), "its transpose is not built"
        totals = self._pattern.degrees(loops=False)
        shares = totals.where(totals > 0, 1).reciprocal()
        means = self._pattern.matrix(self._pattern, lambda p: p.scaled(shares, None, loops=False))
        return means.to(self.device)

    def log_degrees(self) -> Tensor:
        counts = self._pattern._replace(weights=None).degrees(loops=False)
        return counts.float()[:, None].log1p().to(self.device)

    def strengths(self, backend: str) -> Tensor:
        assert self._total_weights is not None
        mean = self.ranks.sum(self._total_weights.sum()) / self.ranks.sum(self.degrees.sum())
        return (self._total_weights / self.degrees.clamp(min=1) / mean).float()[:, None]

    def walk_matrix(self, dtype: torch.dtype) -> SparseMatrix:
        pattern = self._pattern
        if (edges := self._listed) is not None:
            weights = torch.ones(()).expand(edges.ends.shape[1])
            edges = edges._replace(
                weights=weights if edges.weights is None else edges.weights.abs()
            )
            pattern = self._pattern_of(incoming(edges, self.rows, "both"))
        return pattern.normalised(pattern, loops=False).to(self.device)


def _balanced(edges: EdgeList, way: str, ranks: Ranks) -> Tensor:
    """Where each rank's rows start, for equal shares of the entries and at least one row each."""
    nodes, index = edges.num_nodes, torch.arange(ranks.world_size + 1)
    if ranks.world_size == 1:
        return index * nodes
    if nodes < ranks.world_size:
        raise InputError(f"{ranks.world_size} processes cannot share {nodes} nodes")
    totals = counted(edges, range(nodes), way).add_(1).cumsum_(0)
    bounds = torch.searchsorted(totals, index * totals[-1] // ranks.world_size, right=True)
    return (bounds - index).cummax(0).values.clamp(max=nodes - ranks.world_size) + index
