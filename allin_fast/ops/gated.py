"""The shared form: b and a gated sum of Z₀, A Z and the Kₚ Z, where [Z₀ | Z] = H W."""

from functools import cache, partial, reduce
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Mixing, Segments

from ..core.tensors import plus
from .backends import kernels
from .covariance import covariance
from .dispatch import is_plain_eager
from .products import gram, linear
from .sparse import SparseMatrix, product

_FUSED_WEIGHTS = 2**17  # a larger W and its gradient would not stay in each thread's cache


class Applied(NamedTuple):
    adjacency: SparseMatrix
    factors: list[Tensor]
    segments: list[Tensor]
    widths: list[int]  # of Z₀, which may be 0, and of Z
    hops: int
    backend: str


def fused_gated_layer(
    h: Tensor | SparseMatrix,
    weight: Tensor | None,
    gates: Tensor,
    bias: Tensor | None,
    applied: Applied,
) -> Tensor:
    """The form as one op, which needs I, A and the nodes' K, all of them constant.

    Without a weight, h is [Z₀ | Z] already.
    """
    if weight is not None:
        if applied.backend == "cpu" and isinstance(h, Tensor) and weight.numel() <= _FUSED_WEIGHTS:
            weight = weight.float()
        else:
            h, weight = product(h, weight, applied.backend), None
    return _Fused.apply(h, weight, gates.float(), None if bias is None else bias.float(), applied)


def composed_gated_layer(
    h: Any, weight: Tensor | None, gates: Tensor, bias: Tensor | None, applied: Applied
) -> Tensor:
    """The form from general ops. `gates` holds any for I and A, and then one for each hop."""
    adjacency, factors, segments, widths, hops, backend = applied
    z = h if weight is None else product(h, weight, backend)
    first, *of_factors = gates.split([len(gates) - hops * len(factors)] + [hops] * len(factors))
    identity_gate, adjacency_gate = first.tensor_split([int(widths[0] > 0)])
    (identity, z), terms = z.split(widths, 1), []
    for f, each in zip(factors, of_factors, strict=True):
        # With the Fₚ side by side, Σₚ gₚ Fₚ Fₚᵀ = F diag(gains) Fᵀ: one product serves all hops.
        gains = each[:, None].expand(hops, f.shape[1] // hops).flatten()
        if segments:
            terms.append(covariance(f * gains.to(f.dtype), f, z, segments, 1, backend))
        else:
            terms.append(linear(f.to(z.dtype), gram(f, z, 1, backend)[0] * gains[:, None], backend))
    if len(adjacency_gate):
        terms.append(adjacency.times(z, backend) * adjacency_gate.to(z.dtype))
    out = reduce(plus, terms)
    out = out.addcmul(identity, identity_gate.to(z.dtype)) if widths[0] else out
    return out if bias is None else plus(out, bias.to(out.dtype))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        weight: Tensor | None,
        gates: Tensor,
        bias: Tensor | None,
        applied: Applied,
    ) -> Tensor:
        segments = Segments(*applied.segments) if applied.segments else None
        identity, adjacent = applied.widths
        operators = applied.adjacency.rows, applied.factors[0], applied.hops
        ctx.applied, ctx.mixing = applied, Mixing(*operators, identity, adjacent, segments)
        out, *kept = _kernels(applied.backend).forward(h, weight, gates, bias, ctx.mixing)
        ctx.save_for_backward(bias, h, weight, gates, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (bias, *saved), applied = ctx.saved_tensors, ctx.applied
        if torch.is_grad_enabled() or not is_plain_eager(grad):  # for a higher derivative
            inputs = {"h": saved[0], "weight": saved[1], "gates": saved[2], "bias": bias}
            given = {name: each for name, each in inputs.items() if each is not None}
            composed = partial(composed_gated_layer, applied=applied)
            pull = torch.func.vjp(lambda changed: composed(**inputs | changed), given)[1]
            return *map(pull(grad)[0].get, inputs), None
        mixing = ctx.mixing._replace(adjacency=applied.adjacency.columns)
        run, needs = _kernels(applied.backend), ctx.needs_input_grad
        *grads, bias_grad = run.backward(grad, saved, mixing, needs)
        return *grads, None if bias is None else bias_grad, None


@cache
def _kernels(backend: str) -> ModuleType:
    return import_module(f"{kernels(backend).module.__name__}.shared_layer")
