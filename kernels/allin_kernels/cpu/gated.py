"""A gated sum of Z₀, A Z and the Fₚ Fₚᵀ Z for each graph, in one pass inside the cache."""

import numpy as np
import torch
from torch import Tensor

from ..layout import Csr
from .buffers import empty
from .compiling import inline, kernel
from .gemm import aligned, multiply, part, workspace
from .propagate import Sparse, propagate_rows, sparse
from .runtime import Matrix, array, matrix, run
from .simd import item

_SLAB = 32  # columns. Threads share a single graph by those


@inline
def _dot(a: np.ndarray, a_at: int, b: np.ndarray, b_at: int, count: int) -> np.float32:
    total = np.float32(0)
    for j in range(count):
        total += item(a, a_at + j) * item(b, b_at + j)
    return total


@kernel
def _gated(
    first: int,
    last: int,
    ptr: np.ndarray,
    csr: Sparse,
    f: Matrix,
    gates: np.ndarray,
    z: np.ndarray,  # [rows, 2 · width]
    grad: np.ndarray,  # [rows, width], or empty on the way forward
    out: np.ndarray,  # shaped like z on the way back
    gate_grads: np.ndarray,  # [graphs, slabs of columns, gates]
) -> None:
    slabs, width, is_backward = gate_grads.shape[1], z.shape[1] // 2, grad.size > 0
    columns, step = f[1], out.shape[1]
    panel, reduced, again = workspace(None), aligned(columns * width), aligned(columns * width)
    for task in range(first, last):
        graph, slab = divmod(task, slabs)
        (start, stop), (at, count) = (ptr[graph], ptr[graph + 1]), part(width, slabs, slab)
        own, shared = (z.ravel()[at:], 2 * width), (z.ravel()[width + at :], 2 * width)
        source = (grad.ravel()[at:], width) if is_backward else shared
        result = out.ravel()[step - width + at :]
        propagate_rows(start, stop, csr, source, count, (result, start * step, step))
        of_own, of_local, hops = gates[0], gates[1], len(gates) - 2
        for i in range(start, stop):
            row = result[i * step : i * step + count]
            if is_backward:
                gate_grads[graph, slab, 0] += _dot(source[0], i * width, own[0], i * own[1], count)
                gate_grads[graph, slab, 1] += _dot(row, 0, shared[0], i * shared[1], count)
                for j in range(count):
                    row[j] *= of_local
                    out[i, np.uint64(at + j)] = of_own * item(source[0], i * width + j)
            else:
                for j in range(count):
                    row[j] = of_local * row[j] + of_own * item(own[0], i * own[1] + j)
        left, sizes = (f[0], start * columns, 1, columns), (columns, stop - start, count)
        rows = source[0], start * source[1], source[1]
        multiply(left, rows, (reduced, 0, count), sizes, False, panel, None)
        if is_backward:
            rows = shared[0], start * shared[1], shared[1]
            multiply(left, rows, (again, 0, count), sizes, False, panel, None)
        span = columns // hops * count  # of one hop's rows in Fᵀ Z
        for hop in range(hops):
            if is_backward:
                gate_grads[graph, slab, 2 + hop] = _dot(
                    reduced, hop * span, again, hop * span, span
                )
            block = reduced[hop * span : (hop + 1) * span]
            block *= gates[2 + hop]
        target, sizes = (result, start * step, step), (stop - start, columns, count)
        multiply((f[0], left[1], columns, 1), (reduced, 0, count), target, sizes, True, panel, None)


def gated(
    z: Tensor, gates: Tensor, csr: Csr, f: Tensor, ptr: Tensor, grad: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The sum, and zeros. Given its `grad` and A transposed: the gradients for z and gates."""
    (rows, both), graphs = z.shape, ptr.shape[0] - 1
    slabs = 1 if graphs > 1 else max(1, both // 2 // _SLAB)
    out = empty(rows, both // 2 if grad is None else both, z)
    given = np.empty((0, 0), np.float32) if grad is None else array(grad)
    gate_grads = np.zeros((graphs, slabs, gates.shape[0]))
    operands = matrix(f.contiguous()), array(gates), array(z), given, array(out), gate_grads
    run(_gated, graphs * slabs, 3 * f.numel() * both, array(ptr), sparse(csr), *operands)
    return out, torch.from_numpy(gate_grads.sum((0, 1)).astype(np.float32))
