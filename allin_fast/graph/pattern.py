"""The positions of a graph's entries, which all of its matrices reuse with different values."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..core.tensors import sum_by
from ..distributed.halo import DistributedMatrix, Halo
from ..ops.sparse import SparseMatrix
from .csr_builder import row_blocks
from .edges import degree_factors

# A block's slices of rows and of entries, and each entry's row in the block, column and weight.
_Entries = Iterator[tuple[slice, slice, Tensor, Tensor, Tensor]]


class Pattern(NamedTuple):
    """A CSR structure on the CPU, with a loop at every node. Given loops=False, a method ignores
    the loops and takes the magnitudes of the weights."""

    offsets: Tensor
    columns: Tensor
    weights: Tensor | None
    halo: Halo | None = None  # None unless the graph is partitioned

    def equals(self, other: "Pattern") -> bool:
        pairs = zip(self[:3], other[:3], strict=True)
        return all(a is None or b is None or torch.equal(a, b) for a, b in pairs)

    def degrees(self, loops: bool) -> Tensor:
        """The sum of each row's weights."""
        entries = self._entries(loops)
        return torch.cat([sum_by(row, w, r.stop - r.start) for r, _, row, _, w in entries])

    def scaled(self, left: Tensor, right: Tensor | None, loops: bool) -> Csr:
        """diag(left) W diag(right), where both are given for this rank's nodes."""
        if right is not None and self.halo is not None:
            right = self.halo.extended(right)
        values = torch.empty(len(self.columns))
        for rows, entries, row, column, weights in self._entries(loops):
            gains = left[rows].index_select(0, row)
            gains = gains if right is None else gains.mul_(right.index_select(0, column))
            values[entries] = gains.mul_(weights)
        return Csr(self.offsets, self.columns, values)

    def matrix(self, reverse: "Pattern", values: Callable[["Pattern"], Csr]) -> SparseMatrix:
        """Builds a matrix and its transpose, which are stored once if `reverse` is this pattern."""
        rows = values(self)
        columns = rows if reverse is self else values(reverse)
        if self.halo is None or reverse.halo is None:
            return SparseMatrix(rows, columns)
        return DistributedMatrix.of(rows, columns, self.halo, reverse.halo)

    def normalised(self, reverse: "Pattern", loops: bool = True) -> SparseMatrix:
        """D^-½ W D^-½"""
        factors = degree_factors(self.degrees(loops))
        return self.matrix(reverse, lambda pattern: pattern.scaled(factors, factors, loops))

    def _entries(self, loops: bool) -> _Entries:
        first_local = 0 if self.halo is None else self.halo.first_local
        for rows, entries, row in row_blocks(self.offsets):
            column, weights = self.columns[entries], self.weights
            weights = (
                torch.ones(len(row), dtype=torch.float64) if weights is None else weights[entries]
            )
            if not loops:
                weights = weights.abs().masked_fill_(column == row + (rows.start + first_local), 0)
            yield rows, entries, row, column, weights
