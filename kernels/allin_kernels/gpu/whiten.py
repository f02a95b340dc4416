"""Centring, whitening and evening within each graph, with the Cholesky factor in registers.

One program takes one part of one graph. It reads those rows up to four times, from the cache.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..layout import EVENING_FLOOR, LEAST_SHIFT, NOISE_FLOOR, row_major
from .common import Rows, dot, launch, load_tile, power_of_2, store_tile
from .tuning import fastest

_TILE = Rows(32, 4)


@triton.jit
def _inverse_root(gram: tl.tensor, shift: tl.tensor, RANK: tl.constexpr) -> tl.tensor:
    """L⁻ᵀ, where L Lᵀ = gram + shift, by elimination on [gram + shift | I]."""
    index = tl.arange(0, gram.shape[0])
    lower = (index[:, None] == index[None, :]).to(tl.float32)
    work, scales = gram + shift * lower, tl.zeros((gram.shape[0],), tl.float32)
    for j in range(RANK):
        pivots = tl.sum(tl.where((index == j)[:, None], work, 0.0), 0)
        diagonal = tl.sum(tl.where(index == j, pivots, 0.0))
        # In exact arithmetic no pivot is below the shift. A smaller one is rounding noise.
        is_signal = diagonal > shift / 2
        inverse = tl.where(is_signal, 1 / tl.where(is_signal, diagonal, 1.0), 0.0)
        gains = tl.where(index > j, pivots * inverse, 0.0)[:, None]
        work -= gains * pivots[None, :]
        lower -= gains * tl.sum(tl.where((index == j)[:, None], lower, 0.0), 0)[None, :]
        scales = tl.where(index == j, tl.sqrt(inverse), scales)
    return tl.trans(lower * scales[:, None])


@triton.jit
def _centred(
    t: tl.tensor,
    stride: tl.tensor,
    rows: tl.tensor,
    stop: tl.tensor,
    mean: tl.tensor,
    RANK: tl.constexpr,
) -> tl.tensor:
    tile = load_tile(t, stride, rows, stop, tl.arange(0, mean.shape[0]), RANK)
    return tl.where((rows < stop)[:, None], tile - mean[None, :], 0.0)


@triton.jit
def whiten_kernel(
    t: tl.tensor,
    t_stride: tl.tensor,
    y: tl.tensor,  # or None
    y_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    ptr: tl.tensor,
    RIDGE: tl.constexpr,
    NOISE: tl.constexpr,
    EVENING: tl.constexpr,
    LEAST: tl.constexpr,
    PARTS: tl.constexpr,
    RANK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    graph, at = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS * RANK
    start, stop = tl.load(ptr + graph).to(tl.int32), tl.load(ptr + graph + 1).to(tl.int32)
    places, columns, size = tl.arange(0, ROWS), tl.arange(0, COLUMNS), tl.maximum(stop - start, 1)
    least = tl.full((), LEAST, tl.float32)
    t += at

    mean = tl.zeros((COLUMNS,), tl.float32)
    if y is None:
        sums = tl.zeros((COLUMNS,), tl.float64)
        for first in range(start, stop, ROWS):
            tile = load_tile(t, t_stride, first + places, stop, columns, RANK)
            sums += tl.sum(tile.to(tl.float64), 0)
        mean = (sums / size).to(tl.float32)

    gram = tl.zeros((COLUMNS, COLUMNS), tl.float32)
    for first in range(start, stop, ROWS):
        tile = _centred(t, t_stride, first + places, stop, mean, RANK)
        if y is None:
            left = tile
        else:
            left = load_tile(y + at, y_stride, first + places, stop, columns, RANK)
        gram = dot(tl.trans(left), tile, gram, "fp32")
    trace = tl.sum(tl.where(columns[:, None] == columns[None, :], gram, 0.0))
    floor = NOISE * (trace + size * tl.sum(mean * mean)) if y is None else 0.0
    root = _inverse_root(gram, (RIDGE * trace + floor) / RANK + least, RANK)

    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    if y is None:
        squares = tl.zeros((ROWS, COLUMNS), tl.float32)
        for first in range(start, stop, ROWS):
            tile = dot(_centred(t, t_stride, first + places, stop, mean, RANK), root, zeros, "fp32")
            squares += tile * tile
        typical = tl.sqrt(tl.sum(squares) / size)
    for first in range(start, stop, ROWS):
        rows = first + places
        tile = dot(_centred(t, t_stride, rows, stop, mean, RANK), root, zeros, "fp32")
        if y is None:
            lengths = tl.sqrt(tl.sum(tile * tile, 1))
            tile *= (typical / (lengths + EVENING * typical + least))[:, None]
        store_tile(out + at, out_stride, rows, rows < stop, columns, RANK, tile)


def whiten(t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float, out: Tensor) -> None:
    """For parts of at most WHITENED_ON_CHIP columns."""
    t, y, rank = row_major(t), None if y is None else row_major(y), t.shape[1] // parts

    def run(tile: Rows, out: Tensor) -> None:
        # Without maxnreg, ptxas may spill a register or two to fit one more program.
        launch(
            whiten_kernel, (len(ptr) - 1) * parts,
            t, t.stride(0), y, 0 if y is None else y.stride(0), out, out.stride(0), ptr,
            ridge, NOISE_FLOOR, EVENING_FLOOR, LEAST_SHIFT, parts, rank, tile.rows,
            max(16, power_of_2(rank)), num_warps=tile.warps, num_stages=1, maxnreg=255,
        )  # fmt: skip

    fastest("whiten", run, _TILE, t, out, parts, rank, y is None)
