"""Applies each operator to its slice of the columns, and writes straight into one output."""

from itertools import islice
from typing import Any

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..core.tensors import plus
from .backends import kernels
from .covariance import covariance, covariance_into
from .dispatch import Op, like_first
from .propagate import matrix_gradient, propagate


@Op
def mix(
    z: Tensor,
    adjacency: list[Tensor],
    transposed: list[Tensor],
    factors: list[Tensor],
    segments: list[Tensor],
    widths: list[int],
    parts: int,
    backend: str,
) -> Tensor:
    """`widths` counts the columns for I, for A, and for all the hops of each of `factors`."""
    run = kernels(backend)
    out = run.empty(*z.shape, z)
    sources, targets = z.split(widths, 1), out.split(widths, 1)
    targets[0].copy_(sources[0])
    if widths[1]:
        run.propagate(Csr(*adjacency), sources[1], targets[1])
    for f, source, target in zip(factors, sources[2:], targets[2:], strict=True):
        covariance_into(f, f, source, segments, parts, backend, target)
    return out


@mix.register_composite
def _(z: Tensor, *rest: Any) -> Tensor:
    adjacency, transposed, factors, segments, widths, parts, backend = rest
    identity, adjacent, *sources = z.split(widths, 1)
    slices = [identity, propagate(adjacent, adjacency, transposed, False, backend)[0]]
    for f, source in zip(factors, sources, strict=True):
        slices.append(covariance(f, f, source, segments, parts, backend))
    return torch.cat(slices, 1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    z, adjacency, transposed, factors, segments, *ctx.settings = inputs
    ctx.needs_z, ctx.needs_values = z.requires_grad, Csr(*adjacency).values.requires_grad
    ctx.needs_factors = [f.requires_grad for f in factors]
    kept = z if ctx.needs_values or any(ctx.needs_factors) else None
    ctx.save_for_backward(kept, *adjacency, *transposed, *factors, *segments)
    ctx.counts = [len(group) for group in inputs[1:5]]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    saved = iter(ctx.saved_tensors)
    z = next(saved)
    adjacency, transposed, factors, segments = (list(islice(saved, n)) for n in ctx.counts)
    widths, parts, backend = ctx.settings
    grads = grad.split(widths, 1)
    sources = [None] * len(widths) if z is None else z.split(widths, 1)
    factor_grads = [
        plus(*(covariance(*pair, f, segments, parts, backend) for pair in ((g, v), (v, g))))
        if needed
        else None
        for needed, f, g, v in zip(ctx.needs_factors, factors, grads[2:], sources[2:], strict=True)
    ]
    return (
        mix(grad, transposed, adjacency, factors, segments, *ctx.settings) if ctx.needs_z else None,
        matrix_gradient(adjacency, sources[1] if ctx.needs_values else None, grads[1]),
        [None] * len(transposed),
        factor_grads,
        [None] * len(segments),
        None,
        None,
        None,
    )


mix.register_fake(like_first)
mix.register_autograd(_backward, setup_context=_save)
