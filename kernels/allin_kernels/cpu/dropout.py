"""The dropout mask on the CPU. `allin_kernels.dropout` defines it."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32, uint32
from torch import Tensor

from ..dropout import MULTIPLIER_1, MULTIPLIER_2, STRIDE, threshold_and_gain
from .compiling import kernel

Dropout = tuple[int, int, float]  # seed, threshold and gain


def dropout_of(seed: Tensor, probability: float) -> Dropout:
    return int(seed), *threshold_and_gain(probability)


@intrinsic
def _mix(_: Any, key: Any, column: Any) -> Any:
    """mix(key + column * STRIDE). numba's own arithmetic would widen the lanes to 64 bits."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        constant = values[0].type
        bits = builder.add(values[0], builder.mul(values[1], constant(STRIDE)))
        for shift, multiplier in (16, MULTIPLIER_1), (15, MULTIPLIER_2), (15, 1):
            shifted = builder.xor(bits, builder.lshr(bits, constant(shift)))
            bits = builder.mul(shifted, constant(multiplier))
        return bits

    return types.uint32(types.uint32, types.uint32), emit


@kernel
def fill_gains(gains: np.ndarray, row: int, seed: int, threshold: int, gain: float) -> None:
    zero = uint32(0)
    key = _mix(uint32(_mix(uint32(row + (seed >> 32)), zero) ^ uint32(seed)), zero)
    last_dropped = uint32((threshold << 8) - 1)  # the threshold is above 0, and at most 2²⁴
    for j in range(len(gains)):
        gains[j] = float32(gain) if _mix(key, uint32(j)) > last_dropped else float32(0)
