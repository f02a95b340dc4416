"""Q Kᵀ V on one graph."""

from torch import Tensor

from .expand import expand
from .gram import gram


def covariance(q: Tensor, k: Tensor, v: Tensor, parts: int, out: Tensor) -> None:
    expand(q, gram(k, v, parts, column_major=True), out)
