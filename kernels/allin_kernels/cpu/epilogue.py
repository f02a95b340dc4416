"""Bias, layer norm, ReLU, dropout and residual on the CPU, in one pass each way."""

import numpy as np
import torch
from numpy import float32, uint32
from torch import Tensor

from ..dropout import MULTIPLIER_1, MULTIPLIER_2, NORM_EPSILON, STRIDE, threshold_and_gain
from ..layout import ceil_div
from .runtime import Matrix, array, inline, kernel, matrix, run

_ROWS = 256
_COST = 100  # an element takes about as long as this many operations of a dense product
_ZERO = float32(0)


@inline
def _mix(bits: uint32) -> uint32:
    # numba widens every integer result to 64 bits; the casts keep the vector lanes at 32.
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(MULTIPLIER_1))
    bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(MULTIPLIER_2))
    return uint32(bits ^ (bits >> uint32(15)))


@kernel
def _fill_gains(gains: np.ndarray, row: int, seed: int, threshold: int, gain: float) -> None:
    counter = _mix(uint32(_mix(uint32(row + (seed >> 32))) ^ uint32(seed)))
    for j in range(len(gains)):
        bits = _mix(uint32(counter + uint32(uint32(j) * uint32(STRIDE))))
        gains[j] = float32(gain) if uint32(bits >> uint32(8)) >= uint32(threshold) else _ZERO


@kernel
def _centre(y: np.ndarray, bias: np.ndarray, centred: np.ndarray) -> float32:
    """Fills `centred`, and returns the inverse of its deviation."""
    width, total, squares = len(centred), _ZERO, _ZERO
    for j in range(width):
        centred[j] = y[j] + bias[j]
        total += centred[j]
    mean = total / float32(width)
    for j in range(width):
        centred[j] -= mean
        squares += centred[j] * centred[j]
    return float32(1) / np.sqrt(squares / float32(width) + float32(NORM_EPSILON))


@kernel
def _forward(
    first: int,
    last: int,
    y: Matrix,
    affine: np.ndarray,
    residual: Matrix,  # without data for none
    dropout: tuple[int, int, float],
    out: Matrix,
) -> None:
    bias, scale, shift, width = affine[0], affine[1], affine[2], affine.shape[1]
    centred, gains, nothing = (
        np.empty(width, float32),
        np.ones(width, float32),
        np.zeros(width, float32),
    )
    for i in range(first, last):
        inverse_deviation = _centre(y[0][i * y[1] :], bias, centred)
        if dropout[1]:
            _fill_gains(gains, i, *dropout)
        skip = residual[0][i * residual[1] :] if len(residual[0]) else nothing
        target = out[0][i * out[1] :]
        for j in range(width):
            value = centred[j] * inverse_deviation * scale[j] + shift[j]
            target[j] = (_ZERO if value <= 0 else value) * gains[j] + skip[j]  # NaN passes


@kernel
def _backward(
    first: int,
    last: int,
    grad: Matrix,
    y: Matrix,
    affine: np.ndarray,
    dropout: tuple[int, int, float],
    out: Matrix,
    rows: int,
    partial: np.ndarray,  # [tasks, 3, width]
) -> None:
    bias, scale, shift, width = affine[0], affine[1], affine[2], affine.shape[1]
    unit, active, gains = (
        np.empty(width, float32),
        np.empty(width, float32),
        np.ones(width, float32),
    )
    for task in range(first, last):
        bias_grad, scale_grad, shift_grad = partial[task, 0], partial[task, 1], partial[task, 2]
        for i in range(task * _ROWS, min((task + 1) * _ROWS, rows)):
            inverse_deviation = _centre(y[0][i * y[1] :], bias, unit)
            if dropout[1]:
                _fill_gains(gains, i, *dropout)
            incoming, target = grad[0][i * grad[1] :], out[0][i * out[1] :]
            mean = along = _ZERO
            for j in range(width):
                unit[j] *= inverse_deviation
            for j in range(width):
                kept = incoming[j] * gains[j]
                active[j] = _ZERO if unit[j] * scale[j] + shift[j] <= 0 else kept
            for j in range(width):
                mean += active[j] * scale[j]
                along += active[j] * scale[j] * unit[j]
            mean, along = mean / float32(width), along / float32(width)
            for j in range(width):
                target[j] = (active[j] * scale[j] - mean - unit[j] * along) * inverse_deviation
            for j in range(width):
                bias_grad[j] += target[j]
                scale_grad[j] += active[j] * unit[j]
                shift_grad[j] += active[j]


def epilogue(
    y: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> None:
    skip = matrix(y[:0] if residual is None else residual)
    dropout = int(seed), *threshold_and_gain(probability)
    run(_forward, len(y), _COST * y.numel(), matrix(y), array(affine), skip, dropout, matrix(out))


def epilogue_backward(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, probability: float, out: Tensor
) -> Tensor:
    tasks, dropout = ceil_div(len(y), _ROWS), (int(seed), *threshold_and_gain(probability))
    partial = np.zeros((tasks, *affine.shape), float32)
    inputs = matrix(grad), matrix(y), array(affine), dropout
    run(_backward, tasks, _COST * y.numel(), *inputs, matrix(out), len(y), partial)
    return torch.from_numpy(partial.sum(0, dtype=np.float64).astype(float32))
