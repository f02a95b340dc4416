"""Bias, layer norm, ReLU, dropout and residual on the CPU, in one pass each way."""

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from ..dropout import NORM_EPSILON
from ..layout import ceil_div
from .compiling import inline, kernel
from .dense import total
from .dropout import Dropout, dropout_of, fill_gains
from .runtime import Matrix, array, matrix, run
from .simd import LANES, prefetch

_ROWS = 256
_COST = 100  # an element takes about as long as this many operations of a dense product
_ZERO = float32(0)


@inline
def rows_from(rows: Matrix, first: int) -> Matrix:
    return rows[0][first * rows[1] :], rows[1]


@inline
def _prefetch_row(rows: Matrix, i: int, width: int) -> None:
    """A row's work is too long for the CPU to look past it by itself."""
    for j in range(0, width, LANES):
        prefetch(rows[0], i * rows[1] + j, LANES)


@kernel
def _centre(y: np.ndarray, bias: np.ndarray, centred: np.ndarray) -> float32:
    """Fills `centred`, and returns the inverse of its deviation."""
    width, summed, squares = len(centred), _ZERO, _ZERO
    for j in range(width):
        centred[j] = y[j] + bias[j]
        summed += centred[j]
    mean = summed / float32(width)
    for j in range(width):
        centred[j] -= mean
        squares += centred[j] * centred[j]
    return float32(1) / np.sqrt(squares / float32(width) + float32(NORM_EPSILON))


@kernel
def forward_rows(
    first: int,
    last: int,
    y: Matrix,  # begins at row `first`
    affine: np.ndarray,
    residual: Matrix,  # without data for none
    dropout: Dropout,
    out: Matrix,
) -> None:
    bias, scale, shift, width = affine[0], affine[1], affine[2], affine.shape[1]
    centred, gains, nothing = (
        np.empty(width, float32),
        np.ones(width, float32),
        np.zeros(width, float32),
    )
    for i in range(first, last):
        _prefetch_row(y, i - first + 2, width)
        inverse_deviation = _centre(y[0][(i - first) * y[1] :], bias, centred)
        _prefetch_row(residual, i + 2, width * (len(residual[0]) > 0))
        if dropout[1]:
            fill_gains(gains, i, *dropout)
        _prefetch_row(out, i + 2, width)
        skip = residual[0][i * residual[1] :] if len(residual[0]) else nothing
        target = out[0][i * out[1] :]
        for j in range(width):
            value = centred[j] * inverse_deviation * scale[j] + shift[j]
            target[j] = (_ZERO if value <= 0 else value) * gains[j] + skip[j]  # NaN passes


@kernel
def backward_rows(
    start: int,
    stop: int,
    grad: Matrix,
    y: Matrix,  # begins at row `start`
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,  # and so does this
    affine_grad: np.ndarray,  # is added to
) -> None:
    bias, scale, shift, width = affine[0], affine[1], affine[2], affine.shape[1]
    unit, active = np.empty(width, float32), np.empty(width, float32)
    gains = np.ones(width, float32)
    bias_grad, scale_grad, shift_grad = affine_grad[0], affine_grad[1], affine_grad[2]
    for i in range(start, stop):
        _prefetch_row(y, i - start + 2, width)
        inverse_deviation = _centre(y[0][(i - start) * y[1] :], bias, unit)
        _prefetch_row(grad, i + 2, width)
        if dropout[1]:
            fill_gains(gains, i, *dropout)
        incoming, target = grad[0][i * grad[1] :], out[0][(i - start) * out[1] :]
        mean = along = _ZERO
        for j in range(width):
            unit[j] *= inverse_deviation
        for j in range(width):
            kept = incoming[j] * gains[j]
            active[j] = _ZERO if unit[j] * scale[j] + shift[j] <= 0 else kept
        for j in range(width):
            mean += active[j] * scale[j]
            along += active[j] * scale[j] * unit[j]
        _prefetch_row(out, i - start + 2, width)
        mean, along = mean / float32(width), along / float32(width)
        for j in range(width):
            target[j] = (active[j] * scale[j] - mean - unit[j] * along) * inverse_deviation
        for j in range(width):
            bias_grad[j] += target[j]
            scale_grad[j] += active[j] * unit[j]
            shift_grad[j] += active[j]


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
    forward_rows(first, last, rows_from(y, first), affine, residual, dropout, out)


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
        start, stop = task * _ROWS, min((task + 1) * _ROWS, rows)
        source, target = rows_from(y, start), rows_from(out, start)
        backward_rows(start, stop, grad, source, affine, dropout, target, partial[task])


def epilogue(
    y: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> None:
    skip = matrix(y[:0] if residual is None else residual)
    inputs = matrix(y), array(affine), skip, dropout_of(seed, probability)
    run(_forward, len(y), _COST * y.numel(), *inputs, matrix(out))


def epilogue_backward(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, probability: float, out: Tensor
) -> Tensor:
    tasks, dropout = ceil_div(len(y), _ROWS), dropout_of(seed, probability)
    partial = np.zeros((tasks, *affine.shape), float32)
    inputs = matrix(grad), matrix(y), array(affine), dropout
    run(_backward, tasks, _COST * y.numel(), *inputs, matrix(out), len(y), partial)
    return torch.from_numpy(total(partial))
