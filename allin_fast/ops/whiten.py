"""The steps of whitening that work on each graph of a batch. They carry no gradient."""

from torch import Tensor

from allin_kernels import whitening

from .dispatch import Op, like_first

_CACHED_FLOATS = 2**19  # in one graph's rows. A larger graph is better divided among the threads


@Op
def whiten(t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float) -> Tensor:
    return whitening.whiten(t, y, parts, ptr, ridge)


whiten.register_fake(like_first)
whiten.register_composite(whitening.whiten)


def fits_cache(floats: int) -> bool:
    return floats <= _CACHED_FLOATS


def cached_graphs(segments: list[Tensor], width: int) -> Tensor | None:
    """Returns `ptr` if every graph's rows fit in the cache at this width, and otherwise None."""
    ptr = segments[0].numpy()
    return segments[0] if fits_cache(int((ptr[1:] - ptr[:-1]).max()) * width) else None
