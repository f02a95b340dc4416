"""A gated sum of Z₀, A Z and the Fₚ Fₚᵀ Z, over rows that stay in the cache.

Both functions give the sum or, from its `grad` and A transposed, the gradients for z and gates.
"""

import numpy as np
import torch
from torch import Tensor

from ..layout import Csr, ceil_div
from .buffers import empty
from .compiling import inline, kernel
from .dense import gram
from .gemm import Block, aligned, multiply, workspace
from .propagate import Sparse, propagate_rows, sparse
from .runtime import Matrix, array, matrix, run
from .simd import item

_ROWS = 96

# The gates; z, [rows, 2 · width]; grad, [rows, width], which is empty on the way forward; and out.
Operands = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _dot(a: np.ndarray, a_at: int, b: np.ndarray, b_at: int, count: int) -> np.float32:
    total = np.float32(0)
    for j in range(count):
        total += item(a, a_at + j) * item(b, b_at + j)
    return total


@kernel
def _sum_rows(
    start: int,
    stop: int,
    csr: Sparse,
    f: Matrix,
    reduced: np.ndarray,  # Fᵀ Z or Fᵀ grad, times the gates
    operands: Operands,
    gate_grads: np.ndarray,  # of which it adds to those for I and A
    panel: np.ndarray,
) -> None:
    gates, z, grad, out = operands
    width, step, of_own, of_local = z.shape[1] // 2, out.shape[1], gates[0], gates[1]
    both, given, result = z.ravel(), grad.ravel(), out.ravel()
    target: Block = result, (start + 1) * step - width, step
    source = (given, width) if len(given) else (both[width:], 2 * width)
    propagate_rows(start, stop, csr, source, width, target)
    for i in range(start, stop):
        own, at = 2 * i * width, (i + 1) * step - width
        row = result[at : at + width]
        if len(given):
            gate_grads[0] += _dot(given, i * width, both, own, width)
            gate_grads[1] += _dot(row, 0, both, own + width, width)
            for j in range(width):
                row[j] *= of_local
            row = result[own : own + width]
            for j in range(width):
                row[j] = of_own * item(given, i * width + j)
        else:
            for j in range(width):
                row[j] = of_local * row[j] + of_own * item(both, own + j)
    left, sizes = (f[0], start * f[1], f[1], 1), (stop - start, f[1], width)
    multiply(left, (reduced, 0, width), target, sizes, True, panel, None)


@kernel
def _one_graph(
    first: int,
    last: int,
    csr: Sparse,
    f: Matrix,
    reduced: np.ndarray,
    operands: Operands,
    gate_grads: np.ndarray,  # [tasks, gates]
) -> None:
    panel = workspace(None)
    for task in range(first, last):
        start, stop = task * _ROWS, min((task + 1) * _ROWS, len(operands[1]))
        _sum_rows(start, stop, csr, f, reduced, operands, gate_grads[task], panel)


@kernel
def _each_graph(
    first: int,
    last: int,
    ptr: np.ndarray,
    csr: Sparse,
    f: Matrix,
    operands: Operands,
    gate_grads: np.ndarray,  # [graphs, gates]
) -> None:
    gates, z, grad, _ = operands
    width, columns, hops = z.shape[1] // 2, f[1], len(gates) - 2
    panel, of_z, of_grad = workspace(None), aligned(columns * width), aligned(columns * width)
    reduced, span = of_grad if grad.size else of_z, columns // hops * width
    for graph in range(first, last):
        start, stop = ptr[graph], ptr[graph + 1]
        left, sizes = (f[0], start * columns, 1, columns), (columns, stop - start, width)
        rows = z.ravel(), (2 * start + 1) * width, 2 * width
        multiply(left, rows, (of_z, 0, width), sizes, False, panel, None)
        if grad.size:
            rows = grad.ravel(), start * width, width
            multiply(left, rows, (of_grad, 0, width), sizes, False, panel, None)
        for hop in range(hops):
            if grad.size:
                gate_grads[graph, 2 + hop] = _dot(of_z, hop * span, of_grad, hop * span, span)
            block = reduced[hop * span : (hop + 1) * span]
            block *= gates[2 + hop]
        _sum_rows(start, stop, csr, f, reduced, operands, gate_grads[graph], panel)


def _prepared(z: Tensor, gates: Tensor, grad: Tensor | None) -> tuple[Tensor, Operands]:
    out = empty(z.shape[0], z.shape[1] // (2 if grad is None else 1), z)
    given = np.empty((0, 0), np.float32) if grad is None else array(grad)
    return out, (array(gates), array(z), given, array(out))


def on_one_graph(
    z: Tensor, gates: Tensor, csr: Csr, f: Tensor, of_z: Tensor, grad: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`of_z` is Fᵀ Z."""
    (out, operands), tasks = _prepared(z, gates, grad), ceil_div(z.shape[0], _ROWS)
    gate_grads, by_hop = np.zeros((tasks, len(operands[0]))), (len(operands[0]) - 2, -1)
    reduced = array(of_z if grad is None else gram(f, grad, 1)).reshape(by_hop)
    gated = (reduced * operands[0][2:, None]).ravel()
    given = sparse(csr), matrix(f.contiguous()), gated, operands, gate_grads
    run(_one_graph, tasks, 2 * f.numel() * z.shape[1], *given)
    totals = gate_grads.sum(0)
    if grad is not None:
        totals[2:] = (reduced * array(of_z).reshape(by_hop)).sum(1)
    return out, torch.from_numpy(totals.astype(np.float32))


def on_each_graph(
    z: Tensor, gates: Tensor, csr: Csr, f: Tensor, ptr: Tensor, grad: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    (out, operands), graphs = _prepared(z, gates, grad), ptr.shape[0] - 1
    gate_grads = np.zeros((graphs, len(operands[0])))
    given = array(ptr), sparse(csr), matrix(f.contiguous()), operands, gate_grads
    run(_each_graph, graphs, 3 * f.numel() * z.shape[1], *given)
    return out, torch.from_numpy(gate_grads.sum(0).astype(np.float32))
