"""Scaling each part of each row by a gain, and the row products that are the gains' gradient."""

from typing import Any

import torch
from torch import Tensor

from .backends import is_sound, kernels
from .dispatch import Op, like_first
from .products import save_operands


@Op
def with_gains(f: Tensor, gains: Tensor, backend: str) -> Tensor:
    """f is [n, parts · rank], and `gains` [n, parts]."""
    out, parts = kernels(backend).empty(*f.shape, f), (gains.shape[1], -1)
    torch.mul(f.unflatten(1, parts), gains[..., None], out=out.unflatten(1, parts))
    return out


@with_gains.register_composite
def _(f: Tensor, gains: Tensor, backend: str) -> Tensor:
    return (f.unflatten(1, (gains.shape[1], -1)) * gains[..., None]).flatten(1)


@Op
def row_products(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    """The inner products of each row's parts, [n, parts], with no temporary of the full width."""
    if backend.startswith("cpu") and is_sound("cpu", "row_products"):
        from allin_kernels.cpu import row_products as on_cpu

        return on_cpu.row_products(left, right, parts)
    with torch.autocast(left.device.type, enabled=False):
        return _row_products(left, right, parts, backend).contiguous()


@row_products.register_fake
def _(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    return left.new_empty(left.shape[0], parts)


def _row_products(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    return torch.einsum("npr,npr->np", *(m.unflatten(1, (parts, -1)) for m in (left, right)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    f, gains, ctx.backend = inputs
    ctx.save_for_backward(f if gains.requires_grad else None, gains)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    f, gains = ctx.saved_tensors
    gains_grad = None if f is None else row_products(grad, f, gains.shape[1], ctx.backend)
    return with_gains(grad, gains, ctx.backend), gains_grad, None


def _products_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *(with_gains(m, grad, ctx.backend) for m in ctx.saved_tensors[::-1]), None, None


with_gains.register_fake(like_first)
with_gains.register_autograd(_backward, setup_context=_save)
row_products.register_autograd(_products_backward, setup_context=save_operands)
row_products.register_composite(_row_products)
