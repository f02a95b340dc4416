"""A product that skips the zeros of its left operand, of which ReLU and dropout leave many.

The entries of a block are listed once, by the panel of the right operand that each multiplies.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ..layout import ceil_div
from .compiling import kernel
from .gemm import Block, fill_panel, put
from .simd import (
    HAS_AVX2,
    LANES,
    LONG,
    NARROW,
    fma,
    item,
    load,
    long_zeros,
    nonzero_lanes,
    prefetch,
)

_SPAN = LONG  # a panel's depth and width. Its 16 KB stay in the L1 cache
# With AVX2 it is twice as fast as the dense product at a quarter, and level at 0.58.
# Wider vectors halve the dense product's time, but not this one's.
_MOST_DENSITY = 0.55 if HAS_AVX2 and LANES == NARROW else 0.0
_SAMPLED_ROWS, LEAST_ROWS = 64, 1024

# For each panel and row of the left operand: a count, and room for _SPAN entries.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # counts, places in the panel, and values


def pays(h: Tensor, columns: int) -> bool:
    """Whether h is worth skipping through, in a product that has so many columns."""
    if not _MOST_DENSITY or h.shape[0] < LEAST_ROWS:
        return False
    sample = h.numpy(force=True)[:: h.shape[0] // _SAMPLED_ROWS] != 0
    work = np.count_nonzero(sample) * ceil_div(columns, _SPAN) * _SPAN
    return bool(work < _MOST_DENSITY * sample.size * columns)


@kernel
def room_for(rows: int, columns: int) -> Entries:
    lists = (rows + _SPAN) * (columns + _SPAN) // _SPAN
    size = lists * _SPAN
    return np.empty(lists, np.int32), np.empty(size, np.uint16), np.empty(size, np.float32)


@kernel
def list_entries(a: Block, rows: int, columns: int, is_transposed: bool, entries: Entries) -> None:
    """Of `a`, which is [rows, columns], or of its transpose."""
    (data, at, stride), (counts, places, values), one = a, entries, np.uint64(1)
    counts[:] = 0
    for i in range(rows):
        for j in range(0, columns, _SPAN):
            start = at + i * stride + j
            prefetch(data, start + 2 * stride, _SPAN)
            lanes = nonzero_lanes(load(data, start, columns - j, long_zeros()))
            if is_transposed:
                first, place = i // _SPAN * columns + j, i % _SPAN * _SPAN
                while lanes:
                    k = np.int64(trailing_zeros(lanes))
                    end = np.uint64((first + k) * _SPAN + item(counts, first + k))
                    places[end], values[end] = place, item(data, start + k)
                    counts[np.uint64(first + k)] += 1
                    lanes &= lanes - one
            else:
                own = j // _SPAN * rows + i
                end = np.uint64(own * _SPAN)
                while lanes:
                    k = np.int64(trailing_zeros(lanes))
                    places[end], values[end] = k * _SPAN, item(data, start + k)
                    end += one
                    lanes &= lanes - one
                counts[own] = np.int64(end) - own * _SPAN


@kernel
def multiply_listed(
    a: Entries, b: Block, c: Block, shape: tuple[int, int, int], accumulate: bool, panel: np.ndarray
) -> None:
    """As `multiply`."""
    (counts, places, values), (rows, depth, columns), zero = a, shape, long_zeros()
    for j in range(0, columns, _SPAN):
        count = min(_SPAN, columns - j)
        for k0 in range(0, depth, _SPAN):
            source = b[0], b[1] + k0 * b[2] + j, b[2]
            fill_panel(panel, source, min(_SPAN, depth - k0), count, _SPAN, zero)
            for i in range(rows):
                own, to, total = k0 // _SPAN * rows + i, c[1] + i * c[2] + j, zero
                for entry in range(own * _SPAN, own * _SPAN + item(counts, own)):
                    vector = load(panel, item(places, entry), _SPAN, zero)
                    total = fma(item(values, entry), vector, total, None)
                put(c[0], to, count, total, accumulate or k0 > 0, _SPAN, zero)
