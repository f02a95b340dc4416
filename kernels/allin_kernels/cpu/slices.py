"""Expand and gram for a block of rows, between a constant and a slice of a layer's columns."""

import numpy as np
from torch import Tensor

from .compiling import kernel
from .gemm import multiply, part
from .runtime import Matrix, matrix

ROWS = 252  # in a block: whole tiles

Slice = tuple[Matrix, int, int, int]  # the constant and its width; the first column and how many


def slice_of(left: Tensor, first: int, columns: int) -> Slice:
    return matrix(left), left.shape[1], first, columns


@kernel
def expand_rows(
    start: int,
    count: int,
    piece: Slice,
    blocks: np.ndarray,  # [parts, a, b]
    out: Matrix,  # begins at row `start`
    scratch: np.ndarray,
    bf16: bool | None,
) -> None:
    (data, stride), ranks, first, width = piece
    parts, a, b = blocks.shape
    for p in range(parts):
        (left_at, rank), (at, columns) = part(ranks, parts, p), part(width, parts, p)
        left, block = (
            (data, start * stride + left_at, stride, 1),
            (blocks.reshape(-1), p * a * b, b),
        )
        target = out[0], first + at, out[1]
        multiply(left, block, target, (count, rank, columns), False, scratch, bf16)


@kernel
def reduce_rows(
    start: int,
    count: int,
    piece: Slice,
    z: Matrix,  # begins at row `start`
    grams: np.ndarray,  # [parts, a, b], which is added to
    scratch: np.ndarray,
    bf16: bool | None,
) -> None:
    (data, stride), ranks, first, width = piece
    parts, a, b = grams.shape
    for p in range(parts):
        (left_at, rank), (at, columns) = part(ranks, parts, p), part(width, parts, p)
        left, block = (data, start * stride + left_at, 1, stride), (grams.reshape(-1), p * a * b, b)
        multiply(left, (z[0], first + at, z[1]), block, (rank, count, columns), True, scratch, bf16)
