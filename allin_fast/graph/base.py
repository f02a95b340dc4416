"""What models need of a graph, be it a whole `Graph` or a rank's `Shard` of one."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from ..distributed.ranks import ALONE
from ..ops.sparse import SparseMatrix
from .batching import Batching


class GraphLike(ABC):
    """Matrices have this rank's rows, sorted by graph."""

    ranks = ALONE  # who holds the other rows
    batching: Batching | None = None  # None for a single graph
    row_offset = 0  # of the first row, in the graph or batch of which this is a part
    node_offset = 0  # of the first node, in its own graph
    node_keys: Tensor | None = None  # [total_nodes]: random probes go by these, if not by the rows
    has_learned_weights = False  # if so, what `cache` holds may be stale
    cache: dict[Any, Any]  # results that depend on the graph alone
    _adjacency: SparseMatrix

    @property
    def num_nodes(self) -> int:
        """The number of nodes, over all the graphs of a batch."""
        return self._adjacency.rows.offsets.shape[0] - 1

    @property
    def device(self) -> torch.device:
        """Where the graph's tensors are."""
        return self._adjacency.rows.offsets.device

    @property
    @abstractmethod
    def total_nodes(self) -> int:
        """With those of the other ranks."""

    @property
    @abstractmethod
    def feature_rows(self) -> int:
        """The rows that `edge_mean` takes."""

    @abstractmethod
    def to(self, device: torch.device | str | int) -> Self:
        """The same graph on another device."""

    @abstractmethod
    def adjacency(self, dtype: torch.dtype = torch.float32) -> SparseMatrix:
        """A, [nodes, nodes]."""

    @abstractmethod
    def neighbour_mean(self, dtype: torch.dtype) -> SparseMatrix:
        """[nodes, nodes]: averages over each node's sources, without loops, by |weight|."""

    @abstractmethod
    def edge_mean(self, dtype: torch.dtype) -> SparseMatrix:
        """[nodes, feature_rows]: averages over each node's incoming edges."""

    @abstractmethod
    def walk_matrix(self, dtype: torch.dtype) -> SparseMatrix:
        """S = D^-½ |W| D^-½ on the symmetrised graph without loops, [nodes, nodes]."""

    @abstractmethod
    def log_degrees(self) -> Tensor:
        """[nodes, 1]: log(1 + incoming edges), without loops."""

    @abstractmethod
    def strengths(self, backend: str) -> Tensor:
        """[nodes, 1]: the mean |weight| of incoming edges, over that of all edges."""

    def sort_rows(self, h: Tensor) -> Tensor:
        """The caller's rows, sorted by graph."""
        order = None if self.batching is None else self.batching.order
        return h if order is None else h.index_select(0, order)

    def unsort_rows(self, h: Tensor) -> Tensor:
        """Back in the caller's order."""
        position = None if self.batching is None else self.batching.position
        return h if position is None else h.index_select(0, position)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes, cache={})
        return changed
