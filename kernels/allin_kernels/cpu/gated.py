"""The shared form's sum b + g₀ Z₀ + g₁ A Z + Σₚ gₚ Fₚ Fₚᵀ Z, for rows that fit in the cache.

Given a `grad` and A transposed, the same functions compute the gradients for z and the gates.
"""

import numpy as np

from .compiling import inline, kernel
from .gemm import Block, aligned, dot, multiply, padded, transpose
from .propagate import Sparse, propagate_rows
from .runtime import Matrix
from .simd import item

_TILE = 48  # up to so many nodes, it is cheaper to add all the operators into one dense matrix

# The gates, b, z = [Z₀ | Z] of [rows, 2 · width], grad of [rows, width] or else empty, and out.
Operands = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Room = tuple[np.ndarray, np.ndarray, np.ndarray]  # a `workspace`, and two matrices


@inline
def _scale(a: np.ndarray, at: int, count: int, gain: float) -> None:
    for j in range(count):
        a[np.uint64(at + j)] *= gain


@inline
def _ends(start: int, operands: Operands) -> tuple[Block, Block]:
    """Returns the operators' input (Z or grad) and the place for their sum, from row `start` on."""
    _, bias, z, grad, out = operands
    width, step = len(bias), out.shape[1]
    target = out.ravel(), (start + 1) * step - width, step
    if grad.size:
        return (grad.ravel(), start * width, width), target
    return (z.ravel(), (2 * start + 1) * width, 2 * width), target


@kernel
def _add_identity(
    start: int, stop: int, gain: float, operands: Operands, gate_grads: np.ndarray
) -> None:
    """Multiplies the sum so far by `gain`, and adds the identity term and b, or their gradients."""
    gates, bias, z, grad, out = operands
    width, both, given, result = len(bias), z.ravel(), grad.ravel(), out.ravel()
    gate = gates[0]
    for i in range(start, stop):
        if len(given):
            gate_grads[0] += dot(given, i * width, both, 2 * i * width, width)
            for j in range(width):
                result[np.uint64(2 * i * width + j)] = gate * item(given, i * width + j)
            _scale(result, (2 * i + 1) * width, width * (gain != 1), gain)
        else:
            for j in range(width):
                term = gate * item(both, 2 * i * width + j) + item(bias, j)
                result[np.uint64(i * width + j)] = gain * item(result, i * width + j) + term


@kernel
def sum_rows(
    start: int,
    stop: int,
    csr: Sparse,
    f: Matrix,
    reduced: np.ndarray,  # Fᵀ Z or Fᵀ grad, times the gates
    operands: Operands,
    gate_grads: np.ndarray,  # the gradients for the gates of I and A are added to it
    panel: np.ndarray,
) -> None:
    gates, bias, z, grad, _ = operands
    width, (source, target) = len(bias), _ends(start, operands)
    whole = source[0][source[1] - start * source[2] :], source[2]
    propagate_rows(start, stop, csr, whole, width, target)
    for i in range(start, stop if grad.size else start):
        gate_grads[1] += dot(target[0], (2 * i + 1) * width, z.ravel(), (2 * i + 1) * width, width)
    _add_identity(start, stop, gates[1], operands, gate_grads)
    left, sizes = (f[0], start * f[1], f[1], 1), (stop - start, f[1], width)
    multiply(left, (reduced, 0, width), target, sizes, True, panel, None)


@kernel
def room_for_graphs(panel: np.ndarray, columns: int, width: int) -> Room:
    size = max(columns * width, _TILE * max(_TILE, columns, width))
    return panel, aligned(size), aligned(2 * size)


@kernel
def sum_graph(
    start: int,
    stop: int,
    csr: Sparse,
    f: Matrix,
    operands: Operands,
    gate_grads: np.ndarray,  # is added to
    room: Room,
) -> None:
    """Computes the sum, or its gradients, for the graph of a batch that has rows start:stop."""
    (gates, bias, z, grad, _), (panel, of_z, reduced) = operands, room
    if stop - start <= _TILE:
        _sum_small_graph(start, stop, csr, f, operands, gate_grads, room)
        return
    width, columns, hops = len(bias), f[1], len(gates) - 2
    left, sizes = (f[0], start * columns, 1, columns), (columns, stop - start, width)
    multiply(left, _ends(start, operands)[0], (reduced, 0, width), sizes, False, panel, None)
    if grad.size:
        rows = z.ravel(), (2 * start + 1) * width, 2 * width
        multiply(left, rows, (of_z, 0, width), sizes, False, panel, None)
    span = columns // hops * width
    for hop in range(hops):
        if grad.size:
            gate_grads[2 + hop] += dot(of_z, hop * span, reduced, hop * span, span)
        _scale(reduced, hop * span, span, gates[2 + hop])
    sum_rows(start, stop, csr, f, reduced, operands, gate_grads, panel)


@kernel
def _sum_small_graph(
    start: int,
    stop: int,
    csr: Sparse,
    f: Matrix,
    operands: Operands,
    gate_grads: np.ndarray,
    room: Room,
) -> None:
    (gates, bias, z, grad, _), (offsets, nodes, values), (panel, tile, spare) = operands, csr, room
    size, width, columns, hops = stop - start, len(bias), f[1], len(gates) - 2
    rank, whole = columns // hops, padded(size)
    factors = f[0], start * columns, columns
    transpose(factors, size, columns, spare, whole)
    for hop in range(hops):
        _scale(spare, hop * rank * whole, rank * whole, gates[2 + hop])
    left, sizes = (f[0], start * columns, columns, 1), (size, columns, whole)
    multiply(left, (spare, 0, whole), (tile, 0, whole), sizes, False, panel, None)
    for i in range(start, stop):
        for entry in range(item(offsets, i), item(offsets, i + 1)):
            at = np.uint64((i - start) * whole + item(nodes, entry) - start)
            tile[at] += gates[1] * item(values, entry)
    (source, target), left = _ends(start, operands), (tile, 0, whole, 1)
    multiply(left, source, target, (size, size, width), False, panel, None)
    _add_identity(start, stop, np.float32(1), operands, gate_grads)
    if not grad.size:
        return

    # The gradient for the gate of an operator O is the inner product of O with Z gradᵀ.
    transpose(source, size, width, spare, whole)
    rows = z.ravel(), (2 * start + 1) * width, 2 * width, 1
    multiply(rows, (spare, 0, whole), (tile, 0, whole), (size, width, whole), False, panel, None)
    for i in range(start, stop):
        at = (i - start) * whole - start
        for entry in range(item(offsets, i), item(offsets, i + 1)):
            gate_grads[1] += item(tile, at + item(nodes, entry)) * item(values, entry)
    multiply(left, factors, (spare, columns, columns), (size, size, columns), False, panel, None)
    spare[:columns] = 0
    for i in range(size):
        for j in range(columns):
            product = item(spare, (i + 1) * columns + j) * item(f[0], (start + i) * columns + j)
            spare[np.uint64(j)] += product
    for hop in range(hops):
        gate_grads[2 + hop] += spare[hop * rank : (hop + 1) * rank].sum()
