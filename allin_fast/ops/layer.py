"""A whole residual layer as one step of autograd, for plain eager calls with constant operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr, Epilogue, Mixing

from .backends import kernels

_REPLAYED_FLOATS, _REPLAYED_EPILOGUES = 2**24, 2


class Stack(NamedTuple):
    """What all the layers of a model share."""

    mixing: Mixing
    transposed: Csr
    dropout: float
    backend: str


def residual_layers(
    h: Tensor, first: Epilogue | None, layers: list[tuple[Tensor, Tensor, Tensor]], stack: Stack
) -> Tensor:
    """h, the output of `first`, through each layer's weight, affine and seed. h is used up.

    Our CPU kernels do not keep a large input where replaying an epilogue or two gives it again,
    which costs far less than a product and saves a matrix for each such layer. They also
    recompute the last layer's K Z, whose y is never replayed, and is alive at the peak.
    """
    run = kernels(stack.backend)
    earlier = [] if first is None else [first]
    is_large = bool(earlier) and stack.backend.startswith("cpu") and h.numel() >= _REPLAYED_FLOATS
    for number, (weight, affine, seed) in enumerate(layers, 1):
        is_last = number == len(layers)
        width = stack.mixing.own + stack.mixing.local if is_large and is_last else h.shape[1]
        own = Epilogue(run.empty(len(h), width, stack.mixing.factors), affine, seed)
        if torch.is_grad_enabled():
            replayed = earlier if is_large and number <= _REPLAYED_EPILOGUES else []
            h = _Layer.apply(h, weight, affine, own, replayed, stack, is_last)
            earlier = [*earlier, own]
        else:
            run.layer(h, weight, stack.mixing, affine, seed, stack.dropout, own.y, h)
        del own
    return h


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        weight: Tensor,
        affine: Tensor,
        own: Epilogue,
        replayed: list[Epilogue],
        stack: Stack,
        is_last: bool,
    ) -> Tensor:
        run = kernels(stack.backend)
        out = h if replayed else run.empty(*h.shape, h)
        extra = run.layer(h, weight, stack.mixing, affine, own.seed, stack.dropout, own.y, out)
        ctx.extra = [extra] if own.y.nbytes < h.nbytes else []  # what such a y lacks
        if replayed:
            ctx.mark_dirty(h)
        kept = [tensor.detach() for epilogue in (own, *replayed) for tensor in epilogue]
        ctx.save_for_backward(None if replayed else h, weight, *kept)
        ctx.stack, ctx.is_last = stack, is_last
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, weight, y, affine, seed, *replayed = ctx.saved_tensors
        mixing, transposed, dropout, backend = ctx.stack
        run = kernels(backend)
        # Any gradient but the last layer's is the next layer's own buffer.
        out = run.empty(*grad.shape, weight) if ctx.is_last else grad
        if replayed:
            h = [Epilogue(*replayed[at : at + 3]) for at in range(0, len(replayed), 3)]
        mixing = mixing._replace(adjacency=transposed)
        weight_grad, affine_grad = run.layer_backward(
            grad, y, h, weight, mixing, affine, seed, dropout, out, *ctx.extra
        )
        return out, weight_grad, affine_grad, None, None, None, None
