"""A linear head and its cross-entropy, as one step of autograd."""

from typing import Any

import torch
from torch import Tensor

from .backends import kernels


class CrossEntropyHead(torch.autograd.Function):
    """The loss of h Wᵀ + b, summed over rows whose target is not negative, divided by `count`."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, count: int, backend: str
    ) -> Tensor:
        errors, ctx.backend = kernels(backend).empty(len(h), len(bias), bias), backend
        loss = kernels(backend).cross_entropy(h, weight, bias, targets, 1 / count, errors)
        ctx.save_for_backward(h, weight, targets, errors)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (h, *rest), run = ctx.saved_tensors, kernels(ctx.backend)
        out = run.empty(*h.shape, h)
        return out, *run.cross_entropy_backward(grad, h, *rest, out), None, None, None
