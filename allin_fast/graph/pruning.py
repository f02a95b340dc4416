"""Drops the entries of a sparse matrix that the wanted rows of its products do not need."""

from collections.abc import Callable

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..distributed.halo import DistributedMatrix
from ..ops.sparse import SparseMatrix
from .csr_builder import row_blocks


def with_only_rows(matrix: SparseMatrix, rows: Tensor) -> SparseMatrix:
    """Returns the matrix with zeros in all rows but `rows`. Every rank must call it."""
    device, count = matrix.rows.offsets.device, len(matrix.rows.offsets) - 1
    is_row = is_column = torch.zeros(count, dtype=torch.uint8, device=device).index_fill_(
        0, rows, 1
    )
    if isinstance(matrix, DistributedMatrix):
        is_column = matrix.halos[1].extended(is_row)
    forward = _filtered(matrix.rows, lambda row, _: is_row.index_select(0, row))
    backward = _filtered(matrix.columns, lambda _, column: is_column.index_select(0, column))
    if isinstance(matrix, DistributedMatrix):
        return DistributedMatrix.of(forward, backward, *matrix.halos).to(device)
    return SparseMatrix(forward, backward).to(device)


def _filtered(csr: Csr, is_kept: Callable[[Tensor, Tensor], Tensor]) -> Csr:
    parts = []
    for rows, entries, row in row_blocks(csr.offsets.cpu()):
        row, column = row.to(csr.offsets.device), csr.columns[entries]
        kept = is_kept(row + rows.start, column).nonzero()[:, 0]
        lengths = row[kept].bincount(minlength=rows.stop - rows.start)
        parts.append((lengths, column[kept], csr.values[entries][kept]))
    lengths, columns, values = map(torch.cat, zip(*parts, strict=True))
    return Csr(torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]), columns, values)
