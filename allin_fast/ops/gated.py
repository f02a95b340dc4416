"""A gated sum of Z₀, A Z and the Kₚ Z, where z is [Z₀ | Z]."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ..core.tensors import plus
from .covariance import covariance
from .dispatch import is_plain_eager
from .products import gram, linear
from .sparse import SparseMatrix
from .whiten import cached_graphs


def gated_sum(
    z: Tensor,
    gates: Tensor,
    adjacency: SparseMatrix,
    factors: list[Tensor],
    segments: list[Tensor],
    widths: list[int],
    hops: int,
    backend: str,
) -> Tensor:
    """`widths` are of Z₀, which may be 0, and of Z. Any gates for I and A precede the hops'."""
    settings = adjacency, factors, segments, widths, hops, backend
    is_usual = widths[0] and len(factors) == 1 and len(gates) == 2 + hops
    is_constant = not any(each.requires_grad for each in (adjacency.rows.values, *factors))
    if is_usual and is_constant and (ptr := cached_graphs(z, segments, backend)) is not None:
        composed = partial(_composed, settings=settings)
        return _InCache.apply(z, gates.float(), adjacency, factors[0], ptr, composed)
    return _composed(z, gates, settings)


def _composed(z: Tensor, gates: Tensor, settings: tuple[Any, ...]) -> Tensor:
    adjacency, factors, segments, widths, hops, backend = settings
    first, *of_factors = gates.split([len(gates) - hops * len(factors)] + [hops] * len(factors))
    of_own, local = first.tensor_split([int(widths[0] > 0)])
    (own, z), terms = z.split(widths, 1), []
    for f, each in zip(factors, of_factors, strict=True):
        # Side by side, the hops' factors are those of their sum: one product serves them all.
        gains = each[:, None].expand(hops, f.shape[1] // hops).flatten()
        if segments:
            terms.append(covariance(f * gains.to(f.dtype), f, z, segments, 1, backend))
        else:
            terms.append(linear(f.to(z.dtype), gram(f, z, 1, backend)[0] * gains[:, None], backend))
    if len(local):
        terms.append(adjacency.times(z, backend) * local.to(z.dtype))
    out = reduce(plus, terms)
    return out.addcmul(own, of_own.to(z.dtype)) if widths[0] else out


class _InCache(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        gates: Tensor,
        adjacency: SparseMatrix,
        f: Tensor,
        ptr: Tensor,
        composed: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        from allin_kernels.cpu.gated import gated

        ctx.save_for_backward(z, gates)
        ctx.constants, ctx.composed = (adjacency.columns, f, ptr), composed
        return gated(z, gates, adjacency.rows, f, ptr)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from allin_kernels.cpu.gated import gated

        z, gates = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_plain_eager(grad):  # for a higher derivative
            return *torch.func.vjp(ctx.composed, z, gates)[1](grad), None, None, None, None
        transposed, f, ptr = ctx.constants
        return *gated(z, gates, transposed, f, ptr, grad), None, None, None, None
