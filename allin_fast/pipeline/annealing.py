"""The learning rate's schedule."""

import math


def cosine(done: int, total: int) -> float:
    """The share of the first rate that is left after `done` of `total` steps."""
    return (1 + math.cos(math.pi * done / total)) / 2
