"""One large graph, or a rank's rows of it, held as CSR alone."""

import copy

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..distributed.halo import Halo
from ..distributed.ranks import Ranks
from ..errors import InputError, as_input_error
from ..ops.sparse import SparseMatrix
from .csr_builder import EdgeList, Incoming, counted, incoming
from .graph import Graph
from .pattern import Pattern


class Shard(Graph):
    """What `Graph` is for these edges, after `edges.undirected` unless they are `directed`.

    It keeps no list of edges, so edge features come as each node's mean: `feature_means`.
    """

    def __init__(self, edges: EdgeList, directed: bool, ranks: Ranks) -> None:
        self.add_self_loops, self.normalize = True, True
        self.improved, self.flow = False, "source_to_target"
        self._batching, self._derived, self._ranks = None, {}, ranks
        way = "forward" if directed else "both"
        self._bounds = _balanced(edges, way, ranks)
        self.rows = range(*self._bounds[ranks.index : ranks.index + 2].tolist())
        self._first_row = self._first_node = self.rows.start
        found = incoming(edges, self.rows, way)
        self.degrees, self.feature_means, self._total_weights = found[3], found[5], found[4]
        self._pattern = self._reverse = self._pattern_of(found)
        self._listed = edges._replace(features=None) if directed else None
        if self._listed is not None:
            reverse = self._pattern_of(incoming(self._listed, self.rows, "backward"))
            if ranks.count > 1 or not reverse.equals(self._pattern):
                self._reverse = reverse
        with as_input_error():
            self._adjacency = self._pattern.normalised(self._reverse)

    @property
    def num_edges(self) -> int:
        return int(self.degrees.sum())

    @property
    def device(self) -> torch.device:
        return self._adjacency.rows.offsets.device

    def to(self, device: torch.device | str | int) -> "Shard":
        moved = copy.copy(self)
        moved._adjacency, moved._derived = self._adjacency.to(torch.device(device)), {}
        return moved

    def reversed(self) -> "Shard":
        """For its adjacency, neighbours and degrees."""
        other = copy.copy(self)
        other._pattern, other._reverse, other._derived = self._reverse, self._pattern, {}
        with as_input_error():
            other._adjacency = other._pattern.normalised(other._reverse).to(self.device)
        return other

    @property
    def _total_nodes(self) -> int:
        return int(self._bounds[-1])

    @property
    def _feature_rows(self) -> int:
        return self.num_nodes

    def _pattern_of(self, found: Incoming) -> Pattern:
        if self._ranks.count == 1:
            return Pattern(*found[:3])
        return Pattern(*found[:3], Halo.renumbering(found.sources, self._bounds, self._ranks))

    def _edge_means(self, dtype: torch.dtype) -> SparseMatrix:
        nodes = torch.arange(self.num_nodes + 1)
        identity = Csr(nodes, nodes[:-1].int(), torch.ones(self.num_nodes, dtype=dtype))
        return SparseMatrix(identity, identity).to(self.device)

    def _neighbour_means(self, dtype: torch.dtype) -> SparseMatrix:
        assert not torch.is_grad_enabled(), "its transpose is not built"
        totals = self._pattern.degrees(loops=False)
        shares = totals.where(totals > 0, 1).reciprocal()
        means = self._pattern.matrix(self._pattern, lambda p: p.scaled(shares, None, loops=False))
        return means.to(self.device)

    def _log_degrees(self) -> Tensor:
        counts = self._pattern._replace(weights=None).degrees(loops=False)
        return counts.float()[:, None].log1p().to(self.device)

    def _strengths(self) -> Tensor:
        assert self._total_weights is not None
        mean = self._ranks.sum(self._total_weights.sum()) / self._ranks.sum(self.degrees.sum())
        return (self._total_weights / self.degrees.clamp(min=1) / mean).float()[:, None]

    def _walk_matrix(self, dtype: torch.dtype) -> SparseMatrix:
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
    nodes, index = edges.num_nodes, torch.arange(ranks.count + 1)
    if ranks.count == 1:
        return index * nodes
    if nodes < ranks.count:
        raise InputError(f"{ranks.count} processes cannot share {nodes} nodes")
    totals = counted(edges, range(nodes), way).add_(1).cumsum_(0)
    bounds = torch.searchsorted(totals, index * totals[-1] // ranks.count, right=True)
    return (bounds - index).cummax(0).values.clamp(max=nodes - ranks.count) + index
