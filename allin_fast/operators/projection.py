"""The random matrix C, and the narrowest basis that gives the same covariances."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from allin_kernels.layout import widest_float

from ..core import checks

# Each use of a seed draws from a separate stream. Stored models depend on these numbers.
NODE_STREAM, EDGE_STREAM, PROBE_STREAM, STRUCTURE_STREAM = 0, 1, 2, 3


def resolve_seed(seed: int | None) -> int:
    if seed is None:
        return int(torch.randint(2**31, (), device="cpu"))
    return checks.whole_number("seed", seed, 0, below=2**32)


def frozen_stream(seed: int, stream: int) -> np.random.RandomState:
    """numpy promises never to change RandomState's numbers. torch promises no such thing."""
    return np.random.RandomState([seed, stream] if stream else seed)


@lru_cache(maxsize=8)
def _draw(seed: int, stream: int, features: int, width: int) -> np.ndarray:
    return frozen_stream(seed, stream).standard_normal((features, width)).astype(np.float32)


def draw(seed: int, stream: int, features: int, width: int) -> Tensor:
    """Standard normal [features, width], in float32 whatever dtype it will be used in."""
    return torch.from_numpy(_draw(seed, stream, features, width).copy())


def basis(projection: Tensor, dtype: torch.dtype) -> Tensor:
    """B of width min(d, h) with B Bᵀ = C Cᵀ / h, so that X B has the covariances of X C."""
    features, width = projection.shape
    if features >= width:
        return projection.to(dtype) * width**-0.5
    wide = projection.to(widest_float(projection.device))
    second_moment = wide @ wide.T / width
    # A rounding error's worth on the diagonal lets a C of low rank factorise too.
    limits = torch.finfo(wide.dtype)
    jitter = second_moment.diagonal() * (4 * features * limits.eps) + limits.tiny
    return torch.linalg.cholesky_ex(second_moment + jitter.diag()).L.to(dtype)
