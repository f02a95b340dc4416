"""A sparse matrix beside its transpose, which is all that its product and gradient need."""

from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..core.tensors import is_transformed, offsets_of, sparse
from . import listed
from .backends import is_sound
from .dispatch import is_plain_eager
from .products import gram, linear
from .propagate import propagate

_WIDE = 256  # in a narrower matrix, looking for zeros costs more than it can save


class SparseMatrix(NamedTuple):
    rows: Csr
    columns: Csr  # the transpose; the same object if the matrix is symmetric

    @staticmethod
    def from_entries(
        row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> "SparseMatrix":
        """Entries at one position add up."""
        is_constant = not values.requires_grad and not is_transformed()
        is_plain = is_constant and is_plain_eager(values) and values.is_cpu
        is_plain = is_plain and values.dtype == torch.float32 and shape[0] == shape[1]
        if is_plain and is_sound("cpu", "adjacency"):
            from allin_kernels.cpu.compress import adjacency  # a counting sort, faster than torch's

            found = adjacency(torch.stack([column.int(), row.int()]), values, shape[0], 0, False)
            assert found is not None
            return SparseMatrix(*found)
        rows = _compress(row, column, values, shape)
        columns = _compress(column, row, values, (shape[1], shape[0]))
        is_symmetric = is_constant and all(map(torch.equal, rows[:3], columns[:3]))
        return SparseMatrix(rows, rows if is_symmetric else columns).to(values.device)

    @staticmethod
    def from_rows(rows: Csr, width: int) -> "SparseMatrix":
        """For constant values."""
        is_plain = rows.values.is_cpu and rows.values.dtype == torch.float32
        if is_plain and is_sound("cpu", "transposed"):
            from allin_kernels.cpu.compress import transposed

            return SparseMatrix(rows, transposed(rows, width))
        shape = width, len(rows.offsets) - 1
        columns = _compress(rows.columns.long(), rows.entry_rows(), rows.values, shape)
        return SparseMatrix(rows, columns).to(rows.values.device)

    @staticmethod
    def from_tensor(matrix: Tensor) -> "SparseMatrix":
        entries = matrix.to_sparse_coo().coalesce()
        (row, column), (rows, columns) = entries.indices(), matrix.shape
        return SparseMatrix.from_entries(row, column, entries.values(), (rows, columns))

    @staticmethod
    def if_sparse(x: Tensor) -> "SparseMatrix | None":
        """Compresses a dense constant on the CPU if it is mostly zeros, as a bag of words is."""
        is_plain = is_plain_eager(x) and x.is_cpu and x.layout == torch.strided
        if not is_plain or x.requires_grad or x.dtype != torch.float32 or x.shape[1] < _WIDE:
            return None
        if not is_sound("cpu", "if_sparse"):
            return None
        from allin_kernels.cpu.compress import if_sparse

        return SparseMatrix(*found) if (found := if_sparse(x)) else None

    def detach(self) -> "SparseMatrix":
        if not self.rows.values.requires_grad and not is_transformed():
            return self
        return SparseMatrix(*(csr._replace(values=csr.values.detach()) for csr in self))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.offsets) - 1, len(self.columns.offsets) - 1

    def to_tensor(self) -> Tensor:
        """In torch's COO layout."""
        return sparse(
            self.rows.entry_rows().long(), self.rows.columns.long(), self.rows.values, self.shape
        )

    def to_dense(self) -> Tensor:
        entries, values = (self.rows.entry_rows(), self.rows.columns), self.rows.values
        return values.new_zeros(self.shape).index_put_(entries, values)

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.columns, self.rows)

    def to(self, device: torch.device) -> "SparseMatrix":
        rows = self.rows.to(device)
        return SparseMatrix(rows, rows if self.columns is self.rows else self.columns.to(device))

    def times(self, h: Tensor, backend: str) -> Tensor:
        return propagate(h, listed(self.rows), listed(self.columns), False, backend)[0]

    def times_with_sums(self, h: Tensor, backend: str) -> tuple[Tensor, Tensor]:
        return propagate(h, listed(self.rows), listed(self.columns), True, backend)


def rows_of(x: Tensor | SparseMatrix, rows: Tensor) -> Tensor | SparseMatrix:
    """x[rows] of a constant, however it is stored."""
    if isinstance(x, Tensor):
        return x.index_select(0, rows)
    starts = x.rows.offsets[rows]
    lengths = x.rows.offsets[rows + 1] - starts
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    entries = (starts - offsets[:-1]).repeat_interleave(lengths)
    entries += torch.arange(len(entries), device=rows.device)
    columns, values = (each.index_select(0, entries) for each in x.rows[1:3])
    return SparseMatrix.from_rows(Csr(offsets, columns, values), x.shape[1])


def product(x: Tensor | SparseMatrix, right: Tensor, backend: str) -> Tensor:
    """X R, however X is stored."""
    return linear(x, right, backend) if isinstance(x, Tensor) else x.times(right, backend)


def transposed_product(x: Tensor | SparseMatrix, right: Tensor, backend: str) -> Tensor:
    """Xᵀ R, however X is stored."""
    return gram(x, right, 1, backend)[0] if isinstance(x, Tensor) else x.T.times(right, backend)


def _compress(row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Csr:
    order = (row * shape[1] + column).argsort(stable=True)
    return Csr(offsets_of(row, shape[0]), column.int()[order], values[order])
