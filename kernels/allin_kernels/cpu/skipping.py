"""Products that skip the zeros of a matrix, of which ReLU and dropout leave many.

A 64-bit word marks a row's nonzeros. Each set bit picks a row of a panel that is in the L1 cache.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64
from torch import Tensor

from ..layout import ceil_div
from .compiling import inline, kernel, leaf
from .gemm import Block, Left, fill_panel, multiply, put
from .simd import (
    HALF,
    HAS_AVX2,
    LANES,
    LONG,
    NARROW,
    fma,
    half_zeros,
    item,
    load,
    long_zeros,
    nonzero_lanes,
    pinned,
    prefetch,
    prefetch_far,
    summed,
)

_BITS = LONG  # a panel's rows, and the columns of each of its one or two squares
_SQUARE = _BITS * _BITS
# A panel is eight registers wide. AVX-512 multiplies faster than it loads, so there each load
# serves two rows of the left operand.
_WIDTH, _TOGETHER = (2 * _BITS, 2) if LANES == LONG else (_BITS, 1)
# Above these densities, the dense product beats `_multiply_skipping` and `add_sampled`.
_LEVEL, _SAMPLED_LEVEL = (0.45, 0.28) if LANES == LONG else (0.55, 0.4)
_JUDGED_ROWS, LEAST_ROWS = 64, 1024


def pays(h: Tensor, columns: int, is_sampled: bool = False) -> bool:
    """Whether skipping h's zeros is faster, in a product whose result has so many columns."""
    if not HAS_AVX2 or h.shape[0] < LEAST_ROWS or h.shape[1] < _BITS:
        return False
    sample = h.numpy(force=True)[:: h.shape[0] // _JUDGED_ROWS] != 0
    work = np.count_nonzero(sample) * ceil_div(columns, _BITS) * _BITS
    return bool(work < (_SAMPLED_LEVEL if is_sampled else _LEVEL) * sample.size * columns)


@leaf
def _transpose_bits(words: np.ndarray) -> None:
    """Transposes a 64 × 64 matrix of bits, by swapping the corners of ever smaller squares."""
    size, low = uint64(32), uint64(2**32 - 1)
    while size:
        i = uint64(0)
        while i < _BITS:
            upper, lower = words[i], words[i + size]
            swapped = ((upper >> size) ^ lower) & low
            words[i], words[i + size] = upper ^ (swapped << size), lower ^ swapped
            i = (i + size + uint64(1)) & ~size
        size >>= uint64(1)
        low ^= low << size


@leaf
def _mark(a: Left, rows: int, steps: int, words: np.ndarray) -> None:
    """Sets bit k of words[i] if a[i, k] is not zero. One of a's strides must be 1.

    If it is the row stride, `words` needs room for `rows` rounded up to a multiple of 64.
    """
    data, at, stride, step = a
    if step == 1:
        for i in range(rows):
            words[i] = nonzero_lanes(load(data, at + i * stride, steps, long_zeros()))
        return
    for i in range(0, rows, _BITS):
        for k in range(_BITS):
            count = (rows - i) * (k < steps)
            words[i + k] = nonzero_lanes(load(data, at + k * step + i, count, long_zeros()))
        _transpose_bits(words[i:])


@leaf
def _fill(panel: np.ndarray, b: Block, rows: int, count: int) -> None:
    for j in range(0, count, _BITS):
        source = b[0], b[1] + j, b[2]
        fill_panel(panel[j * _BITS :], source, rows, min(_BITS, count - j), _BITS, long_zeros())


@inline
def multiply_or_skip(
    a: Left,
    b: Block,
    c: Block,
    shape: tuple[int, int, int],
    accumulate: bool,
    skips: bool,
    scratch: np.ndarray,
    bf16: bool | None,
) -> None:
    """As `multiply`. With `skips`, which `pays` decides, it skips a's zeros and ignores `bf16`."""
    if skips:
        _multiply_skipping(a, b, c, shape, accumulate, scratch)
    else:
        multiply(a, b, c, shape, accumulate, scratch, bf16)


@kernel
def _multiply_skipping(
    a: Left, b: Block, c: Block, shape: tuple[int, int, int], accumulate: bool, panel: np.ndarray
) -> None:
    (data, _, stride, step), (rows, depth, columns) = a, shape
    words = np.empty(rows + _BITS, uint64)
    for k0 in range(0, depth, _BITS):
        first, steps, is_added = a[1] + k0 * step, min(_BITS, depth - k0), accumulate or k0 > 0
        _mark((data, first, stride, step), rows, steps, words)
        for j in range(0, columns, _WIDTH):
            count = min(_WIDTH, columns - j)
            _fill(panel, (b[0], b[1] + k0 * b[2] + j, b[2]), steps, count)
            for i in range(0, rows, _TOGETHER):
                at, is_pair = first + i * stride, _TOGETHER == 2 and i + 1 < rows
                for r in range(_TOGETHER * (step == 1)):
                    prefetch(data, at + (r + _TOGETHER) * stride, _BITS)
                    for line in range(0, _BITS * (j == 0), NARROW):  # for the next `_mark`
                        prefetch_far(data, at + r * stride + _BITS + line)
                bits = item(words, i) | item(words, i + is_pair)
                target = c[0], c[1] + i * c[2] + j, c[2]
                _rows((data, at, stride, step), bits, is_pair, panel, target, count, is_added)


@inline
def _rows(
    a: Left, bits: uint64, is_pair: bool, panel: np.ndarray, c: Block, count: int, is_added: bool
) -> None:
    """Computes one row of the product, or two with `is_pair`, over the steps set in `bits`."""
    (data, at, stride, step), is_wide = a, _WIDTH > _BITS and count > _BITS
    low = high = next_low = next_high = zero = long_zeros()
    for r in range(_TOGETHER):
        for j in range(0, _WIDTH, _BITS):
            prefetch(c[0], c[1] + r * c[2] + j, _BITS * (j < count))
    below = at + stride * is_pair
    while bits:
        k, bits = np.int64(trailing_zeros(bits)), bits & (bits - uint64(1))
        value, next_value = item(data, at + k * step), item(data, below + k * step)
        row = pinned(panel, k * _BITS)
        vector = load(row, 0, _BITS, zero)
        low, next_low = fma(value, vector, low, None), fma(next_value, vector, next_low, None)
        if is_wide:
            vector = load(row, _SQUARE, _BITS, zero)
            high = fma(value, vector, high, None)
            next_high = fma(next_value, vector, next_high, None)
    put(c[0], c[1], min(count, _BITS), low, is_added, _BITS, zero)
    if is_wide:
        put(c[0], c[1] + _BITS, count - _BITS, high, is_added, _BITS, zero)
    if is_pair:
        put(c[0], c[1] + c[2], min(count, _BITS), next_low, is_added, _BITS, zero)
    if is_pair and is_wide:
        put(c[0], c[1] + c[2] + _BITS, count - _BITS, next_high, is_added, _BITS, zero)


@kernel
def add_sampled(
    a: Block, b: Block, pattern: Block, c: Block, shape: tuple[int, int, int], panel: np.ndarray
) -> None:
    """c += a @ bᵀ, only where `pattern` is not zero: a sampled dense-dense product."""
    rows, depth, columns = shape
    words = np.empty(rows, uint64)
    for j in range(0, columns, _BITS):
        height = min(_BITS, columns - j)
        _mark((pattern[0], pattern[1] + j, pattern[2], 1), rows, height, words)
        for k in range(0, depth, _WIDTH):
            count = min(_WIDTH, depth - k)
            _fill(panel, (b[0], b[1] + j * b[2] + k, b[2]), height, count)
            for i in range(rows):
                at, to, bits = a[1] + i * a[2] + k, c[1] + i * c[2] + j, item(words, i)
                prefetch(c[0], to + c[2], _BITS)
                for ahead in range(0, _WIDTH, _BITS):
                    prefetch(a[0], at + a[2] + ahead, _BITS)
                a0, a1 = _quarter(a[0], at, 0, count), _quarter(a[0], at, 1, count)
                a2, a3 = _quarter(a[0], at, 2, count), _quarter(a[0], at, 3, count)
                while bits:
                    n, bits = np.int64(trailing_zeros(bits)), bits & (bits - uint64(1))
                    row = pinned(panel, n * _BITS)
                    products = a0 * _of_panel(row, 0) + a1 * _of_panel(row, 1)
                    if _WIDTH == _BITS or count > _BITS:
                        products = products + a2 * _of_panel(row, 2)
                        products = products + a3 * _of_panel(row, 3)
                    c[0][uint64(to + n)] += summed(products)


@inline
def _quarter(data: np.ndarray, at: int, index: int, count: int) -> Any:
    return load(data, at + index * HALF, count - index * HALF, half_zeros())


@inline
def _of_panel(row: np.ndarray, quarter: int) -> Any:
    square, column = divmod(quarter * HALF, _BITS)
    return load(row, square * _SQUARE + column, HALF, half_zeros())
