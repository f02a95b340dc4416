"""A whole residual layer as one step of autograd, for plain eager calls with constant operators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr, Epilogue, Mixing

from .backends import is_sound, kernels

_REPLAYED_FLOATS, _REPLAYED_EPILOGUES = 2**24, 2


class FusedLayers:
    """The `count` residual layers of one pass, called in turn. Each may overwrite its input.

    On a large graph the CPU is "lean". It does not keep an input that is the sum of one or two
    epilogues, but replays those, which is cheap and saves a matrix for each such layer. It also
    recomputes the last layer's columns for K, whose y would otherwise add to the peak of memory.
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
        self.is_lean = self.is_lean and is_sound(backend, "lean_layer")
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
    """What is the same for all the layers of a model."""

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
        # What a narrow or a float16 y leaves out.
        ctx.extra = [extra] if y.nbytes < h.nbytes else []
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
        # Only the last layer's `grad` comes from outside, so any other can be overwritten.
        out = run.empty(*grad.shape, weight) if ctx.is_last else grad
        if replayed:
            h = [Epilogue(*replayed[at : at + 3]) for at in range(0, len(replayed), 3)]
        mixing = mixing._replace(adjacency=transposed)
        weight_grad, affine_grad = run.layer_backward(
            grad, y, h, weight, mixing, affine, seed, dropout, out, *ctx.extra
        )
        return out, weight_grad, affine_grad, None, None, None, None
