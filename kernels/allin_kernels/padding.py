"""Work within each graph of a batch, as PyTorch's batched operations on padded blocks."""

from collections.abc import Callable

import torch
from torch import Tensor


def per_graph(function: Callable[..., Tensor], ptr: Tensor, *matrices: Tensor) -> Tensor:
    """Returns the rows of function(is_real, *blocks), where blocks are [graphs, longest, columns].

    Blocks are padded with zeros. Nothing is changed in place, so that torch.func can transform it.
    """
    starts, sizes = ptr[:-1], ptr.diff()
    if not len(matrices[0]):
        empty = (matrix[None] for matrix in matrices)
        return function(sizes.new_ones(1, 0, 1, dtype=torch.bool), *empty)[0]
    # Graphs within a factor of two in size go into one padded batch, which bounds the padding.
    octaves = sizes.clamp(min=1).log2().ceil()
    results, places = [], []
    for octave in octaves[sizes > 0].unique():
        members = (octaves == octave) & (sizes > 0)
        place = torch.arange(int(sizes[members].max()), device=ptr.device)
        is_real = place < sizes[members, None]  # [graphs, longest]
        rows, mask = starts[members, None] + place * is_real, is_real[..., None]
        results.append(function(mask, *(matrix[rows] * mask for matrix in matrices))[is_real])
        places.append(rows[is_real])
    return torch.cat(results)[torch.cat(places).argsort()]


def product(_: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Q Kᵀ V, in the cheaper order."""
    with torch.autocast(q.device.type, enabled=False):
        if q.shape[1] * (q.shape[2] + v.shape[2]) < 2 * q.shape[2] * v.shape[2]:
            return q @ k.mT @ v
        return q @ (k.mT @ v)
