"""Several `expand`s, written straight into the slices of one output."""

from typing import Any

import torch
from torch import Tensor

from .backends import kernels
from .dispatch import Op
from .products import expand, gram


@Op
def expand_slices(
    lefts: list[Tensor], blocks: list[Tensor], widths: list[int], backend: str
) -> Tensor:
    """`lefts` are constants: only `blocks` get gradients."""
    out = kernels(backend).empty(len(lefts[0]), sum(widths), lefts[0])
    for left, block, target in zip(lefts, blocks, out.split(widths, 1), strict=True):
        kernels(backend).expand(left, block, target)
    return out


@expand_slices.register_fake
def _(lefts: list[Tensor], blocks: list[Tensor], widths: list[int], backend: str) -> Tensor:
    return lefts[0].new_empty(lefts[0].shape[0], sum(widths))


@expand_slices.register_composite
def _(lefts: list[Tensor], blocks: list[Tensor], widths: list[int], backend: str) -> Tensor:
    slices = zip(lefts, blocks, widths, strict=True)
    return torch.cat([expand(*each, backend) for each in slices], 1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    lefts, blocks, ctx.widths, ctx.backend = inputs
    ctx.save_for_backward(*lefts)
    ctx.parts = [block.shape[0] for block in blocks]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    slices = zip(ctx.saved_tensors, grad.split(ctx.widths, 1), ctx.parts, strict=True)
    return [None] * len(ctx.parts), [gram(*each, ctx.backend) for each in slices], None, None


expand_slices.register_autograd(_backward, setup_context=_save)
