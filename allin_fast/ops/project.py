"""X C, with the column sums that centring needs."""

from typing import Any

from torch import Tensor

from allin_kernels.layout import widest_float

from .backends import kernels
from .dispatch import Op
from .products import expand, gram, save_operands


@Op
def project(x: Tensor, basis: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    out = kernels(backend).empty(len(x), basis.shape[1], x)
    return out, kernels(backend).project(x, basis, out)


@project.register_fake
def _(x: Tensor, basis: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    width = basis.shape[1]
    return x.new_empty(x.shape[0], width), x.new_empty(width, dtype=widest_float(x.device))


@project.register_composite
def _(x: Tensor, basis: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    return (out := x @ basis), out.sum(0, dtype=widest_float(x.device))


def _backward(ctx: Any, grad: Tensor, sums_grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, basis), needs = ctx.saved_tensors, ctx.needs
    grad = grad + sums_grad.to(grad.dtype)
    return (
        expand(grad, basis.T[None], x.shape[1], ctx.backend) if needs[0] else None,
        gram(x, grad, 1, ctx.backend)[0] if needs[1] else None,
        None,
    )


project.register_autograd(_backward, setup_context=save_operands)
