"""Joining matrices side by side, or summing such slices, in buffers that the backend can reuse."""

from typing import Any

import torch
from torch import Tensor

from .backends import kernels
from .dispatch import Op


@Op
def join(matrices: list[Tensor], backend: str) -> Tensor:
    width = sum(matrix.shape[1] for matrix in matrices)
    return torch.cat(matrices, 1, out=kernels(backend).empty(len(matrices[0]), width, matrices[0]))


@join.register_fake
def _(matrices: list[Tensor], backend: str) -> Tensor:
    return matrices[0].new_empty(matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices))


join.register_composite(lambda matrices, _: torch.cat(matrices, 1))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.widths = [matrix.shape[1] for matrix in inputs[0]]


join.register_autograd(
    lambda ctx, grad: (list(grad.split(ctx.widths, 1)), None), setup_context=_save
)


@Op
def sum_slices(matrix: Tensor, count: int, backend: str) -> Tensor:
    out = kernels(backend).empty(len(matrix), matrix.shape[1] // count, matrix)
    return torch.sum(matrix.unflatten(1, (count, -1)), 1, out=out)


@sum_slices.register_fake
def _(matrix: Tensor, count: int, backend: str) -> Tensor:
    return matrix.new_empty(matrix.shape[0], matrix.shape[1] // count)


sum_slices.register_composite(lambda matrix, count, _: matrix.unflatten(1, (count, -1)).sum(1))


def _save_count(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ctx.count, ctx.backend = inputs


sum_slices.register_autograd(
    lambda ctx, grad: (join([grad] * ctx.count, ctx.backend), None, None), setup_context=_save_count
)
