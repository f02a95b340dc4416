"""Dropout whose mask depends only on a seed and the position, so blocks and ranks agree on it."""

from typing import TypeVar

from torch import Tensor

from allin_kernels.plain import is_kept

from ..ops.epilogue import epilogue
from ..ops.sparse import SparseMatrix

Matrix = TypeVar("Matrix", bound=Tensor | SparseMatrix)


def from_row(seeds: Tensor, row: int) -> Tensor:
    """The seeds for a block that starts at this row."""
    return seeds + (row << 32) if row else seeds


def dropped(inputs: Matrix, seed: Tensor, probability: float, backend: str) -> Matrix:
    if isinstance(inputs, SparseMatrix):
        kept = is_kept(inputs.rows.entry_rows(), inputs.rows.columns.long(), seed, probability)
        return inputs.scaled(kept / (1 - probability))  # type: ignore[return-value]
    assert isinstance(inputs, Tensor)
    # With a scale of 0 and a shift of 1, the epilogue writes its bare mask.
    affine, zeros = inputs.new_zeros(3, inputs.shape[1]), inputs.new_zeros(inputs.shape[1])
    affine[2] = 1
    mask = epilogue(zeros.expand_as(inputs), affine, None, seed, probability, backend)
    return inputs * mask  # type: ignore[return-value]
