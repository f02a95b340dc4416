"""The steps of whitening that work on each graph of a batch. They carry no gradient."""

from typing import Any

import torch
from torch import Tensor

from allin_kernels import whitening

from .dispatch import Op, is_plain_eager

_CACHED_FLOATS = 2**19  # of one graph's rows. A larger one is better shared among the threads


@Op
def whiten(t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float) -> Tensor:
    return whitening.whiten(t, y, parts, ptr, ridge)


@whiten.register_fake
def _(t: Tensor, *_: Any) -> Tensor:
    return t.new_empty(t.shape)


whiten.register_composite(whitening.whiten)


def cached_graphs(h: Tensor, segments: list[Tensor], backend: str) -> Tensor | None:
    """Where each graph starts, if the CPU's kernels for one graph at a time should serve."""
    if backend != "cpu" or not is_plain_eager(h):
        return None
    largest = int(segments[0].diff().max()) if segments else len(h)
    if largest * h.shape[1] > _CACHED_FLOATS:
        return None
    return segments[0] if segments else torch.tensor([0, len(h)])
