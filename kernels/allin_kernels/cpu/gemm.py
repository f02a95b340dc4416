"""The one matrix product behind every dense CPU kernel: a 6 × LANES tile held in registers."""

import numpy as np

from .runtime import inline, kernel
from .simd import LANES, add, fma, item, load, store, zeros

DEPTH = 128  # a DEPTH × LANES panel is at most 32 KB, and stays in the L1 cache


@inline
def part(width: int, parts: int, index: int) -> tuple[int, int]:
    """Start and size of one part, as in torch.tensor_split."""
    size, extra = divmod(width, parts)
    return index * size + min(index, extra), size + (index < extra)


@kernel
def aligned(size: int) -> np.ndarray:
    spare = np.empty(size + 16, np.float32)
    start = (64 - np.int64(spare.ctypes.data) % 64) // 4
    return spare[start : start + size]


@kernel
def multiply(
    a: tuple[np.ndarray, int, int, int],
    b: tuple[np.ndarray, int, int],
    c: tuple[np.ndarray, int, int],
    shape: tuple[int, int, int],
    panel: np.ndarray,
) -> None:
    """c = a @ b, of `shape` (rows, depth, columns), with DEPTH × LANES floats of scratch.

    Each operand is (data, offset, row stride). `a` adds a column stride, so it can be a transpose.
    """
    a_data, a_at, a_row, a_step = a
    b_data, b_at, b_row = b
    c_data, c_at, c_row = c
    rows, depth, columns = shape
    for k0 in range(0, max(depth, 1), DEPTH):
        steps = min(DEPTH, depth - k0)
        for j in range(0, columns, LANES):
            count = min(LANES, columns - j)
            for k in range(steps):
                store(panel, k * LANES, LANES, load(b_data, b_at + (k0 + k) * b_row + j, count))
            for i in range(0, rows, 6):
                last = min(6, rows - i) - 1  # a short tile repeats its last row
                at = a_at + i * a_row + k0 * a_step
                r1, r2, r3 = min(1, last) * a_row, min(2, last) * a_row, min(3, last) * a_row
                r4, r5 = min(4, last) * a_row, last * a_row
                t0 = t1 = t2 = t3 = t4 = t5 = zeros()
                for k in range(steps):
                    vector = load(panel, k * LANES, LANES)
                    t0 = fma(item(a_data, at), vector, t0)
                    t1 = fma(item(a_data, at + r1), vector, t1)
                    t2 = fma(item(a_data, at + r2), vector, t2)
                    t3 = fma(item(a_data, at + r3), vector, t3)
                    t4 = fma(item(a_data, at + r4), vector, t4)
                    t5 = fma(item(a_data, at + r5), vector, t5)
                    at += a_step
                to = c_at + i * c_row + j
                _put(c_data, to, count, t0, k0 > 0)
                if last >= 1:
                    _put(c_data, to + c_row, count, t1, k0 > 0)
                if last >= 2:
                    _put(c_data, to + 2 * c_row, count, t2, k0 > 0)
                if last >= 3:
                    _put(c_data, to + 3 * c_row, count, t3, k0 > 0)
                if last >= 4:
                    _put(c_data, to + 4 * c_row, count, t4, k0 > 0)
                if last >= 5:
                    _put(c_data, to + 5 * c_row, count, t5, k0 > 0)


@inline
def _put(data: np.ndarray, at: int, count: int, vector: object, accumulate: bool) -> None:
    if count == LANES:  # a masked store is slow before AVX-512
        store(data, at, LANES, add(vector, load(data, at, LANES)) if accumulate else vector)
    else:
        store(data, at, count, add(vector, load(data, at, count)) if accumulate else vector)
