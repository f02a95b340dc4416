"""gram (Fᵀ H) and expand (F G), which are each other's gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from allin_kernels.layout import ceil_div

from .backends import kernels
from .dispatch import Op, constant_result, is_plain_eager


@Op
def gram(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    """leftₚᵀ @ rightₚ, as [parts, a, b] in at least float32."""
    return kernels(backend).gram(left, right, parts)


@Op
def expand(left: Tensor, blocks: Tensor, width: int, backend: str) -> Tensor:
    """leftₚ @ blocks[p], side by side in `width` columns."""
    out = kernels(backend).empty(len(left), width, left)
    kernels(backend).expand(left, blocks, out)
    return out


@gram.register_fake
def _(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    shape = parts, ceil_div(left.shape[1], parts), ceil_div(right.shape[1], parts)
    return left.new_empty(shape, dtype=torch.promote_types(left.dtype, torch.float32))


@expand.register_fake
def _(left: Tensor, blocks: Tensor, width: int, backend: str) -> Tensor:
    return left.new_empty(left.shape[0], width)


@gram.register_composite
def _(left: Tensor, right: Tensor, parts: int, backend: str) -> Tensor:
    dtype = torch.promote_types(left.dtype, torch.float32)
    pairs = zip(*(m.to(dtype).tensor_split(parts, 1) for m in (left, right)), strict=True)
    blocks = [a.T @ b for a, b in pairs]
    rows, columns = blocks[0].shape
    return torch.stack([pad(b, (0, columns - b.shape[1], 0, rows - len(b))) for b in blocks])


@expand.register_composite
def _(left: Tensor, blocks: Tensor, width: int, backend: str) -> Tensor:
    size, extra = divmod(width, len(blocks))
    pairs = enumerate(zip(left.tensor_split(len(blocks), 1), blocks.to(left.dtype), strict=True))
    return torch.cat([a @ b[: a.shape[1], : size + (p < extra)] for p, (a, b) in pairs], 1)


def save_operands(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.backend, ctx.needs = inputs[-1], (inputs[0].requires_grad, inputs[1].requires_grad)
    ctx.is_symmetric = inputs[0] is inputs[1]


def _gram_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, right), needs = ctx.saved_tensors, ctx.needs
    if ctx.is_symmetric:  # one product serves for both operands
        return expand(left, grad + grad.mT, left.shape[1], ctx.backend), None, None, None
    return (
        expand(right, grad.mT, left.shape[1], ctx.backend) if needs[0] else None,
        expand(left, grad, right.shape[1], ctx.backend) if needs[1] else None,
        None,
        None,
    )


def _expand_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, blocks), needs = ctx.saved_tensors, ctx.needs
    return (
        expand(grad, blocks.mT, left.shape[1], ctx.backend) if needs[0] else None,
        gram(left, grad, blocks.shape[0], ctx.backend) if needs[1] else None,
        None,
        None,
    )


gram.register_autograd(_gram_backward, setup_context=save_operands)
expand.register_autograd(_expand_backward, setup_context=save_operands)


@constant_result
def _beats_cublas(device: torch.device, dtype: torch.dtype) -> bool:
    return kernels("triton").beats_cublas(device, dtype)


def _takes_products(h: Tensor) -> bool:
    """Where `expand` is tuned, cuBLAS is among its candidates."""
    return _beats_cublas(h.device, h.dtype) or (is_plain_eager(h) and kernels("triton").is_tuned(h))


def linear(h: Tensor, weight: Tensor, backend: str, bias: Tensor | None = None) -> Tensor:
    """h @ weight, in h's dtype, plus `bias`."""
    weight = weight.to(h.dtype)
    if backend.startswith("cpu") or (backend == "triton" and _takes_products(h)):
        out = expand(h, weight[None], weight.shape[1], backend)
        return out if bias is None else out + bias
    with torch.autocast(h.device.type, enabled=False):
        if bias is not None and bias.dtype == h.dtype:
            return torch.addmm(bias, h, weight)
        return h @ weight if bias is None else h @ weight + bias
