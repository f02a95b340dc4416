"""The steps of whitening that work on each graph of a batch. They carry no gradient."""

from torch import Tensor

from allin_kernels import whitening
from allin_kernels.layout import WHITENED_ON_CHIP

from .backends import kernels
from .dispatch import Op, like_first

_CACHED_FLOATS = 2**19  # in one graph's rows. A larger graph is better divided among the threads


@Op
def whiten(
    t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float, backend: str
) -> Tensor:
    if not is_on_chip(t.shape[1] // parts, backend):
        return whitening.whiten(t, y, parts, ptr, ridge)
    kernels(backend).whiten(t, y, parts, ptr, ridge, out := kernels(backend).empty(*t.shape, t))
    return out


whiten.register_fake(like_first)
whiten.register_composite(lambda *arguments: whitening.whiten(*arguments[:-1]))


def is_on_chip(rank: int, backend: str) -> bool:
    return backend == "triton" and rank <= WHITENED_ON_CHIP


def fits_cache(floats: int) -> bool:
    return floats <= _CACHED_FLOATS


def cached_graphs(segments: list[Tensor], width: int) -> Tensor | None:
    """Returns `ptr` if every graph's rows fit in the cache at this width, and otherwise None."""
    ptr = segments[0].numpy()
    return segments[0] if fits_cache(int((ptr[1:] - ptr[:-1]).max()) * width) else None
