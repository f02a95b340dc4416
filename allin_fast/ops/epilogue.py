"""Bias, layer norm, ReLU, dropout and residual. Only y is kept for the backward pass."""

from typing import Any

from torch import Tensor

from allin_kernels import plain

from .backends import kernels
from .dispatch import Op, like_first


@Op
def epilogue(
    y: Tensor, affine: Tensor, residual: Tensor | None, seed: Tensor, dropout: float, backend: str
) -> Tensor:
    out = kernels(backend).empty(*y.shape, y)
    kernels(backend).epilogue(y, affine, residual, seed, dropout, out)
    return out


@Op
def epilogue_backward(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, dropout: float, backend: str
) -> tuple[Tensor, Tensor]:
    out = kernels(backend).empty(*y.shape, y)
    return out, kernels(backend).epilogue_backward(grad, y, affine, seed, dropout, out)


@epilogue_backward.register_fake
def _(grad: Tensor, y: Tensor, affine: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return y.new_empty(y.shape), affine.new_empty(affine.shape)


epilogue.register_fake(like_first)
epilogue.register_composite(lambda y, *rest: plain.finished(y, *rest[:-1]).to(y.dtype))
epilogue_backward.register_composite(lambda *given: plain.epilogue_gradients(*given[:-1]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    y, affine, residual, seed, *ctx.settings = inputs
    ctx.save_for_backward(y, affine, seed)
    ctx.has_residual = residual is not None


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    y, affine, seed = ctx.saved_tensors
    y_grad, affine_grad = epilogue_backward(grad, y, affine, seed, *ctx.settings)
    return y_grad, affine_grad, grad if ctx.has_residual else None, None, None, None


epilogue.register_autograd(_backward, setup_context=_save)
