"""Copy, expand and gram, restricted to a block of rows and a slice of a layer's columns."""

import numpy as np
from torch import Tensor

from .compiling import kernel, leaf
from .gemm import Block, multiply, part
from .runtime import Matrix, matrix
from .simd import LANES, SHORT, load, prefetch, short_zeros, store, zeros

ROWS = 252  # the rows of a block, which are a whole number of tiles

Slice = tuple[Matrix, int, int, int]  # the left matrix, its width, and the slice's start and size


def slice_of(left: Tensor, first: int, columns: int) -> Slice:
    return matrix(left), left.shape[1], first, columns


@leaf
def copy_rows(source: Block, target: Block, rows: int, width: int) -> None:
    whole, short = width - width % LANES, width - width % SHORT  # only the rest needs slow masks
    for i in range(rows):
        at, to = source[1] + i * source[2], target[1] + i * target[2]
        for j in range(0, whole, LANES):
            prefetch(target[0], to + j + 8 * target[2], LANES)
            store(target[0], to + j, LANES, load(source[0], at + j, LANES, zeros()))
        for j in range(whole, short, SHORT):
            store(target[0], to + j, SHORT, load(source[0], at + j, SHORT, short_zeros()))
        if short < width:
            rest = load(source[0], at + short, width - short, short_zeros())
            store(target[0], to + short, width - short, rest)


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
