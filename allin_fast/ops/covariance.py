"""Q Kᵀ V within each graph. Q = K = F applies a covariance, and each gradient has this form too."""

from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import Segments
from allin_kernels.padding import per_graph, product

from .backends import kernels
from .dispatch import Op
from .products import expand, gram


def covariance_into(
    q: Tensor, k: Tensor, v: Tensor, segments: list[Tensor], parts: int, backend: str, out: Tensor
) -> None:
    """Writes the product to `out`. An empty `segments` means that all rows are one graph."""
    run = kernels(backend)
    if segments:
        run.segment_product(q, k, v, parts, Segments(*segments), out)
    else:
        run.covariance(q, k, v, parts, out)


@Op
def covariance(
    q: Tensor, k: Tensor, v: Tensor, segments: list[Tensor], parts: int, backend: str
) -> Tensor:
    out = kernels(backend).empty(*v.shape, v)
    covariance_into(q, k, v, segments, parts, backend, out)
    return out


@covariance.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, segments: list[Tensor], parts: int, backend: str) -> Tensor:
    return v.new_empty(v.shape)


@covariance.register_composite
def _(q: Tensor, k: Tensor, v: Tensor, segments: list[Tensor], parts: int, backend: str) -> Tensor:
    if not segments:
        return expand(q, gram(k, v, parts, backend), v.shape[1], backend)
    operands = zip(*(m.to(v.dtype).tensor_split(parts, 1) for m in (q, k, v)), strict=True)
    return torch.cat([per_graph(product, segments[0], *each) for each in operands], 1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    q, k, v, segments, ctx.parts, ctx.backend = inputs
    ctx.save_for_backward(q, k, v, *segments)
    ctx.needs = q.requires_grad, k.requires_grad, v.requires_grad


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    q, k, v, *segments = ctx.saved_tensors
    gradients = [
        covariance(*operands, segments, ctx.parts, ctx.backend) if needed else None
        for needed, operands in zip(
            ctx.needs, [(grad, v, k), (v, grad, q), (k, q, grad)], strict=True
        )
    ]
    return *gradients, [None] * len(segments), None, None


covariance.register_autograd(_backward, setup_context=_save)
