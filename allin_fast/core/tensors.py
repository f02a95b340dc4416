"""Small operations on tensors that PyTorch lacks, or does otherwise than we need."""

import torch
from torch import Tensor


def dense(matrix: Tensor) -> Tensor:
    """Under torch.compile, torch 2.11's to_dense() cuts a dense tensor off from its gradient."""
    return matrix if matrix.layout == torch.strided else matrix.to_dense()


def offsets_of(index: Tensor, size: int) -> Tensor:
    """Where each value of `index` would start and stop, were it sorted."""
    return torch.cat([index.new_zeros(1), index.bincount(minlength=size).cumsum(0)])


def sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """index_add in a fixed order. On a GPU that one uses atomics, and this one sorts."""
    totals = values.new_zeros(size, *values.shape[1:])
    if values.is_cuda:
        return totals.index_put((index,), values, accumulate=True)
    return totals.index_add(0, index, values)
