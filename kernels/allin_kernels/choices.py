"""Which candidate each tuned GPU kernel runs in this process. `gpu.tuning` makes the choices."""

from collections.abc import Iterator
from contextlib import contextmanager

# By a key that names the card, the kernel and the shape. A checkpoint stores and restores this.
made: dict[str, str] = {}
_holders: list[None] = []  # not thread-local, since autograd runs backward passes on its threads


@contextmanager
def held() -> Iterator[None]:
    """Nothing is timed within this. A kernel with no choice yet keeps its first candidate."""
    _holders.append(None)
    try:
        yield
    finally:
        _holders.pop()


def are_held() -> bool:
    return bool(_holders)
