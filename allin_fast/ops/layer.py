"""A whole residual layer as one step of autograd, for plain eager calls with constant operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr, Epilogue, Mixing

from .backends import kernels

_REPLAYED_FLOATS, _REPLAYED_EPILOGUES = 2**24, 2


class FusedLayers:
    """The `count` residual layers of one pass, which are called in turn. Each uses up its input.

    Our CPU kernels do not keep a large input where replaying an epilogue or two gives it again,
    which costs far less than a product and saves a matrix for each such layer. They also
    recompute the last layer's K Z, whose y is never replayed, and is alive at the peak.
    """

    def __init__(
        self, mixing: Mixing, transposed: Csr, dropout: float, backend: str, count: int
    ) -> None:
        self.stack, self.left = _Stack(mixing, transposed, dropout, backend), count
        self.earlier: list[Epilogue] = []  # whose outputs add up to the next layer's input
        self.is_lean = False

    def follow(self, first: Epilogue) -> None:
        """Notes the epilogue that gives the first of these layers its input."""
        mixing, _, _, backend = self.stack
        is_large = first.y.numel() >= _REPLAYED_FLOATS
        self.is_lean = is_large and backend.startswith("cpu") and mixing.segments is None
        self.earlier = [first] * (self.is_lean and torch.is_grad_enabled())

    def __call__(self, h: Tensor, weight: Tensor, affine: Tensor, seed: Tensor) -> Tensor:
        (mixing, _, dropout, backend), self.left = self.stack, self.left - 1
        run, is_last = kernels(backend), not self.left
        width = mixing.identity + mixing.adjacent if self.is_lean and is_last else h.shape[1]
        current = Epilogue(run.empty(len(h), width, mixing.factors), affine, seed)
        if not torch.is_grad_enabled():
            run.layer(h, weight, mixing, affine, seed, dropout, current.y, h)
            return h
        replayed = self.earlier
        self.earlier = [*replayed, current] if 0 < len(replayed) < _REPLAYED_EPILOGUES else []
        return _Layer.apply(h, weight, affine, current, replayed, self.stack, is_last)


class _Stack(NamedTuple):
    """What all the layers of a model share."""

    mixing: Mixing
    transposed: Csr
    dropout: float
    backend: str


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        weight: Tensor,
        affine: Tensor,
        current: Epilogue,
        replayed: list[Epilogue],
        stack: _Stack,
        is_last: bool,
    ) -> Tensor:
        run, (y, _, seed) = kernels(stack.backend), current
        out = h if replayed else run.empty(*h.shape, h)
        extra = run.layer(h, weight, stack.mixing, affine, seed, stack.dropout, y, out)
        ctx.extra = [extra] if y.nbytes < h.nbytes else []  # what such a y lacks
        if replayed:
            ctx.mark_dirty(h)
        kept = [tensor.detach() for epilogue in (current, *replayed) for tensor in epilogue]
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
