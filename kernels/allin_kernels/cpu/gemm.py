"""The one matrix product behind every dense CPU kernel: a 6 × LANES tile held in registers.

`bf16` is None or True, and not a bool, so that numba compiles the two apart and a CPU without
bfloat16 never meets those instructions. True rounds the operands, and sums stay in float32.
"""

from typing import Any

import numpy as np

from .compiling import inline, kernel, leaf
from .simd import (
    HALF,
    LANES,
    NARROW,
    SHORT,
    fma,
    half_zeros,
    item,
    load,
    narrow_zeros,
    paired_across,
    paired_along,
    prefetch,
    prefetch_far,
    short_zeros,
    store,
    transposed,
    zeros,
)

Left = tuple[np.ndarray, int, int, int]  # data, offset, row stride and column stride
Block = tuple[np.ndarray, int, int]  # data, offset and row stride
Tiles = tuple[int, int, int, int]  # rows, depth, columns, and s: a's tile i starts at 6 i s

TILE = 6  # rows
DEPTH = 128  # a DEPTH × LANES panel is at most 32 KB, and stays in the L1 cache
_PANEL, _PACKED_ROWS = DEPTH * LANES, 384
_PAIRED_STRIDE = _PACKED_ROWS + 16  # not a multiple of 512 bytes, or rows would collide in cache
# A transposed left operand reads a new cache line at each step. With narrow panels it is read many
# times, so packing it first in the tiles' order makes the product 1.1 to 1.3 times as fast.
_PACKS = LANES == NARROW
# With wide vectors a step has time for a second prefetch, which makes a tall Fᵀ H 1.2 times as
# fast, and to read a small right operand straight from the L2 cache, without copying it to a panel.
_IS_WIDE = LANES > NARROW
_CACHED = 2**17  # floats
_SHALLOW = 84  # the depth at which a transposed left operand fits the L1 cache beside the panel
_MOST_NARROW = HALF if HALF < LANES else SHORT  # columns


@inline
def part(width: int, parts: int, index: int) -> tuple[int, int]:
    """Start and size of one part, as in torch.tensor_split."""
    size, extra = divmod(width, parts)
    return index * size + min(index, extra), size + (index < extra)


@inline
def padded(count: int) -> int:
    """Rounds a count up to whole vectors, which need no masks."""
    return (count + SHORT - 1) // SHORT * SHORT


@inline
def dot(a: np.ndarray, a_at: int, b: np.ndarray, b_at: int, count: int) -> np.float32:
    total = np.float32(0)
    for j in range(count):
        total += item(a, a_at + j) * item(b, b_at + j)
    return total


@kernel
def aligned(size: int) -> np.ndarray:
    spare = np.empty(size + 16, np.float32)
    start = (64 - np.int64(spare.ctypes.data) % 64) // 4
    return spare[start : start + size]


@inline
def _is_aligned(b: Block) -> bool:
    """Whether every row starts on a cache line."""
    return (np.int64(b[0].ctypes.data) // 4 + b[1]) % NARROW == 0 and b[2] % NARROW == 0


@kernel
def workspace(bf16: bool | None) -> np.ndarray:
    return aligned(_PANEL + DEPTH * _PAIRED_STRIDE * (_PACKS or bf16 is not None))


@leaf
def multiply(
    a: Left,
    b: Block,
    c: Block,
    shape: tuple[int, int, int],
    accumulate: bool,
    scratch: np.ndarray,
    bf16: bool | None,
) -> None:
    """c = a @ b or c += a @ b, of `shape` (rows, depth, columns). `scratch` is a `workspace`.

    c must not overlap a or b.
    """
    if bf16 is None:
        multiply_upper(a, b, c, shape, accumulate, scratch, -shape[0])
    if bf16 is not None:
        _multiply_rounded(a, b, c, shape, accumulate, scratch, bf16)


@leaf
def multiply_upper(
    a: Left,
    b: Block,
    c: Block,
    shape: tuple[int, int, int],
    accumulate: bool,
    scratch: np.ndarray,
    diagonal: int,
) -> None:
    """As `multiply` in float32, but it may skip what torch.triu(c, diagonal) would clear."""
    rows, depth, columns = shape
    is_packed = _PACKS and a[3] != 1 and columns > 2 * LANES
    band = _PACKED_ROWS if is_packed else max(rows, 1)
    is_direct = _IS_WIDE and depth * b[2] <= _CACHED and columns % LANES == 0 and _is_aligned(b)
    # `most` sets the order of the sums, so it must not depend on an address, as `is_direct` does.
    most = _SHALLOW if _IS_WIDE and a[3] != 1 and DEPTH < depth <= 2 * DEPTH else DEPTH
    for k0 in range(0, max(depth, 1), most):
        for i in range(0, rows, band):
            height, steps = min(band, rows - i), min(most, depth - k0)
            left, apart = (a[0], a[1] + i * a[2] + k0 * a[3], a[2], a[3]), a[2]
            if is_packed:
                left, apart = _packed(left, height, steps, scratch), steps
            for j in range(max(0, i + diagonal) // LANES * LANES, columns, LANES):
                count, source = min(LANES, columns - j), (b[0], b[1] + k0 * b[2] + j, b[2])
                if not is_direct:
                    fill_panel(scratch, source, steps, count, LANES, zeros())
                    source = scratch, 0, LANES
                target, is_added = (c[0], c[1] + i * c[2] + j, c[2]), accumulate or k0 > 0
                size = min(height, j + count - diagonal - i), steps, count, apart
                if count > _MOST_NARROW:
                    _tiles(left, source, target, size, is_added, None)
                else:
                    _narrow_tiles(left, source, target, size, is_added)


@leaf
def _multiply_rounded(
    a: Left,
    b: Block,
    c: Block,
    shape: tuple[int, int, int],
    accumulate: bool,
    scratch: np.ndarray,
    bf16: bool,
) -> None:
    rows, depth, columns = shape
    for i in range(0, rows, _PACKED_ROWS):
        height = min(_PACKED_ROWS, rows - i)
        for k0 in range(0, max(depth, 1), 2 * DEPTH):
            steps, at = min(2 * DEPTH, depth - k0), a[1] + i * a[2] + k0 * a[3]
            left = _pair_left((a[0], at, a[2], a[3]), height, steps, scratch)
            for j in range(0, columns, LANES):
                count, target = min(LANES, columns - j), (c[0], c[1] + i * c[2] + j, c[2])
                _pair_rows((b[0], b[1] + k0 * b[2] + j, b[2]), steps, count, (scratch, 0, LANES))
                size = height, (steps + 1) // 2, count, left[2]
                _tiles(left, (scratch, 0, LANES), target, size, accumulate or k0 > 0, bf16)


@inline
def fill_panel(panel: np.ndarray, b: Block, rows: int, count: int, span: int, zero: Any) -> None:
    """Copies `count` columns of b into a panel of [rows, span]. `zero` has `span` lanes."""
    if count == span:
        for k in range(rows):
            store(panel, k * span, span, load(b[0], b[1] + k * b[2], span, zero))
    else:
        for k in range(rows):
            store(panel, k * span, span, load(b[0], b[1] + k * b[2], count, zero))


@leaf
def transpose(source: Block, rows: int, columns: int, out: np.ndarray, stride: int) -> None:
    """Writes the transpose to `out`, [padded(columns), stride], with stride ≥ padded(rows)."""
    for i in range(0, rows, SHORT):
        for j in range(0, columns, SHORT):
            tile = source[0], source[1] + i * source[2] + j, source[2], rows - 1 - i, columns - j
            eight = transposed((
                _row(tile, 0), _row(tile, 1), _row(tile, 2), _row(tile, 3),
                _row(tile, 4), _row(tile, 5), _row(tile, 6), _row(tile, 7),
            ))  # fmt: skip
            for k in range(SHORT):
                store(out, (j + k) * stride + i, SHORT, eight[k])


@inline
def _row(tile: tuple[np.ndarray, int, int, int, int], i: int) -> Any:
    """Loads row i of a tile, or the last row if the tile has fewer."""
    data, at, stride, last, count = tile
    return load(data, at + min(i, last) * stride, count, short_zeros())


@inline
def _packed(a: Left, rows: int, depth: int, scratch: np.ndarray) -> Left:
    """Copies a transposed `a` into `scratch`, behind the panel, as [tiles, depth, 6]."""
    data, at, _, step = a
    for i in range(0, rows, 6):
        for k in range(depth):
            prefetch(data, at + k * step + i + 32, 1)
            six = load(data, at + k * step + i, min(6, rows - i), narrow_zeros())
            store(scratch, _PANEL + i * depth + 6 * k, 8, six)  # a whole register needs no mask
    return scratch, _PANEL, 1, 6


@leaf
def _pair_rows(source: Block, rows: int, count: int, target: Block) -> None:
    """Rounds rows 2 k and 2 k + 1 to bfloat16, and interleaves them as row k of `target`."""
    data, at, stride = source
    for k in range(0, rows, 2):
        first = load(data, at + k * stride, count, zeros())
        second = load(data, at + (k + 1) * stride, count * (k + 1 < rows), zeros())
        store(target[0], target[1] + k // 2 * target[2], LANES, paired_across(first, second))


@inline
def _pair_left(a: Left, rows: int, depth: int, scratch: np.ndarray) -> Left:
    """Copies `a` behind the panel, as pairs of bfloat16 along its depth. One stride must be 1."""
    data, at, stride, step = a
    if step != 1:
        for i in range(0, rows, LANES):
            target = scratch, _PANEL + i, _PAIRED_STRIDE
            _pair_rows((data, at + i, step), depth, min(LANES, rows - i), target)
        return scratch, _PANEL, 1, _PAIRED_STRIDE
    for i in range(rows):
        for k in range(0, depth, 2 * LANES):
            first = load(data, at + i * stride + k, depth - k, zeros())
            second = load(data, at + i * stride + k + LANES, depth - k - LANES, zeros())
            store(scratch, _PANEL + i * DEPTH + k // 2, LANES, paired_along(first, second))
    return scratch, _PANEL, DEPTH, 1


@leaf
def _tiles(
    a: Left,
    panel: Block,
    c: Block,
    shape: Tiles,
    accumulate: bool,
    bf16: bool | None,
) -> None:
    _tile_loop(a, panel, c, shape, accumulate, bf16, LANES, zeros())


@leaf
def _narrow_tiles(a: Left, panel: Block, c: Block, shape: Tiles, accumulate: bool) -> None:
    if _MOST_NARROW == SHORT or shape[2] <= SHORT:
        _tile_loop(a, panel, c, shape, accumulate, None, SHORT, short_zeros())
    elif shape[2] <= NARROW:
        _tile_loop(a, panel, c, shape, accumulate, None, NARROW, narrow_zeros())
    else:
        _tile_loop(a, panel, c, shape, accumulate, None, HALF, half_zeros())


@inline
def _tile_loop(
    a: Left,
    panel: Block,
    c: Block,
    shape: Tiles,
    accumulate: bool,
    bf16: bool | None,
    span: int,
    zero: Any,
) -> None:
    """Multiplies `a` by one panel, six rows at a time. `zero` is a vector of `span` lanes."""
    a_data, a_at, a_row, a_step = a
    b_data, b_at, b_row = panel[0], panel[1], panel[2] if _IS_WIDE and span == LANES else LANES
    c_data, c_at, c_row = c
    rows, steps, count, apart = shape
    ahead = 6 * a_row if a_step == 1 else 32  # the next tile's rows, or their next cache lines
    far = 2 * ahead
    if _IS_WIDE and a_step != 1:  # a few steps on, and the same columns under the next panel
        ahead, far = 8 * a_step, steps * a_step
    prefetches = span > SHORT  # the shortest steps have no time to spare for prefetches
    for i in range(0, rows, 6):
        last = min(6, rows - i) - 1  # a short tile repeats its last row
        at, to = a_at + i * apart, c_at + i * c_row
        r1, r2, r3 = min(1, last) * a_row, min(2, last) * a_row, min(3, last) * a_row
        r4, r5 = min(4, last) * a_row, last * a_row
        for r in range(6 * prefetches):  # the stores below would otherwise wait for these lines
            prefetch(c_data, to + r * c_row, span)
        t0 = t1 = t2 = t3 = t4 = t5 = zero
        for k in range(steps):
            prefetch(a_data, at + ahead + (k & 7) * a_row, np.int64(prefetches))
            if _IS_WIDE and span == LANES:
                prefetch_far(a_data, at + far + (k & 7) * a_row)
            vector = load(b_data, b_at + k * b_row, span, zero)
            t0 = fma(item(a_data, at), vector, t0, bf16)
            t1 = fma(item(a_data, at + r1), vector, t1, bf16)
            t2 = fma(item(a_data, at + r2), vector, t2, bf16)
            t3 = fma(item(a_data, at + r3), vector, t3, bf16)
            t4 = fma(item(a_data, at + r4), vector, t4, bf16)
            t5 = fma(item(a_data, at + r5), vector, t5, bf16)
            at += a_step
        put(c_data, to, count, t0, accumulate, span, zero)
        if last >= 1:
            put(c_data, to + c_row, count, t1, accumulate, span, zero)
        if last >= 2:
            put(c_data, to + 2 * c_row, count, t2, accumulate, span, zero)
        if last >= 3:
            put(c_data, to + 3 * c_row, count, t3, accumulate, span, zero)
        if last >= 4:
            put(c_data, to + 4 * c_row, count, t4, accumulate, span, zero)
        if last >= 5:
            put(c_data, to + 5 * c_row, count, t5, accumulate, span, zero)


@inline
def put(
    data: np.ndarray, at: int, count: int, vector: Any, accumulate: bool, span: int, zero: Any
) -> None:
    if count == span:  # a masked store is slow before AVX-512
        store(data, at, span, vector + load(data, at, span, zero) if accumulate else vector)
    else:
        store(data, at, count, vector + load(data, at, count, zero) if accumulate else vector)
