"""The input layer's products and its epilogue, in one pass each way over blocks of rows."""

import numpy as np
import torch
from torch import Tensor

from ..layout import Epilogue, ceil_div
from .compiling import kernel
from .dense import chunks_for, total
from .dropout import Dropout, dropout_of
from .epilogue import EPILOGUE_COST, backward_rows, forward_rows, rows_from
from .gemm import aligned, part, workspace
from .runtime import Matrix, array, matrix, run
from .skipping import multiply_or_skip, pays
from .slices import ROWS

Input = tuple[Matrix, int, bool]  # a constant, its width, and whether its zeros are worth skipping
_INPUTS = 3  # fewer are padded with empty ones, so that numba compiles only one signature


@kernel
def _forward(
    first: int,
    last: int,
    inputs: tuple[Input, ...],
    weight: np.ndarray,  # flat, with the inputs' rows in turn
    is_begun: bool,
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    out: Matrix,
    rows: int,
    bf16: bool | None,
) -> None:
    scratch, no_residual, width = workspace(bf16), (out[0][:0], 0), affine.shape[1]
    for start in range(first * ROWS, min(last * ROWS, rows), ROWS):
        count, target, done = min(ROWS, rows - start), (y[0], start * y[1], y[1]), 0
        for (data, stride), depth, skips in inputs:
            if depth:
                left, right = (data, start * stride, stride, 1), (weight, done * width, width)
                sizes, is_added = (count, depth, width), is_begun or done > 0
                multiply_or_skip(left, right, target, sizes, is_added, skips, scratch, bf16)
                done += depth
        result = rows_from(out, start)
        forward_rows(start, count, rows_from(y, start), affine, no_residual, dropout, result)


@kernel
def _backward(
    first: int,
    last: int,
    inputs: tuple[Input, ...],
    grad: Matrix,
    y: Matrix,
    affine: np.ndarray,
    dropout: Dropout,
    y_grad: Matrix,  # has no data if the caller does not need it
    weight_grads: np.ndarray,  # [chunks, the inputs' columns, width]
    affine_grads: np.ndarray,  # [chunks, 3, width]
    rows: int,
    bf16: bool | None,
) -> None:
    width, scratch = affine.shape[1], workspace(bf16)
    spare = aligned(ROWS * width), width
    for chunk in range(first, last):
        (top, height), summed = part(rows, len(affine_grads), chunk), weight_grads[chunk].ravel()
        for start in range(top, top + height, ROWS):
            count, sums, done = min(ROWS, top + height - start), np.zeros_like(affine), 0
            z = rows_from(y_grad, start) if len(y_grad[0]) else spare
            incoming, block = rows_from(grad, start), rows_from(y, start)
            backward_rows(start, count, incoming, block, affine, dropout, z, sums)
            affine_grads[chunk] += sums
            for (data, stride), depth, skips in inputs:
                left, target = (data, start * stride, 1, stride), (summed, done * width, width)
                sizes, right = (depth, count, width), (z[0], 0, z[1])
                multiply_or_skip(left, right, target, sizes, True, skips, scratch, bf16)
                done += depth


def _inputs(lefts: list[Tensor], width: int, bf16: bool | None) -> tuple[Input, ...]:
    found = [(matrix(left), left.shape[1], not bf16 and pays(left, width)) for left in lefts]
    return *found, *[((np.empty(0, np.float32), 0), 0, False)] * (_INPUTS - len(found))


def input_layer(
    lefts: list[Tensor],
    weight: Tensor,
    is_begun: bool,
    epilogue: Epilogue,
    probability: float,
    out: Tensor,
    bf16: bool | None = None,
) -> None:
    (y, affine, seed), (rows, width) = epilogue, out.shape
    products = _inputs(lefts, width, bf16), array(weight).ravel(), is_begun
    finish = matrix(y), array(affine), dropout_of(seed, probability), matrix(out)
    flops = 2 * rows * weight.numel() + EPILOGUE_COST * out.numel()
    run(_forward, ceil_div(rows, ROWS), flops, *products, *finish, rows, bf16)


def input_layer_backward(
    grad: Tensor,
    lefts: list[Tensor],
    epilogue: Epilogue,
    probability: float,
    y_grad: Tensor | None,
    bf16: bool | None = None,
) -> tuple[Tensor, Tensor]:
    (y, affine, seed), (rows, width) = epilogue, grad.shape
    depth = sum(left.shape[1] for left in lefts)
    chunks = chunks_for(rows, depth * width)
    sums = [np.zeros((chunks, height, width), np.float32) for height in (depth, len(affine))]
    given = matrix(grad), matrix(y), array(affine), dropout_of(seed, probability)
    results = matrix(y[:0] if y_grad is None else y_grad), *sums, rows, bf16
    flops = (2 * depth + EPILOGUE_COST) * grad.numel()
    run(_backward, chunks, flops, _inputs(lefts, width, bf16), *given, *results)
    return torch.from_numpy(total(sums[0])), torch.from_numpy(total(sums[1]))
