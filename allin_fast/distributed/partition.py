"""The range of a partitioned graph's nodes that one rank holds. A single process holds them all."""

from typing import NamedTuple

from torch import Tensor

from ..core import memmap
from .ranks import ALONE, Ranks


class RowPartition(NamedTuple):
    start: int
    stop: int
    ranks: Ranks = ALONE

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def among(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the positions in `nodes` of those that this rank holds, and their local rows."""
        places = ((self.start <= nodes) & (nodes < self.stop)).nonzero()[:, 0]
        return places, nodes[places] - self.start

    def ascending(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """As `among`, sorted by local row."""
        places, rows = self.among(nodes)
        rows, order = rows.sort()
        return places[order], rows

    def picked(self, matrix: Tensor, nodes: Tensor) -> Tensor:
        """Returns the rows of `nodes` on every rank. `matrix` holds only this rank's rows."""
        places, rows = self.among(nodes.to(matrix.device))
        part = memmap.taken(matrix, rows)
        if self.ranks.world_size == 1:
            return part
        return self.ranks.all_gather(part)[self.ranks.all_gather(places).argsort()]
