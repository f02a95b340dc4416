"""A rank's rows of a sparse matrix, and the other ranks' rows that its products need."""

from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr, widest_float

from ..core import memmap
from ..ops.backends import kernels
from ..ops.sparse import SparseMatrix
from .ranks import Ranks

_BUFFER_FLOATS = 2**29


def exchanged_columns(nodes: int) -> int:
    """How many columns to exchange at a time, since a buffer may have a row for every node."""
    return 8 * min(8, max(1, _BUFFER_FLOATS // (8 * nodes)))


class Halo(NamedTuple):
    """Fetches the extended rows: this rank's nodes and their neighbours, in the graph's order."""

    ranks: Ranks
    wanted: Tensor  # the local rows to send, grouped by the rank that wants them
    sent: list[int]
    received: list[int]
    columns: int

    @staticmethod
    def renumbering(columns: Tensor, bounds: Tensor, ranks: Ranks) -> "Halo":
        """Rewrites the node ids in `columns` as extended rows. Rank r starts at node bounds[r]."""
        is_needed = torch.zeros(int(bounds[-1]), dtype=torch.bool)
        for block in memmap.blocks(columns):
            is_needed[block] = True
        position = is_needed.cumsum(0, dtype=torch.int32) - 1
        for block in memmap.blocks(columns):
            block.copy_(position[block])
        nodes = is_needed.nonzero()[:, 0]
        received = torch.searchsorted(nodes, bounds).diff().tolist()
        sent = [counts[ranks.rank] for counts in ranks.all_gather_object(received)]
        wanted = ranks.all_to_all(nodes, received, sent) - bounds[ranks.rank]
        return Halo(ranks, wanted, sent, received, exchanged_columns(len(is_needed)))

    @property
    def first_local(self) -> int:
        return sum(self.received[: self.ranks.rank])

    def extended(self, h: Tensor) -> Tensor:
        return self.ranks.all_to_all(h.index_select(0, self.wanted), self.sent, self.received)


class DistributedMatrix(SparseMatrix):
    """This rank's rows of a partitioned matrix. Every rank must take part in each product, which
    has no gradient. Column sums cover only this rank's rows."""

    halos: tuple[Halo, Halo]  # of `rows` and of `columns`

    @staticmethod
    def of(rows: Csr, columns: Csr, *halos: Halo) -> "DistributedMatrix":
        matrix = DistributedMatrix(rows, columns)
        matrix.halos = halos[0], halos[1]
        return matrix

    @property
    def T(self) -> "DistributedMatrix":
        return DistributedMatrix.of(self.columns, self.rows, *self.halos[::-1])

    def to(self, device: torch.device) -> "DistributedMatrix":
        halos = (halo._replace(wanted=halo.wanted.to(device)) for halo in self.halos)
        return DistributedMatrix.of(*super().to(device), *halos)

    def times(self, h: Tensor, backend: str) -> Tensor:
        assert not h.requires_grad
        out, halo = kernels(backend).empty(*h.shape, h), self.halos[0]
        for part, target in zip(h.split(halo.columns, 1), out.split(halo.columns, 1), strict=True):
            kernels(backend).propagate(self.rows, halo.extended(part), target)
        return out

    def times_with_sums(self, h: Tensor, backend: str) -> tuple[Tensor, Tensor]:
        out = self.times(h, backend)
        sums = [block.sum(0, dtype=widest_float(h.device)) for block in memmap.blocks(out)]
        return out, torch.stack(sums).sum(0)
