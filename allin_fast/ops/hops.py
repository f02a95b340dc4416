"""The centred hops of a batch's small graphs as one step of autograd, on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .dispatch import is_plain_eager
from .sparse import SparseMatrix


class CentredHops(torch.autograd.Function):
    """`composed` computes the same linear map of r from general ops, for higher derivatives."""

    @staticmethod
    def forward(
        ctx: Any,
        r: Tensor,
        adjacency: SparseMatrix,
        ptr: Tensor,
        hops: int,
        composed: Callable[[Tensor], tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        from allin_kernels.cpu.hops import centred_hops

        ctx.settings, ctx.composed, ctx.shape = (adjacency.columns, ptr, hops), composed, r.shape
        return centred_hops(r, adjacency.rows, ptr, hops)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, means_grad: Tensor) -> tuple[Tensor | None, ...]:
        from allin_kernels.cpu.hops import adjoint

        if torch.is_grad_enabled() or not is_plain_eager(grad):  # for a higher derivative
            (r_grad,) = torch.func.vjp(ctx.composed, torch.zeros(ctx.shape, dtype=grad.dtype))[1](
                (grad, means_grad)
            )
        else:
            r_grad = adjoint(grad, means_grad, *ctx.settings)
        return r_grad, None, None, None, None
