"""The precomputed first layer with its epilogue, in one pass each way over blocks of rows.

Each slice of y is a constant matrix times small blocks. The gradient for y never reaches memory.
"""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..layout import Epilogue, ceil_div
from .compiling import kernel
from .dense import chunks_for, total
from .dropout import Dropout, dropout_of
from .epilogue import backward_rows, forward_rows, rows_from
from .gemm import aligned, part, workspace
from .runtime import Matrix, array, matrix, run
from .slices import ROWS, Slice, expand_rows, reduce_rows, slice_of


@kernel
def _forward(
    first: int,
    last: int,
    pieces: tuple[Slice, ...],
    blocks: tuple[np.ndarray, ...],
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,
    rows: int,
    bf16: bool | None,
) -> None:
    scratch, no_residual = workspace(bf16), (out[0][:0], 0)
    for start in range(first * ROWS, min(last * ROWS, rows), ROWS):
        count, block = min(ROWS, rows - start), rows_from(y, start)
        for i, piece in enumerate(pieces):
            expand_rows(start, count, piece, blocks[i], block, scratch, bf16)
        forward_rows(start, count, block, affine, no_residual, dropout, rows_from(out, start))


@kernel
def _backward(
    first: int,
    last: int,
    pieces: tuple[Slice, ...],
    grad: Matrix,
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    grams: tuple[np.ndarray, ...],  # each [chunks, parts, a, b]
    affine_grads: np.ndarray,  # [chunks, 3, width]
    rows: int,
    bf16: bool | None,
) -> None:
    z, scratch = (aligned(ROWS * affine.shape[1]), affine.shape[1]), workspace(bf16)
    for chunk in range(first, last):
        top, height = part(rows, len(affine_grads), chunk)
        for start in range(top, top + height, ROWS):
            count, sums = min(ROWS, top + height - start), np.zeros_like(affine)
            incoming, block = rows_from(grad, start), rows_from(y, start)
            backward_rows(start, count, incoming, block, affine, dropout, z, sums)
            affine_grads[chunk] += sums
            for i, piece in enumerate(pieces):
                reduce_rows(start, count, piece, z, grams[i][chunk], scratch, bf16)


def _pieces(lefts: list[Tensor], widths: list[int]) -> tuple[Slice, ...]:
    return tuple(map(slice_of, lefts, accumulate(widths, initial=0), widths))


def first_layer(
    lefts: list[Tensor],
    blocks: list[Tensor],
    widths: list[int],
    epilogue: Epilogue,
    probability: float,
    out: Tensor,
    bf16: bool | None = None,
) -> None:
    """Fills each slice of epilogue.y with expand(left, blocks), and `out` with the epilogue."""
    (y, affine, seed), small = epilogue, tuple(array(each.contiguous()) for each in blocks)
    flops = 2 * len(y) * sum(each.size for each in small)
    finish = matrix(y), array(affine), dropout_of(seed, probability), matrix(out)
    run(
        _forward,
        ceil_div(len(y), ROWS),
        flops,
        _pieces(lefts, widths),
        small,
        *finish,
        len(y),
        bf16,
    )


def first_layer_backward(
    grad: Tensor,
    lefts: list[Tensor],
    shapes: list[torch.Size],
    widths: list[int],
    epilogue: Epilogue,
    probability: float,
    bf16: bool | None = None,
) -> list[Tensor]:
    """Returns the gradient for affine, and then those for the blocks, which have `shapes`."""
    (y, affine, seed), floats = epilogue, sum(shape.numel() for shape in shapes)
    chunks = chunks_for(len(y), floats)
    sums = [np.zeros((chunks, *shape), np.float32) for shape in (affine.shape, *shapes)]
    given = matrix(grad), matrix(y), array(affine), dropout_of(seed, probability)
    results = tuple(sums[1:]), sums[0], len(y), bf16
    run(_backward, chunks, 2 * len(y) * floats, _pieces(lefts, widths), *given, *results)
    return [torch.from_numpy(total(each)) for each in sums]
