"""A sparse matrix times a dense one, with the result's column sums if asked."""

from typing import Any

from torch import Tensor

from allin_kernels.layout import Csr, widest_float

from ..core.tensors import sum_by
from .backends import kernels
from .dispatch import Op


@Op
def propagate(
    h: Tensor, matrix: list[Tensor], transposed: list[Tensor], with_sums: bool, backend: str
) -> tuple[Tensor, Tensor]:
    csr = Csr(*matrix)
    out = kernels(backend).empty(len(csr.offsets) - 1, h.shape[1], h)
    sums = kernels(backend).propagate(csr, h, out, with_sums)
    return out, sums if with_sums else h.new_empty(0, dtype=widest_float(h.device))


@propagate.register_fake
def _(
    h: Tensor, matrix: list[Tensor], transposed: list[Tensor], with_sums: bool, backend: str
) -> tuple[Tensor, Tensor]:
    sums = h.new_empty(h.shape[1] if with_sums else 0, dtype=widest_float(h.device))
    return h.new_empty(matrix[0].shape[0] - 1, h.shape[1]), sums


@propagate.register_composite
def _(
    h: Tensor, matrix: list[Tensor], transposed: list[Tensor], with_sums: bool, backend: str
) -> tuple[Tensor, Tensor]:
    csr = Csr(*matrix)
    messages = h.index_select(0, csr.columns) * csr.values[:, None]
    out = sum_by(csr.entry_rows(), messages, len(csr.offsets) - 1).to(h.dtype)
    return out, (out if with_sums else out[:, :0]).sum(0, dtype=widest_float(h.device))


def matrix_gradient(matrix: list[Tensor], h: Tensor | None, grad: Tensor) -> list[Tensor | None]:
    """The gradient of matrix @ h for the matrix's tensors. Pass no h if its values are constant."""
    gradients: list[Tensor | None] = [None] * len(matrix)
    if h is not None:
        csr = Csr(*matrix)
        gradients[2] = (grad[csr.entry_rows()] * h[csr.columns]).sum(1, dtype=csr.values.dtype)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    h, matrix, transposed, ctx.with_sums, ctx.backend = inputs
    ctx.save_for_backward(h if Csr(*matrix).values.requires_grad else None, *matrix, *transposed)
    ctx.count, ctx.needs_h = len(matrix), h.requires_grad


def _backward(ctx: Any, grad: Tensor, sums_grad: Tensor) -> tuple[Any, ...]:
    h, *sparse = ctx.saved_tensors
    matrix, transposed = sparse[: ctx.count], sparse[ctx.count :]
    if ctx.with_sums:
        grad = grad + sums_grad.to(grad.dtype)
    h_grad = propagate(grad, transposed, matrix, False, ctx.backend)[0] if ctx.needs_h else None
    return h_grad, matrix_gradient(matrix, h, grad), [None] * len(transposed), None, None


propagate.register_autograd(_backward, setup_context=_save)
