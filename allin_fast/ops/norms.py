"""The trace and the squared Frobenius norm of each graph's K = F Fᵀ, in a batch."""

from typing import Any

import torch
from torch import Tensor

from .covariance import covariance
from .dispatch import Op
from .gains import row_products, with_gains
from .propagate import propagate


def graph_norms(
    f: Tensor,
    members: list[Tensor],
    transposed: list[Tensor],
    segments: list[Tensor],
    parts: int,
    backend: str,
) -> Tensor:
    """Returns [graphs, 2 · parts]. ‖F Fᵀ‖² = <F, F Fᵀ F> avoids a Gram matrix for each graph."""
    cubed = covariance(f, f, f, segments, parts, backend)
    sums = [row_products(f, each, parts, backend) for each in (f, cubed)]
    return propagate(torch.cat(sums, 1), members, transposed, False, backend)[0]


norms = Op(graph_norms)
norms.register_composite(graph_norms)


@norms.register_fake
def _(f: Tensor, members: list[Tensor], *rest: Any) -> Tensor:
    return f.new_empty(members[0].shape[0] - 1, 2 * rest[2])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    f, members, transposed, segments, ctx.parts, ctx.backend = inputs
    ctx.save_for_backward(f, *members, *transposed, *segments)
    ctx.count = len(members)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    """The gradients, 2 F and 4 F Fᵀ F, take one product here, and would take three in autograd."""
    (f, *rest), count, parts = ctx.saved_tensors, ctx.count, ctx.parts
    members, transposed, segments = rest[:count], rest[count : 2 * count], rest[2 * count :]
    gains = propagate(grad, transposed, members, False, ctx.backend)[0]
    scaled = with_gains(f, 4 * gains[:, parts:], ctx.backend)
    f_grad = covariance(scaled, f, f, segments, parts, ctx.backend).unflatten(1, (parts, -1))
    f_grad.addcmul_(f.view_as(f_grad), 2 * gains[:, :parts, None])
    return f_grad.flatten(1), [None] * count, [None] * count, [None] * len(segments), None, None


norms.register_autograd(_backward, setup_context=_save)
