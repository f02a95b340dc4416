"""The precomputed first layer with its epilogue, as one step of autograd."""

from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import Epilogue

from .backends import kernels


class CpuFirstLayer(torch.autograd.Function):
    """Computes `expand_slices` into epilogue.y, and then `epilogue`, in one CPU kernel."""

    @staticmethod
    def forward(
        ctx: Any,
        lefts: list[Tensor],
        widths: list[int],
        epilogue: Epilogue,
        dropout: float,
        backend: str,
        affine: Tensor,
        *blocks: Tensor,
    ) -> Tensor:
        run, (y, _, seed) = kernels(backend), epilogue
        out = run.empty(*y.shape, y)
        run.first_layer(lefts, blocks, widths, epilogue, dropout, out)
        ctx.save_for_backward(y, affine, seed, *lefts)
        ctx.settings = [each.shape for each in blocks], widths, dropout, backend
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        y, affine, seed, *lefts = ctx.saved_tensors
        shapes, widths, dropout, backend = ctx.settings
        given = grad, lefts, shapes, widths, Epilogue(y, affine, seed), dropout
        return None, None, None, None, None, *kernels(backend).first_layer_backward(*given)


class FirstLayer(torch.autograd.Function):
    """The GPU's version, by `allin_kernels.gpu.finish`. `near` is [H | A H], and is constant."""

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
