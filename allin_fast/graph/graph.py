"""A graph or a batch of graphs, validated and converted once."""

from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core import checks
from ..core.tensors import sum_by
from ..migrations.pickles import upgraded
from ..ops.backends import is_sound
from ..ops.dispatch import is_plain_eager
from ..ops.sparse import SparseMatrix
from . import csr_builder
from .base import GraphLike
from .edges import degree_factors, incoming_mean, is_learnable, present_weights, undirected
from .pattern import Pattern
from .reading import read_graph


class _Learned(NamedTuple):
    """With these, `_adjacency` holds each entry's number in place of its value, so that the
    weights' present values become A with no sorting."""

    source: Any  # the caller's own edge_weight, or sparse matrix
    ends: Tensor  # [2, entries], with the added loops


class Graph(GraphLike):
    """The adjacency A = D^-½ (W + I) D^-½ as `GCNConv` builds it, and the graphs of a batch.

    It goes wherever `edge_index` goes. Without `batch` or `ptr` it is one graph. Its
    public members are `num_nodes`, `num_edges`, `device` and `to`. The rest serves our layers.

    Args:
        edge_index: [2, num_edges] with sources in row 0, or a sparse matrix whose rows are targets.
        num_nodes: The number of nodes.
        edge_weight: [num_edges] or [num_edges, 1]. It is copied, unless it needs a gradient: then
            each use of the graph reads its present values.
        batch: [num_nodes], the graph id of each node, in any order. "auto" finds the graphs as a
            layer does that is given plain edges.
        ptr: [num_graphs + 1], where each graph's nodes start and stop.
        add_self_loops: Give a loop to each node that has none.
        normalize: False leaves W + I.
        improved: Added loops weigh 2. As in `GCNConv`, a list of edges needs weights for that.
        flow: "target_to_source" reverses the edges.

    Raises:
        ValueError: An id is out of range, a shape is wrong, a degree is negative, or an edge joins
            two graphs of the batch.
        TypeError: The ids are not integers.

    Examples:
        >>> Graph(torch.tensor([[0, 2], [1, 3]]), 4, batch=torch.tensor([0, 0, 1, 1]))
        Graph(nodes=4, edges=2, graphs=2)
    """

    _learned: _Learned | None = None

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int,
        *,
        edge_weight: Tensor | None = None,
        batch: Tensor | Literal["auto"] | None = None,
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
            given = edge_index, num_nodes, edge_weight, batch, ptr, flow
            self._edges, self._weights, self.batching = read_graph(*given)
            self._mask: Tensor | None = None
            source = edge_index if edge_weight is None else edge_weight
            is_list = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
            if improved and self._weights is None and not is_list:  # a matrix counts as weighted
                self._weights = torch.ones(self.num_edges, device=self._edges.device)
            if self._weights is not None and is_learnable(source):
                ends, self._weights = self._with_loops(num_nodes), None
                numbers = torch.arange(ends.shape[1], device=ends.device)
                places = SparseMatrix.from_entries(ends[1], ends[0], numbers, (num_nodes,) * 2)
                self._learned, self._adjacency = _Learned(source, ends), places
            else:
                self._adjacency = self._build_adjacency(num_nodes, torch.float32)
        self.cache = {}

    @property
    def num_edges(self) -> int:
        """The number of edges as given, without added loops."""
        return self._edges.shape[1]

    def to(self, device: torch.device | str | int) -> Self:
        """Move the graph to another device.

        Args:
            device: Where to. Learnable weights are still read where they are.

        Returns:
            A new `Graph`. This one is unchanged.

        Examples:
            >>> graph.to("cpu").device
            device(type='cpu')
        """
        device, changes = torch.device(device), {}
        with checks.reusable():
            for name in ("_edges", "_weights", "_mask", "batching", "_adjacency"):
                if (value := getattr(self, name)) is not None:
                    changes[name] = value.to(device)
            if self._learned is not None:
                changes["_learned"] = self._learned._replace(ends=self._learned.ends.to(device))
        return self._with(**changes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded("Graph", state))

    def __repr__(self) -> str:
        graphs = 1 if self.batching is None else len(self.batching.sizes)
        return f"Graph(nodes={self.num_nodes}, edges={self.num_edges}, graphs={graphs})"

    @property
    def total_nodes(self) -> int:
        return self.num_nodes

    @property
    def feature_rows(self) -> int:
        return self.num_edges

    @property
    def has_learned_weights(self) -> bool:  # type: ignore[override]
        return self._learned is not None

    def adjacency(self, dtype: torch.dtype = torch.float32) -> SparseMatrix:
        if self._learned is not None:
            values = self._values(self._learned.ends, self.num_nodes).to(dtype)
            return SparseMatrix(*(c._replace(values=values[c.values]) for c in self._adjacency))
        if dtype == torch.float64 or self._mask is not None:  # what is stored serves neither
            return self._build_adjacency(self.num_nodes, dtype)
        return self._adjacency

    def subgraph(self, is_kept: Tensor) -> "Graph":
        """Some whole graphs of a sorted batch. `is_kept` says which nodes are theirs."""
        assert self.batching is not None and self.batching.order is None
        is_inside, numbers = is_kept[self._edges[0]], is_kept.cumsum(0) - 1
        is_weighted = self._weights is not None or self._learned is not None
        return Graph(
            numbers[self._edges[:, is_inside]],
            int(numbers[-1]) + 1,
            edge_weight=self._edge_weights()[is_inside] if is_weighted else None,
            batch=self.batching.graph_of[is_kept].long(),
            add_self_loops=self.add_self_loops,
            normalize=self.normalize,
            improved=self.improved,
        )

    def masked(self, mask: Tensor) -> Self:
        """The graph with each edge's message scaled after normalising, as PyG's explainers do."""
        return self._with(_mask=mask)

    @property
    def _loop_weight(self) -> int:
        is_weighted = self._weights is not None or self._learned is not None
        return 2 if self.improved and is_weighted else 1

    def _build_adjacency(self, num_nodes: int, dtype: torch.dtype) -> SparseMatrix:
        is_standard = self.add_self_loops and self.normalize and self._loop_weight == 1
        is_plain = self._edges.is_cpu and self._mask is None and dtype == torch.float32
        is_plain = is_plain and is_plain_eager(self._edges)
        if is_plain and is_standard and csr_builder.is_large(self.num_edges):
            edges = csr_builder.EdgeList(self._edges, num_nodes, self._weights)
            forward, backward = (
                Pattern(*csr_builder.incoming(edges, range(num_nodes), way)[:3])
                for way in ("forward", "backward")
            )
            return forward.normalised(forward if forward.equals(backward) else backward)
        if is_plain and is_sound("cpu", "adjacency"):
            from allin_kernels.cpu.compress import adjacency

            loop = self.add_self_loops * self._loop_weight
            if found := adjacency(self._edges, self._weights, num_nodes, loop, self.normalize):
                return SparseMatrix(*found)  # else a degree is negative, which is named below
        ends = self._with_loops(num_nodes)
        values = self._values(ends, num_nodes).to(dtype)
        return SparseMatrix.from_entries(ends[1], ends[0], values, (num_nodes, num_nodes))

    def _with_loops(self, num_nodes: int) -> Tensor:
        """The edges, and then the loops that are added."""
        edges = self._edges.long()
        if not self.add_self_loops:
            return edges
        lacks_loop = torch.ones(num_nodes, dtype=torch.bool, device=edges.device)
        lacks_loop[edges[0, edges[0] == edges[1]]] = False
        return torch.cat([edges, lacks_loop.nonzero().T.expand(2, -1)], 1)

    def _values(self, ends: Tensor, num_nodes: int) -> Tensor:
        """A's entry for each of `_with_loops`."""
        weights = self._edge_weights().to(widest_float(ends.device))
        loops = weights.new_full([ends.shape[1] - self.num_edges], self._loop_weight)
        weights = torch.cat([weights, loops])
        if self.normalize:
            weights = _degree_normalised(ends[0], ends[1], weights, num_nodes)
        if self._mask is not None:
            weights = torch.cat([weights[: self.num_edges] * self._mask, weights[self.num_edges :]])
        return weights

    def _edge_weights(self) -> Tensor:
        """[E]. Ones, if there are none."""
        if self._learned is not None:
            return present_weights(self._learned.source).to(self._edges.device)
        return torch.ones_like(self._edges[0]) if self._weights is None else self._weights

    def edge_mean(self, dtype: torch.dtype) -> SparseMatrix:
        return incoming_mean(self._edges[1].long(), self.num_nodes, self._mask, dtype)

    def neighbour_mean(self, dtype: torch.dtype) -> SparseMatrix:
        edges = self._edges.long()
        weights = self._edge_weights().abs()
        weights = weights.to(dtype) * (edges[0] != edges[1])
        totals = sum_by(edges[1], weights, self.num_nodes)
        shares = weights / totals.where(totals > 0, 1)[edges[1]]
        return SparseMatrix.from_entries(edges[1], edges[0], shares, (self.num_nodes,) * 2)

    def log_degrees(self) -> Tensor:
        source, target = self._edges
        return target[source != target].bincount(minlength=self.num_nodes)[:, None].log1p()

    def strengths(self, backend: str) -> Tensor:
        weights = self._edge_weights().abs().float()[:, None]
        return self.edge_mean(torch.float32).times(weights / weights.mean(), backend)

    def walk_entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """Of S. A walk needs weights that are not negative, so it takes magnitudes."""
        edges, wide = self._edges.long(), widest_float(self.device)
        weights = self._edge_weights().abs()
        (source, target), merged, _ = undirected(edges, self.num_nodes, weights.to(wide))
        assert merged is not None
        return source, target, _degree_normalised(source, target, merged, self.num_nodes)

    def walk_matrix(self, dtype: torch.dtype) -> SparseMatrix:
        source, target, values = self.walk_entries()
        return SparseMatrix.from_entries(target, source, values.to(dtype), (self.num_nodes,) * 2)


def _degree_normalised(source: Tensor, target: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    factor = degree_factors(sum_by(target, weights, num_nodes))
    return weights * (factor[source] * factor[target])  # brackets keep symmetry exact
