"""Small operations on tensors that PyTorch lacks, or does otherwise than we need."""

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as _has_transforms
from torch.nn.utils.rnn import pad_sequence


def is_transformed() -> bool:
    """Under torch.func or forward mode, values cannot be read, nor safely changed in place."""
    is_dual = torch.autograd.forward_ad._current_level >= 0  # noqa: SLF001
    return is_dual or _has_transforms()


def plus(total: Tensor, term: Tensor) -> Tensor:
    """In place where that is safe: fresh memory costs more than a pass."""
    return total + term if is_transformed() else total.add_(term)


def dense(matrix: Tensor) -> Tensor:
    """Under torch.compile, torch 2.11's to_dense() cuts a dense tensor off from its gradient."""
    return matrix if matrix.layout == torch.strided else matrix.to_dense()


def sparse(rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Coalesced, from entries that are known to lie within the shape."""
    indices = torch.stack([rows, columns])
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False).coalesce()


def row_range(matrix: Tensor, rows: slice) -> Tensor:
    """matrix[rows], of a sparse matrix too."""
    if not matrix.is_sparse:
        return matrix[rows]
    start, stop, _ = rows.indices(len(matrix))
    whole = stop - start == len(matrix)
    return (matrix if whole else matrix.narrow_copy(0, start, stop - start)).coalesce()


def by_part(matrix: Tensor, parts: int) -> Tensor:
    """[parts, rows, columns], split as by torch.tensor_split. Narrower parts end in zeros."""
    if matrix.shape[1] % parts:
        return pad_sequence([each.T for each in matrix.tensor_split(parts, 1)], True).mT
    return matrix.unflatten(1, (parts, -1)).transpose(0, 1)


def offsets_of(index: Tensor, size: int) -> Tensor:
    """Where each value of `index` would start and stop, were it sorted."""
    return torch.cat([index.new_zeros(1), index.bincount(minlength=size).cumsum(0)])


def sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """index_add in a fixed order. On a GPU that one uses atomics, and this one sorts."""
    totals = values.new_zeros(size, *values.shape[1:])
    if values.is_cuda:
        return totals.index_put((index,), values, accumulate=True)
    return totals.index_add(0, index, values)
