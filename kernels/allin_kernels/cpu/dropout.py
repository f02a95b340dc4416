"""Dropout and its mask on the CPU. `allin_kernels.dropout` defines the mask."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32, uint32
from torch import Tensor

from ..dropout import MULTIPLIER_1, MULTIPLIER_2, STRIDE, threshold_and_gain
from ..layout import Csr
from .compiling import inline, kernel, leaf
from .gemm import put
from .propagate import Sparse, sparse
from .runtime import Matrix, matrix, run
from .simd import LANES, Vector, item, load, splat, zeros

_COST = 30  # an element takes about as long as this many operations of a dense product

Dropout = tuple[int, int, float]  # seed, threshold and gain
RowMask = tuple[uint32, uint32, float32]  # a row's key, the least bits that are kept, and the gain


def dropout_of(seed: Tensor, probability: float) -> Dropout:
    return int(seed), *threshold_and_gain(probability)


def _mixed(builder: Any, bits: Any) -> Any:
    """Emits `mix` for a number or a vector in 32 bits, which numba would widen to 64."""
    for shift, multiplier in (16, MULTIPLIER_1), (15, MULTIPLIER_2), (15, 1):
        shifted = builder.xor(bits, builder.lshr(bits, bits.type(shift)))
        bits = builder.mul(shifted, bits.type(multiplier))
    return bits


@intrinsic
def _mix(_: Any, bits: Any) -> Any:
    return types.uint32(types.uint32), lambda _, builder, __, values: _mixed(builder, values[0])


@inline
def mask_of(row: int, dropout: Dropout) -> RowMask:
    seed, threshold, gain = dropout
    key = _mix(uint32(_mix(uint32(row + (seed >> 32))) ^ uint32(seed)))  # type: ignore[call-arg]
    # A threshold of 2²⁴ should keep nothing, but overflows in the shift, so its gain is zero.
    return key, uint32(threshold << 8), float32(gain * (threshold < 2**24))


@intrinsic
def gains(_: Any, mask: Any, column: Any) -> Any:
    """The mask for LANES elements of a row from `column` on: the gain if kept, else zero."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        key, least, gain = (builder.extract_value(values[0], i) for i in range(3))
        first = builder.add(key, builder.mul(builder.trunc(values[1], key.type), key.type(STRIDE)))
        offsets = ir.VectorType(key.type, LANES)([lane * STRIDE % 2**32 for lane in range(LANES)])
        bits = _mixed(builder, builder.add(splat(builder, first, LANES), offsets))
        is_kept = builder.icmp_unsigned(">=", bits, splat(builder, least, LANES))
        kept = splat(builder, gain, LANES)
        return builder.select(is_kept, kept, kept.type(None))

    return Vector(LANES)(mask, types.int64), emit


@leaf
def _drop(first: int, last: int, x: Matrix, width: int, dropout: Dropout, out: Matrix) -> None:
    whole = width - width % LANES
    for i in range(first, last):
        mask, at, to = mask_of(i, dropout), i * x[1], i * out[1]
        for j in range(0, whole, LANES):
            kept = load(x[0], at + j, LANES, zeros()) * gains(mask, j)
            put(out[0], to + j, LANES, kept, False, LANES, zeros())
        if whole < width:
            kept = load(x[0], at + whole, width - whole, zeros()) * gains(mask, whole)
            put(out[0], to + whole, width - whole, kept, False, LANES, zeros())


def drop(x: Tensor, seed: Tensor, probability: float, out: Tensor) -> None:
    given = matrix(x), x.shape[1], dropout_of(seed, probability), matrix(out)
    run(_drop, len(x), _COST * x.numel(), *given)


@kernel
def _kept_entries(csr: Sparse, dropout: Dropout, is_transposed: bool) -> Sparse:
    (offsets, columns, values), count = csr, np.uint64(0)
    rows = columns.max() + 1 if is_transposed and len(columns) else len(offsets)
    keys, (_, least, gain) = np.empty(rows, uint32), mask_of(0, dropout)
    for row in range(rows):
        keys[row] = mask_of(row, dropout)[0]
    starts, kept, scaled = np.zeros_like(offsets), np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(item(offsets, row), item(offsets, row + 1)):
            column = np.int64(item(columns, entry))
            i, j = (column, row) if is_transposed else (row, column)
            bits = _mix(uint32(item(keys, i) + j * STRIDE))  # type: ignore[call-arg]
            # A dropped entry is written and then overwritten, as a branch would be mispredicted.
            kept[count], scaled[count] = column, item(values, entry) * gain
            count += np.uint64(bits >= least)
        starts[row + 1] = count
    return starts, kept[:count], scaled[:count]


def drop_entries(csr: Csr, seed: Tensor, probability: float, is_transposed: bool) -> Csr:
    """Dropped entries are left out, which spares the products their work."""
    kept = _kept_entries(sparse(csr), dropout_of(seed, probability), is_transposed)
    return Csr(*map(torch.from_numpy, kept))
