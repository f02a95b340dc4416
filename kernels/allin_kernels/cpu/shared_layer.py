"""The shared form, a block of rows at a time: H W, the gated sum, and their gradients."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..layout import Csr, Mixing, ceil_div
from .buffers import empty
from .compiling import kernel
from .dense import add_rows, gram, partial_sums, total
from .gated import Operands, room_for_graphs, sum_graph, sum_rows
from .gemm import Block, aligned, multiply, padded, part, transpose, workspace
from .propagate import Sparse, sparse
from .runtime import Matrix, array, matrix, run
from .skipping import multiply_or_skip, pays

_ROWS = 240
_NONE = np.empty((0, 0), np.float32)

# H, W (transposed in the backward pass), and the gradient for H. Each may be empty.
Products = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def _times(
    h: np.ndarray,
    rows: range,
    is_transposed: bool,
    right: Block,
    out: Block,
    skips: bool,
    panel: np.ndarray,
) -> None:
    """out = h[rows] @ right, or out += h[rows]ᵀ @ right."""
    features, count = h.shape[1], len(rows)
    strides = (1, features) if is_transposed else (features, 1)
    left = h.ravel(), rows.start * features, *strides
    sizes = (features, count, out[2]) if is_transposed else (count, features, out[2])
    multiply_or_skip(left, right, out, sizes, is_transposed, skips, panel, None)


@kernel
def _product_and_gram(
    first: int,
    last: int,
    h: np.ndarray,
    weight: np.ndarray,
    skips: bool,
    z: np.ndarray,
    f: np.ndarray,
    grams: np.ndarray,  # [chunks, factors' columns, width]
) -> None:
    (chunks, columns, width), panel = grams.shape, workspace(None)
    for chunk in range(first, last):
        top, height = part(len(z), chunks, chunk)
        for start in range(top, top + height, _ROWS):
            rows, at = range(start, min(start + _ROWS, top + height)), 2 * start * width
            _times(
                h,
                rows,
                False,
                (weight.ravel(), 0, 2 * width),
                (z.ravel(), at, 2 * width),
                skips,
                panel,
            )
            left, right = (
                (f.ravel(), start * columns, 1, columns),
                (z.ravel(), at + width, 2 * width),
            )
            target = grams[chunk].ravel(), 0, width
            multiply(left, right, target, (columns, len(rows), width), True, panel, None)


@kernel
def _blocks(
    first: int,
    last: int,
    ptr: np.ndarray,  # empty for one graph, which has `reduced`
    csr: Sparse,
    f: Matrix,
    reduced: np.ndarray,
    operands: Operands,
    products: Products,
    skips: bool,
    sums: np.ndarray,  # [tasks, gates + width]: the gradients for the gates and for b
    weight_grads: np.ndarray,  # [tasks, features, 2 · width], or empty
) -> None:
    (gates, bias, z, grad, out), (h, weight, h_grad) = operands, products
    features, both, panel = h.shape[1], z.shape[1], workspace(None)
    room, starts = room_for_graphs(panel, f[1], len(bias)), ptr[:-1]
    for task in range(first, last):
        top, height = part(len(z), len(sums), task)
        for start in range(top, top + height, _ROWS):
            stop = min(start + _ROWS, top + height)
            if len(ptr):  # the graphs that begin in these rows
                graphs = range(np.searchsorted(starts, start), np.searchsorted(starts, stop))
                start, stop = ptr[graphs.start], ptr[graphs.stop]
                if weight.size and not grad.size:
                    matrices = (weight.ravel(), 0, both), (z.ravel(), start * both, both)
                    _times(h, range(start, stop), False, *matrices, skips, panel)
                for graph in graphs:
                    sum_graph(ptr[graph], ptr[graph + 1], csr, f, operands, sums[task], room)
            else:
                sum_rows(start, stop, csr, f, reduced, operands, sums[task], panel)
            if grad.size:
                add_rows(grad.ravel(), len(bias), start, stop, sums[task, len(gates) :])
            if h_grad.size:
                left, right = (
                    (out.ravel(), start * both, both, 1),
                    (weight.ravel(), 0, weight.shape[1]),
                )
                target = h_grad.ravel(), start * features, features
                multiply(left, right, target, (stop - start, both, features), False, panel, None)
            if weight_grads.size:
                matrices = (out.ravel(), start * both, both), (weight_grads[task].ravel(), 0, both)
                _times(h, range(start, stop), True, *matrices, skips, panel)


@kernel
def _transposed(weight: np.ndarray) -> np.ndarray:
    """Returns the transpose, with both of its sizes padded to whole vectors."""
    rows, columns = weight.shape
    out = aligned(padded(columns) * padded(rows))
    transpose((weight.ravel(), 0, columns), rows, columns, out, padded(rows))
    return out.reshape(padded(columns), padded(rows))


class _Saved(NamedTuple):
    h: Tensor
    weight: Tensor | None  # None if h is z already
    gates: Tensor
    f: Tensor
    ptr: Tensor | None  # None for one graph
    z: Tensor
    of_z: Tensor | None  # Fᵀ Z of one graph


def forward(
    h: Tensor, weight: Tensor | None, gates: Tensor, bias: Tensor | None, mixing: Mixing
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the output, z, and for one graph Fᵀ Z. Without a weight, h is z already."""
    csr, f, ptr = mixing.adjacency, mixing.factors, _ptr(mixing)
    z, of_z = h if weight is None else empty(h.shape[0], weight.shape[1], h), None
    rows, width = z.shape[0], z.shape[1] // 2
    if ptr is None and weight is None:
        of_z = gram(f, z[:, width:], 1)
    elif ptr is None and weight is not None:
        grams = partial_sums(rows, f.shape[1], width)
        given = array(h), array(weight), pays(h, 2 * width), array(z), array(f), grams
        run(_product_and_gram, len(grams), 2 * h.numel() * z.shape[1], *given)
        of_z = torch.from_numpy(total(grams))
    saved, out = _Saved(h, weight, gates, f, ptr, z, of_z), empty(rows, width, z)
    products = (_NONE, _NONE) if weight is None or ptr is None else (array(h), array(weight))
    shift = np.zeros(width, np.float32) if bias is None else array(bias)
    unused = np.empty((ceil_div(rows, _ROWS), 0, 0), np.float32)
    _launch(saved, csr, of_z, (shift, _NONE, array(out)), (*products, _NONE), unused)
    return out, z, of_z


def _ptr(mixing: Mixing) -> Tensor | None:
    return None if mixing.segments is None else mixing.segments.ptr


def backward(
    grad: Tensor,
    kept: tuple[Tensor, Tensor | None, Tensor, Tensor, Tensor | None],  # h, W, gates, z and Fᵀ Z
    mixing: Mixing,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, Tensor | None, Tensor, Tensor]:
    """Returns the gradients for h and the weight, if `needs` asks, and for the gates and b."""
    (h, weight, gates, z, of_z), f, transposed = kept, mixing.factors, mixing.adjacency
    saved, count = _Saved(h, weight, gates, f, _ptr(mixing), z, of_z), gates.shape[0]
    z_grad, of_grad = empty(z.shape[0], z.shape[1], z), None if of_z is None else gram(f, grad, 1)
    if weight is None:
        h_grad, products = z_grad, (_NONE, _NONE, _NONE)
        weight_grads = np.empty((ceil_div(z.shape[0], _ROWS), 0, 0), np.float32)
    else:
        h_grad = empty(h.shape[0] * needs[0], h.shape[1], h)
        weight_grads = partial_sums(h.shape[0], h.shape[1] * needs[1], z.shape[1])
        products = array(h), _transposed(array(weight)) if needs[0] else _NONE, array(h_grad)
    operands = np.empty(grad.shape[1], np.float32), array(grad), array(z_grad)
    sums = _launch(saved, transposed, of_grad, operands, products, weight_grads).sum(0)
    if of_z is not None and of_grad is not None:
        sums[2:count] = (array(of_z) * array(of_grad)).reshape(count - 2, -1).sum(1)
    sums = sums.astype(np.float32)
    return (
        h_grad if needs[0] else None,
        torch.from_numpy(total(weight_grads)) if needs[1] else None,
        torch.from_numpy(sums[:count]),
        torch.from_numpy(sums[count:]),
    )


def _launch(
    saved: _Saved,
    csr: Csr,
    reduced: Tensor | None,
    operands: tuple[np.ndarray, ...],  # b, grad and out
    products: tuple[np.ndarray, ...],
    weight_grads: np.ndarray,
) -> np.ndarray:
    gates, z, (bias, grad, out) = array(saved.gates), array(saved.z), operands
    if reduced is None:
        assert saved.ptr is not None
        ptr, gated = array(saved.ptr), _NONE.ravel()
    else:
        by_hop = array(reduced).reshape(len(gates) - 2, -1)
        ptr, gated = np.empty(0, np.int64), (by_hop * gates[2:, None]).ravel()
    sums = np.zeros((len(weight_grads), len(gates) + len(bias)))
    given = ptr, sparse(csr), matrix(saved.f.contiguous()), gated, (gates, bias, z, grad, out)
    skips = bool(products[0].size) and pays(saved.h, z.shape[1])
    flops = 2 * z.size * (saved.f.shape[1] + products[0].shape[1])
    run(_blocks, len(sums), flops, *given, products, skips, sums, weight_grads)
    return sums
