"""The dropout mask on the CPU. `allin_kernels.dropout` defines it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32, uint32
from torch import Tensor

from ..dropout import MULTIPLIER_1, MULTIPLIER_2, STRIDE, threshold_and_gain
from .compiling import inline
from .simd import LANES, Vector, splat

Dropout = tuple[int, int, float]  # seed, threshold and gain
RowMask = tuple[uint32, uint32, float32]  # a row's key, the least bits that are kept, and the gain


def dropout_of(seed: Tensor, probability: float) -> Dropout:
    return int(seed), *threshold_and_gain(probability)


def _mixed(builder: Any, bits: Any) -> Any:
    """Of a number or a vector. numba's own arithmetic would widen it to 64 bits."""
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
    # A threshold of 2²⁴ keeps nothing, and does not fit.
    return key, uint32(threshold << 8), float32(gain * (threshold < 2**24))


@intrinsic
def gains(_: Any, mask: Any, column: Any) -> Any:
    """What multiplies LANES elements of a row, from `column` on."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        key, least, gain = (builder.extract_value(values[0], i) for i in range(3))
        first = builder.add(key, builder.mul(builder.trunc(values[1], key.type), key.type(STRIDE)))
        offsets = ir.VectorType(key.type, LANES)([lane * STRIDE % 2**32 for lane in range(LANES)])
        bits = _mixed(builder, builder.add(splat(builder, first, LANES), offsets))
        is_kept = builder.icmp_unsigned(">=", bits, splat(builder, least, LANES))
        kept = splat(builder, gain, LANES)
        return builder.select(is_kept, kept, kept.type(None))

    return Vector(LANES)(mask, types.int64), emit
