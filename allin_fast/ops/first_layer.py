"""The precomputed first layer with its epilogue, for `allin_kernels.gpu.finish`."""

from typing import Any

import torch
from torch import Tensor

from .backends import kernels


class FirstLayer(torch.autograd.Function):
    """As `expand_slices` and then `epilogue`, for the constants [H | A H] and F."""

    @staticmethod
    def forward(
        ctx: Any,
        near: Tensor,
        factors: Tensor,
        weights: Tensor,
        blocks: Tensor,
        affine: Tensor,
        seed: Tensor,
        dropout: float,
    ) -> Tensor:
        run, shape = kernels("triton"), (len(near), affine.shape[1])
        unit, out = run.empty(*shape, factors), run.empty(*shape, near)
        products = near.chunk(2, 1), weights, factors, blocks
        deviations = run.finish(*products, affine, None, seed, dropout, unit, out)
        ctx.save_for_backward(near, factors, unit, deviations, affine, seed)
        ctx.dropout, ctx.parts = dropout, len(blocks)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (near, factors, unit, deviations, *epilogue), run = ctx.saved_tensors, kernels("triton")
        y_grad, start = run.empty(*grad.shape, near), 2 * grad.shape[1] // (2 + ctx.parts)
        given = grad, unit, *epilogue, ctx.dropout, y_grad
        affine_grad = run.epilogue_backward(*given, None, 0, deviations)
        weights_grad = run.gram(near, y_grad[:, :start], 2)
        blocks_grad = run.gram(factors, y_grad[:, start:], ctx.parts)
        return None, None, weights_grad, blocks_grad, affine_grad, None, None
