"""The nodes of one graph that a rank holds. Alone, it holds them all."""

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
        """Where this rank's nodes stand in `nodes`, and their rows in its own matrices."""
        places = ((self.start <= nodes) & (nodes < self.stop)).nonzero()[:, 0]
        return places, nodes[places] - self.start

    def ascending(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """`among`, in the order of the rows."""
        places, rows = self.among(nodes)
        rows, order = rows.sort()
        return places[order], rows

    def picked(self, matrix: Tensor, nodes: Tensor) -> Tensor:
        """These nodes' rows, on every rank. Each gives its own rows of the matrix."""
        places, rows = self.among(nodes.to(matrix.device))
        part = memmap.taken(matrix, rows)
        if self.ranks.world_size == 1:
            return part
        return self.ranks.all_gather(part)[self.ranks.all_gather(places).argsort()]
