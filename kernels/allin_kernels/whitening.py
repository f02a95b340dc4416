"""Cholesky factors of small Gram matrices, in plain PyTorch for any device."""

import torch
from torch import Tensor

from .layout import EVENING_FLOOR, LEAST_SHIFT, NOISE_FLOOR, widest_float
from .padding import per_graph


def inverse_root(blocks: Tensor, ridge: float, floor: Tensor | float = 0.0) -> Tensor:
    """L⁻ᵀ for each [r, r] block G, where L Lᵀ = G + (ridge · trace G + floor) / r."""
    identity = torch.eye(rank := blocks.shape[-1], dtype=blocks.dtype, device=blocks.device)
    shift = (ridge * blocks.diagonal(dim1=-2, dim2=-1).sum(-1) + floor) / rank + LEAST_SHIFT
    lower = torch.linalg.cholesky_ex(blocks + shift[..., None, None] * identity).L
    return torch.linalg.solve_triangular(lower.mT, identity, upper=True)


def evening_gains(lengths: Tensor, typical: Tensor) -> Tensor:
    """The factors that bring rows of these lengths to about the typical one."""
    return typical / (lengths + EVENING_FLOOR * typical + LEAST_SHIFT)


def whiten(t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float) -> Tensor:
    """tₚ @ inverse_root(yₚᵀ tₚ, ridge) for each part, within each graph's rows.

    Without y, t is centred first and also serves as y, and the result's rows are evened out. The
    floor of `inverse_root` is then NOISE_FLOOR times t's sum of squares before centring.
    """

    def by_part(block: Tensor) -> Tensor:  # [graphs, parts, longest, rank]
        return block.unflatten(2, (parts, block.shape[2] // parts)).transpose(1, 2)

    def whitened(is_real: Tensor, t: Tensor, y: Tensor | None = None) -> Tensor:
        if y is not None:
            roots = inverse_root(by_part(y).mT @ by_part(t), ridge)
            return (by_part(t) @ roots).transpose(1, 2).flatten(2)
        floor, sizes = NOISE_FLOOR * by_part(t).square().sum((2, 3)), is_real.sum(1, keepdim=True)
        sums = t.sum(1, keepdim=True, dtype=widest_float(t.device))
        t = by_part((t - (sums / sizes).to(t.dtype)) * is_real)
        f = t @ inverse_root(t.mT @ t, ridge, floor)
        lengths = torch.linalg.vector_norm(f, dim=3, keepdim=True)
        typical = (lengths.square().sum(2, keepdim=True) / sizes[:, None]).sqrt()
        return (f * evening_gains(lengths, typical)).transpose(1, 2).flatten(2)

    with torch.autocast(t.device.type, enabled=False):
        return per_graph(whitened, ptr, *([t] if y is None else [t, y]))
