"""Dropout with the epilogue's mask. The backward pass applies the same mask to the gradient."""

from typing import Any

from torch import Tensor

from allin_kernels import plain

from .backends import kernels
from .dispatch import Op, like_first


@Op
def drop(x: Tensor, seed: Tensor, probability: float, backend: str) -> Tensor:
    out = kernels(backend).empty(*x.shape, x)
    kernels(backend).drop(x, seed, probability, out)
    return out


drop.register_fake(like_first)
drop.register_composite(lambda x, seed, probability, _: plain.dropped(x, seed, probability))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, seed, *ctx.settings = inputs
    ctx.save_for_backward(seed)


drop.register_autograd(
    lambda ctx, grad: (drop(grad, *ctx.saved_tensors, *ctx.settings), None, None, None),
    setup_context=_save,
)
