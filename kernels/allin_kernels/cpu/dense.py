"""Tall matrix products on the CPU: project, gram and expand."""

import math

import numpy as np
import torch
from torch import Tensor

from ..layout import ceil_div
from .compiling import inline, kernel
from .gemm import TILE, aligned, multiply, multiply_upper, part, workspace
from .runtime import Matrix, array, matrix, run
from .simd import NARROW
from .slices import expand_rows

_ROWS = 192  # a block of input and output rows that stays in the L2 cache
_MIN_GRAM_ROWS, _GRAM_ROWS = 48, 384  # rows of a Gram block that one task owns
_MIN_CHUNK, _MAX_CHUNKS, _MAX_PARTIAL_FLOATS = 2048, 64, 2**22
_SHORT_CHUNK, _SHORT_CHUNKS = 384, 4  # a short matrix still gets a few chunks, for threads
_SUMMED = 2048  # float64 sums that stay in the L1 cache
_SUM_COST = 30  # adding a float from memory takes about as long as this many operations


@inline
def add_rows(data: np.ndarray, stride: int, start: int, stop: int, sums: np.ndarray) -> None:
    for i in range(start, stop if len(sums) else start):
        row = data[i * stride : i * stride + len(sums)]
        for j in range(len(sums)):
            sums[j] += row[j]


@kernel
def _expand(
    first: int,
    last: int,
    left: Matrix,
    blocks: np.ndarray,
    out: Matrix,
    shape: tuple[int, int, int],
    sums: np.ndarray,  # [tasks, width], or [tasks, 0] for none
    bf16: bool | None,
) -> None:
    rows, left_width, width = shape
    piece, panel = (left, left_width, np.int64(0), width), workspace(bf16)
    for task in range(first, last):
        start, count = part((rows + TILE - 1) // TILE, len(sums), task)  # in whole tiles
        start, count = start * TILE, min(count * TILE, rows - start * TILE)
        expand_rows(start, count, piece, blocks, (out[0][start * out[1] :], out[1]), panel, bf16)
        add_rows(out[0], out[1], start, start + count, sums[task])


def _launch_expand(
    left: Matrix,
    blocks: np.ndarray,
    out: Tensor,
    left_width: int,
    summed_columns: int,
    bf16: bool | None,
) -> np.ndarray:
    rows, width = out.shape
    tasks = ceil_div(rows, _ROWS)
    tasks += tasks % 2 * (tasks > 1)  # an odd task would leave a thread idle
    sums, shape = np.zeros((tasks, summed_columns)), (rows, left_width, width)
    run(_expand, tasks, 2 * rows * blocks.size, left, blocks, matrix(out), shape, sums, bf16)
    return sums


def expand(left: Tensor, blocks: Tensor, out: Tensor, bf16: bool | None = None) -> None:
    _launch_expand(matrix(left), array(blocks), out, left.shape[1], 0, bf16)


def project(x: Tensor, basis: Tensor, out: Tensor) -> Tensor:
    sums = _launch_expand(matrix(x), array(basis)[None], out, x.shape[1], out.shape[1], None)
    return torch.from_numpy(sums.sum(0))


@kernel
def _gram(
    first: int,
    last: int,
    left: Matrix,
    right: Matrix,
    partial: np.ndarray,  # [chunks, parts, a, b]
    shape: tuple[int, int, int],
    bands: int,
    is_symmetric: bool,
    bf16: bool | None,
) -> None:
    rows, left_width, right_width = shape
    chunks, parts, block_rows, block_columns = partial.shape
    flat, panel = partial.reshape(-1), workspace(bf16)
    for task in range(first, last):
        block, band = divmod(task, bands)
        chunk, p = divmod(block, parts)
        start, depth = part(rows, chunks, chunk)
        left_at, height = part(left_width, parts, p)
        right_at, columns = part(right_width, parts, p)
        top, height = part(height, bands, band)
        a = left[0], start * left[1] + left_at + top, 1, left[1]
        b = right[0], start * right[1] + right_at, right[1]
        c = flat, (block * block_rows + top) * block_columns, block_columns
        if is_symmetric:
            multiply_upper(a, b, c, (height, depth, columns), False, panel, top)
        else:
            multiply(a, b, c, (height, depth, columns), False, panel, bf16)


@kernel
def _mirror(blocks: np.ndarray) -> None:
    """Copies each block's upper triangle to its lower one, a cache line of columns at a time."""
    for block in blocks:
        for first in range(0, len(block), NARROW):
            for i in range(first, len(block)):
                for j in range(first, min(i, first + NARROW)):
                    block[i, j] = block[j, i]


def _launch_gram(
    left: Matrix, right: Matrix, shape: tuple[int, int, int], parts: int, bf16: bool | None
) -> np.ndarray:
    a, b = ceil_div(shape[1], parts), ceil_div(shape[2], parts)
    partial = partial_sums(shape[0], parts, a, b)
    chunks, bands = len(partial), max(1, ceil_div(a, _GRAM_ROWS))
    if chunks * parts * bands < (threads := torch.get_num_threads()):
        # Too few tasks, so divide the result's rows into bands, which keeps the order of the sums.
        bands = max(bands, min(threads, a // _MIN_GRAM_ROWS))
    tasks, flops = chunks * parts * bands, 2 * shape[0] * parts * a * b
    is_symmetric = left is right and bf16 is None
    run(_gram, tasks, flops, left, right, partial, shape, bands, is_symmetric, bf16)
    blocks = total(partial)
    if is_symmetric:
        _mirror(blocks)
    return blocks


def gram(left: Tensor, right: Tensor, parts: int, bf16: bool | None = None) -> Tensor:
    (rows, width), first = left.shape, matrix(left)
    second = first if right is left else matrix(right)
    return torch.from_numpy(_launch_gram(first, second, (rows, width, right.shape[1]), parts, bf16))


def covariance(
    q: Tensor, k: Tensor, v: Tensor, parts: int, out: Tensor, bf16: bool | None = None
) -> None:
    (rows, width), keys = k.shape, matrix(k)
    blocks = _launch_gram(keys, matrix(v), (rows, width, v.shape[1]), parts, bf16)
    _launch_expand(keys if q is k else matrix(q), blocks, out, width, 0, bf16)


def chunks_for(rows: int, floats: int) -> int:
    """The number of chunks of rows, each of which gets a partial sum of `floats` numbers. It does
    not depend on the number of threads, so neither does the rounding."""
    most = min(_MAX_CHUNKS, _MAX_PARTIAL_FLOATS // max(1, floats))
    count = max(rows // _MIN_CHUNK, min(rows // _SHORT_CHUNK, _SHORT_CHUNKS))
    count -= count % 2  # an odd chunk would leave a thread idle
    return max(1, min(count, most))


def partial_sums(rows: int, *shape: int) -> np.ndarray:
    return np.zeros((chunks_for(rows, math.prod(shape)), *shape), np.float32)


def total(partial: np.ndarray) -> np.ndarray:
    """Adds up the partial sums along the first axis, in float64, and returns float32."""
    if len(partial) == 1:
        return partial[0]
    if len(partial) == 2:  # one float32 addition rounds as the float64 sum would
        return partial[0] + partial[1]
    out = aligned(math.prod(partial.shape[1:])).reshape(partial.shape[1:])
    flat = partial.reshape(len(partial), out.size), out.reshape(-1)
    run(_total, ceil_div(out.size, _SUMMED), _SUM_COST * partial.size, *flat)
    return out


@kernel
def _total(first: int, last: int, partial: np.ndarray, out: np.ndarray) -> None:
    for start in range(first * _SUMMED, last * _SUMMED, _SUMMED):
        sums = np.zeros(min(_SUMMED, len(out) - start))
        add_rows(partial.reshape(-1)[start:], len(out), 0, len(partial), sums)
        target = out[start:]
        for j in range(len(sums)):
            target[j] = sums[j]
