"""Dropout whose mask depends only on a seed and the position, so blocks and ranks agree on it."""

from typing import TypeVar

from torch import Tensor

from ..ops.backends import kernels
from ..ops.dispatch import is_plain_eager
from ..ops.dropout import drop
from ..ops.sparse import SparseMatrix

Matrix = TypeVar("Matrix", bound=Tensor | SparseMatrix)


def from_row(seeds: Tensor, row: int) -> Tensor:
    """The seeds for a block that starts at this row."""
    return seeds + (row << 32) if row else seeds


def dropped(inputs: Matrix, seed: Tensor, probability: float, backend: str) -> Matrix:
    if not probability:
        return inputs
    if isinstance(inputs, Tensor):
        return drop(inputs, seed, probability, backend)
    assert isinstance(inputs, SparseMatrix)
    is_opaque = is_plain_eager(values := inputs.rows.values) and not values.requires_grad
    run = kernels(backend if is_opaque else "torch")  # autograd sees only into the plain kernel
    rows = run.drop_entries(inputs.rows, seed, probability, False)
    columns = run.drop_entries(inputs.columns, seed, probability, True)
    return SparseMatrix(rows, columns)  # type: ignore[return-value]
