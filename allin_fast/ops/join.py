"""Joining matrices side by side, in buffers that the backend can reuse."""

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
