"""A linear head with its cross-entropy, in one pass each way. Rows without a target are skipped."""

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from ..layout import ceil_div
from .compiling import inline, kernel
from .dense import add_rows, chunks_for, total
from .gemm import aligned, multiply, part, workspace
from .runtime import Matrix, array, matrix, run
from .slices import ROWS, copy_rows

_EXP_COST = 200  # an exponential takes about as long as this many operations of a dense product


@inline
def _gathered(
    start: int, stop: int, targets: np.ndarray, source: Matrix, width: int, out: np.ndarray
) -> int:
    """Copies the rows that have a target to `out`, and returns their number."""
    count = 0
    for row in range(start, stop):
        if targets[row] >= 0:
            copy_rows((source[0], row * source[1], 0), (out, count * width, 0), 1, width)
            count += 1
    return count


@kernel
def _softmax_error(
    logits: np.ndarray, bias: np.ndarray, target: int, share: float, out: np.ndarray
) -> float:
    """Returns `share` times one row's loss, and fills `out` with its gradient for the logits."""
    top, mass = float32(-np.inf), float32(0)
    for j in range(len(bias)):
        logits[j] += bias[j]
        top = max(top, logits[j])
    for j in range(len(bias)):
        out[j] = np.exp(logits[j] - top)
        mass += out[j]
    for j in range(len(bias)):
        out[j] *= share / mass
    out[target] -= share
    return share * (np.log(mass) + (top - logits[target]))


@kernel
def _forward(
    first: int,
    last: int,
    h: Matrix,
    weight: np.ndarray,  # [width, classes]
    bias: np.ndarray,
    targets: np.ndarray,
    errors: Matrix,
    share: float,
    losses: np.ndarray,  # of each block, in float64
    bf16: bool | None,
) -> None:
    (width, classes), scratch = weight.shape, workspace(bf16)
    picked, logits = aligned(ROWS * width), aligned(ROWS * classes)
    for block in range(first, last):
        start, stop = block * ROWS, min((block + 1) * ROWS, len(targets))
        sizes, at = (_gathered(start, stop, targets, h, width, picked), width, classes), 0
        left, right = (picked, 0, width, 1), (weight.reshape(-1), 0, classes)
        multiply(left, right, (logits, 0, classes), sizes, False, scratch, bf16)
        for row in range(start, stop):
            if targets[row] >= 0:
                out = errors[0][row * errors[1] :]
                losses[block] += _softmax_error(logits[at:], bias, targets[row], share, out)
                at += classes


@kernel
def _backward(
    first: int,
    last: int,
    h: Matrix,
    weight: np.ndarray,  # [classes, width], times the loss's gradient
    targets: np.ndarray,
    errors: Matrix,
    out: Matrix,
    weight_grads: np.ndarray,  # [chunks, classes, width]
    bias_grads: np.ndarray,  # [chunks, classes], in float64
    bf16: bool | None,
) -> None:
    (classes, width), scratch, zero = weight.shape, workspace(bf16), np.zeros_like(weight[0])
    picked, wrong = aligned(ROWS * width), aligned(ROWS * classes)
    for chunk in range(first, last):
        top, height = part(len(targets), len(weight_grads), chunk)
        summed, block = (weight_grads[chunk].reshape(-1), 0, width), (picked, 0, width)
        for start in range(top, top + height, ROWS):
            stop, at = min(start + ROWS, top + height), 0
            count = _gathered(start, stop, targets, h, width, picked)
            _gathered(start, stop, targets, errors, classes, wrong)
            add_rows(wrong, classes, 0, count, bias_grads[chunk])
            multiply(
                (wrong, 0, 1, classes), block, summed, (classes, count, width), True, scratch, bf16
            )
            right, sizes = (weight.reshape(-1), 0, width), (count, classes, width)
            multiply((wrong, 0, classes, 1), right, block, sizes, False, scratch, bf16)
            for row in range(start, stop):
                source = (picked, at, 0) if targets[row] >= 0 else (zero, 0, 0)
                copy_rows(source, (out[0], row * out[1], out[1]), 1, width)
                at += width * (targets[row] >= 0)


def cross_entropy(
    h: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    share: float,
    out: Tensor,
    bf16: bool | None = None,
) -> Tensor:
    losses = np.zeros(ceil_div(len(h), ROWS))
    given = matrix(h), array(weight.T.contiguous()), array(bias), array(targets), matrix(out)
    flops = len(h) * (2 * weight.numel() + _EXP_COST * len(bias))
    run(_forward, len(losses), flops, *given, float32(share), losses, bf16)
    return torch.from_numpy(np.asarray(losses.sum(), float32))


def cross_entropy_backward(
    grad: Tensor,
    h: Tensor,
    weight: Tensor,
    targets: Tensor,
    errors: Tensor,
    out: Tensor,
    bf16: bool | None = None,
) -> tuple[Tensor, Tensor]:
    chunks = chunks_for(len(h), weight.numel())
    sums = np.zeros((chunks, *weight.shape), float32), np.zeros((chunks, len(weight)))
    given = matrix(h), array(weight * grad), array(targets), matrix(errors), matrix(out)
    run(_backward, chunks, 4 * len(h) * weight.numel(), *given, *sums, bf16)
    return torch.from_numpy(total(sums[0])) * grad, torch.from_numpy(sums[1].sum(0)).float() * grad
