"""The graphs of a batch: the graph that each row belongs to, and sums over each graph."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from allin_kernels.layout import Csr, Segments

from ..core import checks
from ..ops.sparse import SparseMatrix


class Batching(NamedTuple):
    """Rows are in graph order. An unsorted batch is permuted on its way in and out."""

    segments: Segments
    members: SparseMatrix  # [graphs, nodes], ones
    order: Tensor | None  # for each sorted row, the caller's row; None if already sorted
    position: Tensor | None  # its inverse

    @staticmethod
    def from_ptr(ptr: Tensor, num_nodes: int, order: Tensor | None = None) -> "Batching":
        nodes = torch.arange(num_nodes + 1, device=ptr.device)
        ones = torch.ones(num_nodes, device=ptr.device)
        graph_of = torch.repeat_interleave(ptr.diff(), output_size=num_nodes)
        members = SparseMatrix(Csr(ptr, nodes[:-1].int(), ones), Csr(nodes, graph_of.int(), ones))
        position = None if order is None else order.argsort()
        batching = Batching(Segments(ptr), members, order, position)
        return batching if ptr.is_cpu else batching.to(ptr.device)  # which schedules a GPU's work

    @property
    def sizes(self) -> Tensor:
        return self.segments.ptr.diff()

    @property
    def graph_of(self) -> Tensor:
        return self.members.columns.columns

    def means(self, h: Tensor, backend: str) -> Tensor:
        return self.members.times(h, backend) / self.sizes.clamp(min=1)[:, None]

    def spread(self, per_graph: Tensor, backend: str) -> Tensor:
        """per_graph[graph_of], with a gradient that needs no atomics."""
        return self.members.T.times(per_graph, backend)

    def to(self, device: torch.device) -> "Batching":
        order, position = (None if rows is None else rows.to(device) for rows in self[2:])
        return Batching(self.segments.to(device), self.members.to(device), order, position)


def closed_runs(edges: Tensor, num_nodes: int) -> Tensor:
    """The `ptr` of the shortest runs of rows that no edge leaves.

    PyG numbers a batch graph after graph, so no run spans two graphs, and a graph is cut in the
    same places alone as in any batch. Connected components would do that too, but would also cut
    a citation graph into hundreds of pieces, which are too small for a covariance.
    """
    low, high = (end.bincount(minlength=num_nodes) for end in edges.aminmax(dim=0))
    is_last = (low - high).cumsum(0) == 0  # no edge crosses from this row to the next
    return pad(is_last.nonzero()[:, 0] + 1, (1, 0))


def read_batch(
    batch: Tensor | None, ptr: Tensor | None, num_nodes: int, device: torch.device
) -> Batching | None:
    """Checks `batch` and `ptr`. Returns None if they describe a single graph."""
    order = None
    if ptr is not None:
        ptr = _checked("ptr", ptr, device)
        if not len(ptr) or ptr[0] != 0 or ptr[-1] != num_nodes or (ptr.diff() < 0).any():
            raise ValueError(f"ptr must rise from 0 to the number of nodes, {num_nodes}")
    if batch is not None:
        batch = _checked("batch", batch, device)
        ids, sizes = batch.unique_consecutive(return_counts=True)
        if len(batch) != num_nodes or (ids < 0).any():
            raise ValueError(
                f"batch must hold a graph id of 0 or more for each of {num_nodes} nodes"
            )
        if ptr is None:
            if (ids.diff() < 0).any():
                batch, order = batch.sort(stable=True)
                sizes = batch.unique_consecutive(return_counts=True)[1]
            ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        elif not torch.equal(batch, torch.repeat_interleave(ptr.diff())):
            raise ValueError("batch and ptr disagree about which nodes are in which graph")
    return None if ptr is None or len(ptr) <= 2 else Batching.from_ptr(ptr, num_nodes, order)


def _checked(name: str, index: Tensor, device: torch.device) -> Tensor:
    if not isinstance(index, Tensor) or index.dim() != 1 or not checks.is_integer(index):
        raise TypeError(f"{name} must be a one-dimensional tensor of integers")
    if index.device != device:
        raise ValueError(f"{name} is on {index.device}, but the edges are on {device}")
    return index.to(torch.int64, copy=True)
