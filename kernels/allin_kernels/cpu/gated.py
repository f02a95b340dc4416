"""Z₀ + g₀ A Z + Σₚ gₚ Fₚ Fₚᵀ Z for each graph, from [Z₀ | Z], in one pass inside the cache."""

import numpy as np
import torch
from torch import Tensor

from ..layout import Csr
from .buffers import empty
from .gemm import Block, aligned, multiply, workspace
from .propagate import Sparse, propagate_rows, sparse
from .runtime import Matrix, array, inline, kernel, matrix, run
from .simd import item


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
    source: Matrix,
    other: Matrix,
    out: Matrix,
    shape: tuple[int, int],
    gate_grads: np.ndarray,  # [graphs, gates], or [graphs, 0] on the way forward
) -> None:
    """Forward, `source` is Z and `other` Z₀. Backward, they are the gradient and Z."""
    (columns, width), is_backward = shape, gate_grads.shape[1] > 0
    span = columns // (len(gates) - 1) * width  # of one hop's rows in Fᵀ Z
    panel, reduced, again = workspace(None), aligned(columns * width), aligned(columns * width)
    for graph in range(first, last):
        start, stop = ptr[graph], ptr[graph + 1]
        left, sizes = (f[0], start * f[1], 1, f[1]), (columns, stop - start, width)
        target: Block = out[0], start * out[1], out[1]
        propagate_rows(start, stop, csr, source, width, target)
        for i in range(start, stop):
            if is_backward:
                gate_grads[graph, 0] += _dot(out[0], i * out[1], other[0], i * other[1], width)
            for j in range(width):
                own = np.float32(0) if is_backward else item(other[0], i * other[1] + j)
                out[0][np.uint64(i * out[1] + j)] = gates[0] * item(out[0], i * out[1] + j) + own
        rows = source[0], start * source[1], source[1]
        multiply(left, rows, (reduced, 0, width), sizes, False, panel, None)
        if is_backward:
            rows = other[0], start * other[1], other[1]
            multiply(left, rows, (again, 0, width), sizes, False, panel, None)
        for hop in range(len(gates) - 1):
            if is_backward:
                gate_grads[graph, 1 + hop] = _dot(reduced, hop * span, again, hop * span, span)
            block = reduced[hop * span : (hop + 1) * span]
            block *= gates[1 + hop]
        sizes = stop - start, columns, width
        multiply((f[0], left[1], f[1], 1), (reduced, 0, width), target, sizes, True, panel, None)


def _launch(
    csr: Csr, f: Tensor, ptr: Tensor, gates: Tensor, operands: list[Tensor], grads: int
) -> np.ndarray:
    graphs, width = len(ptr) - 1, operands[0].shape[1]
    gate_grads, shape = np.zeros((graphs, grads)), (f.shape[1], width)
    given = array(ptr), sparse(csr), matrix(f), array(gates), *map(matrix, operands)
    run(_gated, graphs, 6 * f.numel() * width, *given, shape, gate_grads)
    return gate_grads


def gated(z: Tensor, gates: Tensor, adjacency: Csr, f: Tensor, ptr: Tensor) -> Tensor:
    own, shared = z.chunk(2, 1)
    _launch(adjacency, f, ptr, gates, [shared, own, out := empty(len(z), own.shape[1], z)], 0)
    return out


def gated_backward(
    grad: Tensor, z: Tensor, gates: Tensor, transposed: Csr, f: Tensor, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    own, shared = (z_grad := empty(len(z), z.shape[1], z)).chunk(2, 1)
    operands = [own.copy_(grad), z.chunk(2, 1)[1], shared]
    gate_grads = _launch(transposed, f, ptr, gates, operands, len(gates))
    return z_grad, torch.from_numpy(gate_grads.sum(0)).float()
