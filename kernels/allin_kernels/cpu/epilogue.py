"""Bias, layer norm, ReLU, dropout and residual on the CPU, in one pass each way."""

from typing import Any

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from ..dropout import NORM_EPSILON
from ..layout import ceil_div
from .arithmetic import rectified
from .compiling import inline, kernel, leaf
from .dense import total
from .dropout import Dropout, dropout_of, gains, mask_of
from .gemm import put
from .runtime import Matrix, array, matrix, run
from .simd import LANES, load, prefetch, summed, zeros

_ROWS = 256
EPILOGUE_COST = 100  # an element takes about as long as this many operations of a dense product
_AHEAD = 3  # rows to prefetch, since one row's work is too long for the CPU to look past
_NO_MOMENTS = float32(0), float32(0)


@inline
def rows_from(rows: Matrix, first: int) -> Matrix:
    return rows[0][first * rows[1] :], rows[1]


@inline
def _get(data: np.ndarray, at: int, count: int) -> Any:
    return load(data, at, LANES, zeros()) if count >= LANES else load(data, at, count, zeros())


@inline
def _centred(y: np.ndarray, at: int, affine: np.ndarray, j: int, mean: float32) -> Any:
    """Loads y + bias − mean from column j of the row at offset `at`, with zeros past its end."""
    count = affine.shape[1] - j
    if count >= LANES:
        return _get(y, at + j, LANES) + _get(affine, j, LANES) - mean
    return load(y, at + j, count, zeros() + mean) + _get(affine, j, count) - mean


@inline
def _moments(y: Matrix, i: int, affine: np.ndarray) -> tuple[float32, float32]:
    """The mean of row i with its bias, and the inverse of its deviation."""
    at, width, sums, squares = i * y[1], affine.shape[1], zeros(), zeros()
    for j in range(0, width, LANES):
        prefetch(y[0], at + _AHEAD * y[1] + j, LANES)
        sums = sums + _centred(y[0], at, affine, j, float32(0))
    mean = summed(sums) / float32(width)
    for j in range(0, width, LANES):
        centred = _centred(y[0], at, affine, j, mean)
        squares = squares + centred * centred
    return mean, float32(1) / np.sqrt(summed(squares) / float32(width) + float32(NORM_EPSILON))


@leaf
def forward_rows(
    start: int,
    count: int,
    y: Matrix,  # begins at row `start`, as do the other matrices
    affine: np.ndarray,
    residual: Matrix,  # has no data if there is no residual
    dropout: Dropout,
    out: Matrix,
) -> None:
    width, following = affine.shape[1], _moments(y, 0, affine) if count else _NO_MOMENTS
    for i in range(count):
        # Start on the next row's moments now, so that their latency overlaps this row's work.
        (mean, inverse_deviation), mask = following, mask_of(start + i, dropout)
        following = _moments(y, min(i + 1, count - 1), affine)
        for j in range(0, width, LANES):
            left, to = width - j, i * out[1] + j
            unit = _centred(y[0], i * y[1], affine, j, mean) * inverse_deviation
            value = unit * _get(affine, width + j, left) + _get(affine, 2 * width + j, left)
            value = rectified(value, value)
            if dropout[1]:
                value = value * gains(mask, j)
            if len(residual[0]):
                prefetch(residual[0], (i + _AHEAD) * residual[1] + j, LANES)
                value = value + _get(residual[0], i * residual[1] + j, left)
            prefetch(out[0], to + _AHEAD * out[1], LANES)
            put(out[0], to, min(left, LANES), value, False, LANES, zeros())


@leaf
def backward_rows(
    start: int,
    count: int,
    grad: Matrix,  # begins at row `start`, as do the other matrices
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,
    affine_grad: np.ndarray,  # is added to
) -> None:
    width, zero = affine.shape[1], zeros()
    following = _moments(y, 0, affine) if count else _NO_MOMENTS
    for i in range(count):
        (mean, inverse_deviation), mask = following, mask_of(start + i, dropout)
        sums = products = zero
        for j in range(0, width, LANES):
            size, at = min(width - j, LANES), i * grad[1] + j
            prefetch(grad[0], at + _AHEAD * grad[1], LANES)
            unit = _centred(y[0], i * y[1], affine, j, mean) * inverse_deviation
            scale, active = _get(affine, width + j, size), _get(grad[0], at, size)
            if dropout[1]:
                active = active * gains(mask, j)
            active = rectified(active, unit * scale + _get(affine, 2 * width + j, size))
            scaled = active * scale
            sums, products = sums + scaled, products + scaled * unit
            put(out[0], i * out[1] + j, size, scaled, False, LANES, zero)
            put(affine_grad, width + j, size, active * unit, True, LANES, zero)
            put(affine_grad, 2 * width + j, size, active, True, LANES, zero)
        level, along = summed(sums) / float32(width), summed(products) / float32(width)
        following = _moments(y, min(i + 1, count - 1), affine)
        for j in range(0, width, LANES):
            size, to = min(width - j, LANES), i * out[1] + j
            prefetch(out[0], to + _AHEAD * out[1], LANES)
            unit = _centred(y[0], i * y[1], affine, j, mean) * inverse_deviation
            y_grad = (_get(out[0], to, size) - level - unit * along) * inverse_deviation
            put(out[0], to, size, y_grad, False, LANES, zero)
            put(affine_grad, j, size, y_grad, True, LANES, zero)


@kernel
def _forward(
    first: int,
    last: int,
    y: Matrix,
    affine: np.ndarray,
    residual: Matrix,
    dropout: Dropout,
    out: Matrix,
) -> None:
    source, skip, target = rows_from(y, first), rows_from(residual, first), rows_from(out, first)
    forward_rows(first, last - first, source, affine, skip, dropout, target)


@kernel
def _backward(
    first: int,
    last: int,
    grad: Matrix,
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,
    rows: int,
    partial: np.ndarray,  # [tasks, 3, width]
) -> None:
    for task in range(first, last):
        start, count = task * _ROWS, min(_ROWS, rows - task * _ROWS)
        incoming, source, target = (
            rows_from(grad, start),
            rows_from(y, start),
            rows_from(out, start),
        )
        backward_rows(start, count, incoming, source, affine, dropout, target, partial[task])


def epilogue(
    y: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> None:
    skip = matrix(y[:0] if residual is None else residual)
    inputs = matrix(y), array(affine.float()), skip, dropout_of(seed, probability)
    run(_forward, len(y), EPILOGUE_COST * y.numel(), *inputs, matrix(out))


def epilogue_backward(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, probability: float, out: Tensor
) -> Tensor:
    tasks, dropout = ceil_div(len(y), _ROWS), dropout_of(seed, probability)
    partial = np.zeros((tasks, *affine.shape), float32)
    inputs = matrix(grad), matrix(y), array(affine.float()), dropout
    run(_backward, tasks, EPILOGUE_COST * y.numel(), *inputs, matrix(out), len(y), partial)
    return torch.from_numpy(total(partial))
