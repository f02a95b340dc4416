"""A graph or a batch of graphs, validated and converted once."""

import copy
from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core import checks
from ..core.tensors import sum_by
from ..distributed.ranks import ALONE
from ..ops.sparse import SparseMatrix
from . import csr_builder
from .batching import read_batch
from .edges import degree_factors, edge_list, undirected
from .pattern import Pattern


class Graph:
    """The adjacency A = D^-½ (W + I) D^-½ as `GCNConv` builds it, and the graphs of a batch.

    It goes wherever `edge_index` goes, and carries `batch` through containers that drop it.

    Args:
        edge_index: [2, E] with sources in row 0, or a sparse matrix whose rows are targets.
        num_nodes: The number of nodes.
        edge_weight: [E] or [E, 1]. Gradients reach it.
        batch: The graph id of each node, in any order.
        ptr: Where each graph's nodes start and stop.
        add_self_loops: Give a loop to each node that has none.
        normalize: False leaves W + I.
        improved: Added loops weigh 2.
        flow: "target_to_source" reverses the edges.
    """

    _ranks = ALONE  # who holds the other rows
    _first_row = 0  # in the graph or batch of which this is a part
    _first_node = 0  # in its graph

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int,
        *,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        ptr: Tensor | None = None,
        add_self_loops: bool = True,
        normalize: bool = True,
        improved: bool = False,
        flow: str = "source_to_target",
    ) -> None:
        num_nodes = checks.whole_number("num_nodes", num_nodes, 0, below=2**31 - 2**20)
        self.add_self_loops, self.normalize = add_self_loops, normalize
        self.improved, self.flow = improved, flow
        with checks.reusable():
            edges, self._weights = edge_list(edge_index, num_nodes, edge_weight, flow)
            self._batching = batching = read_batch(batch, ptr, num_nodes, edges.device)
            if batching is not None:
                edges = edges if batching.position is None else batching.position[edges]
                if not torch.equal(*batching.graph_of[edges]):
                    raise ValueError("an edge joins two different graphs of the batch")
            # [2, E], in our order of the nodes
            self._edges = edges.to(torch.int32, copy=True)
            self._mask: Tensor | None = None
            self._adjacency = self._build_adjacency(num_nodes, torch.float32)
        self._derived: dict[Any, Any] = {}  # results that depend on the graph alone

    @property
    def num_nodes(self) -> int:
        return self._adjacency.rows.offsets.shape[0] - 1

    @property
    def num_edges(self) -> int:
        """As given, without added loops."""
        return self._edges.shape[1]

    @property
    def device(self) -> torch.device:
        return self._edges.device

    def to(self, device: torch.device | str | int) -> "Graph":
        device, moved = torch.device(device), copy.copy(self)
        with checks.reusable():
            for name in ("_edges", "_weights", "_mask", "_batching", "_adjacency"):
                if (value := getattr(self, name)) is not None:
                    setattr(moved, name, value.to(device))
        moved._derived = {}
        return moved

    def __repr__(self) -> str:
        graphs = 1 if self._batching is None else len(self._batching.sizes)
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, graphs={graphs})"

    @property
    def _total_nodes(self) -> int:
        """With those of the other ranks."""
        return self.num_nodes

    @property
    def _feature_rows(self) -> int:
        """The rows that `_edge_means` takes."""
        return self.num_edges

    def _build_adjacency(self, num_nodes: int, dtype: torch.dtype) -> SparseMatrix:
        is_standard = self.add_self_loops and self.normalize and not self.improved
        is_constant = self._mask is None and not getattr(self._weights, "requires_grad", False)
        is_large = self._edges.is_cpu and csr_builder.is_large(self.num_edges)
        if is_large and is_standard and is_constant and dtype == torch.float32:
            edges = csr_builder.EdgeList(self._edges, num_nodes, self._weights)
            forward, backward = (
                Pattern(*csr_builder.incoming(edges, range(num_nodes), way)[:3])
                for way in ("forward", "backward")
            )
            return forward.normalised(forward if forward.equals(backward) else backward)
        (source, target), wide = self._edges.long(), widest_float(self.device)
        weights = torch.ones_like(source) if self._weights is None else self._weights
        weights = weights.to(wide)
        if self.add_self_loops:
            lacks_loop = torch.ones(num_nodes, dtype=torch.bool, device=self.device)
            lacks_loop[source[source == target]] = False
            loops = lacks_loop.nonzero().squeeze(1)
            source, target = torch.cat([source, loops]), torch.cat([target, loops])
            weights = torch.cat([weights, weights.new_full(loops.shape, 1 + self.improved)])
        if self.normalize:
            weights = _degree_normalised(source, target, weights, num_nodes)
        if self._mask is not None:
            weights = torch.cat([weights[: self.num_edges] * self._mask, weights[self.num_edges :]])
        return SparseMatrix.from_entries(target, source, weights.to(dtype), (num_nodes, num_nodes))

    def _adjacency_for(self, dtype: torch.dtype) -> SparseMatrix:
        """Values are stored in float32, so float64 work builds its own."""
        is_wide = dtype == torch.float64
        return self._build_adjacency(self.num_nodes, dtype) if is_wide else self._adjacency

    def _masked(self, mask: Tensor) -> "Graph":
        """The graph with each edge's message scaled after normalising, as PyG's explainers do."""
        masked = copy.copy(self)
        masked._mask, masked._derived = mask, {}
        masked._adjacency = masked._build_adjacency(self.num_nodes, torch.float32)
        return masked

    def _edge_means(self, dtype: torch.dtype) -> SparseMatrix:
        """[nodes, edges]: averages over each node's incoming edges."""
        target = self._edges[1].long()
        shares = target.bincount()[target].to(dtype).reciprocal()
        shares = shares if self._mask is None else shares * self._mask
        edge = torch.arange(self.num_edges, device=self.device)
        return SparseMatrix.from_entries(target, edge, shares, (self.num_nodes, self.num_edges))

    def _neighbour_means(self, dtype: torch.dtype) -> SparseMatrix:
        """[nodes, nodes]: averages over each node's sources, without loops, by |weight|."""
        edges = self._edges.long()
        weights = torch.ones_like(edges[0]) if self._weights is None else self._weights.abs()
        weights = weights.to(dtype) * (edges[0] != edges[1])
        totals = sum_by(edges[1], weights, self.num_nodes)
        shares = weights / totals.where(totals > 0, 1)[edges[1]]
        return SparseMatrix.from_entries(edges[1], edges[0], shares, (self.num_nodes,) * 2)

    def _log_degrees(self) -> Tensor:
        """[nodes, 1]: log(1 + incoming edges), without loops."""
        source, target = self._edges
        return target[source != target].bincount(minlength=self.num_nodes)[:, None].log1p()

    def _strengths(self) -> Tensor:
        """[nodes, 1]: the mean |weight| of incoming edges, over that of all edges. On the CPU."""
        assert self._weights is not None
        weights = self._weights.abs().float()[:, None]
        return self._edge_means(torch.float32).times(weights / weights.mean(), "cpu")

    def _walk_entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """Of S. A walk needs weights that are not negative, so it takes magnitudes."""
        edges, wide = self._edges.long(), widest_float(self.device)
        weights = torch.ones_like(edges[0]) if self._weights is None else self._weights.abs()
        (source, target), merged, _ = undirected(edges, self.num_nodes, weights.to(wide))
        assert merged is not None
        return source, target, _degree_normalised(source, target, merged, self.num_nodes)

    def _walk_matrix(self, dtype: torch.dtype) -> SparseMatrix:
        source, target, values = self._walk_entries()
        return SparseMatrix.from_entries(target, source, values.to(dtype), (self.num_nodes,) * 2)

    def _enter(self, h: Tensor) -> Tensor:
        """The caller's rows in our order."""
        order = None if self._batching is None else self._batching.order
        return h if order is None else h.index_select(0, order)

    def _leave(self, h: Tensor) -> Tensor:
        position = None if self._batching is None else self._batching.position
        return h if position is None else h.index_select(0, position)


def _degree_normalised(source: Tensor, target: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    factor = degree_factors(sum_by(target, weights, num_nodes))
    return weights * (factor[source] * factor[target])  # brackets keep symmetry exact
