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
    if is_usual and is_constant and backend == "cpu" and is_plain_eager(z):
        ptr = cached_graphs(z, segments, backend) if segments else None
        if ptr is not None or not segments:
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
        ptr: Tensor | None,
        composed: Callable[[Tensor, Tensor], Tensor],
    ) -> Tensor:
        from allin_kernels.cpu import dense, gated

        if ptr is None:
            of_z = dense.gram(f, z[:, z.shape[1] // 2 :], 1)
            ctx.kernel = partial(gated.on_one_graph, f=f, of_z=of_z)
        else:
            ctx.kernel = partial(gated.on_each_graph, f=f, ptr=ptr)
        ctx.save_for_backward(z, gates)
        ctx.transposed, ctx.composed = adjacency.columns, composed
        return ctx.kernel(z, gates, adjacency.rows)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, gates = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_plain_eager(grad):  # for a higher derivative
            return *torch.func.vjp(ctx.composed, z, gates)[1](grad), None, None, None, None
        return *ctx.kernel(z, gates, ctx.transposed, grad=grad), None, None, None, None
