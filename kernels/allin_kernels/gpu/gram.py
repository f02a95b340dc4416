"""Fᵀ H for every hop in one launch. Programs reduce spans of rows; there are no atomics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import ceil_div, row_major
from .common import Tile, choose_tile, dot, launch, load_tile, part, precision, store_tile
from .tuning import fastest

_PORTABLE = Tile(128, 64, 32, 8, 3)
_HOPPER = {
    "fp32": Tile(128, 64, 32, 4, 3),
    "tf32": Tile(128, 64, 16, 4, 4),
    "bf16": Tile(64, 64, 64, 4, 3),
}
PROGRAMS = 264  # two for each multiprocessor of an H100; more only add partial blocks to sum
_MIN_SPAN = 256


@triton.jit(do_not_specialize=["nodes", "span_rows"])
def gram_kernel(
    left: tl.tensor,
    left_stride: tl.tensor,
    right: tl.tensor,
    right_stride: tl.tensor,
    partial: tl.tensor,  # [spans, PARTS, A, B], or with COLUMN_MAJOR [spans, PARTS, B, A]
    spans: tl.tensor,  # [spans, 3], or None for equal spans of span_rows
    nodes: tl.tensor,
    span_rows: tl.tensor,
    LEFT_WIDTH: tl.constexpr,
    RIGHT_WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    COLUMN_MAJOR: tl.constexpr,
    GAIN: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    A: tl.constexpr = (LEFT_WIDTH + PARTS - 1) // PARTS
    B: tl.constexpr = (RIGHT_WIDTH + PARTS - 1) // PARTS
    DOWN: tl.constexpr = (A + ROWS - 1) // ROWS
    ACROSS: tl.constexpr = (B + COLUMNS - 1) // COLUMNS
    block, tile = tl.program_id(0) // (DOWN * ACROSS), tl.program_id(0) % (DOWN * ACROSS)
    span = block // PARTS
    if spans is None:
        start = span * span_rows
        stop = tl.minimum(start + span_rows, nodes)
    else:
        start = tl.load(spans + 3 * span).to(tl.int32)
        stop = tl.load(spans + 3 * span + 1).to(tl.int32)
    left_at, height = part(block % PARTS, LEFT_WIDTH, PARTS)
    right_at, width = part(block % PARTS, RIGHT_WIDTH, PARTS)
    a = tile // ACROSS * ROWS + tl.arange(0, ROWS)
    b = tile % ACROSS * COLUMNS + tl.arange(0, COLUMNS)

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(start, stop, DEPTH):
        rows = first + tl.arange(0, DEPTH)
        factors = load_tile(left + left_at, left_stride, rows, stop, a, height)  # [DEPTH, ROWS]
        values = load_tile(right + right_at, right_stride, rows, stop, b, width)
        total = dot(tl.trans(factors), values, total, PRECISION)
    total *= GAIN
    partial += block.to(tl.int64) * (A * B)
    if COLUMN_MAJOR:
        store_tile(partial, A, b, b < B, a, A, tl.trans(total))
    else:
        store_tile(partial, B, a, a < A, b, B, total)


def _tile(left: Tensor, right: Tensor, parts: int) -> Tile:
    tile = choose_tile(_PORTABLE, _HOPPER[precision(left, right)], parts, left, right)
    return tile.fitted(ceil_div(left.shape[1], parts), ceil_div(right.shape[1], parts), None)


def partial_grams(
    left: Tensor,
    right: Tensor,
    parts: int,
    spans: Tensor | None,
    column_major: bool,
    gain: float = 1.0,
    tile: Tile | None = None,
) -> Tensor:
    """One Gram block for each span of rows, in float32: [spans, parts, a, b], or [..., b, a]."""
    left, right, mode = row_major(left), row_major(right), precision(left, right)
    a, b = ceil_div(left.shape[1], parts), ceil_div(right.shape[1], parts)
    tile = tile or _tile(left, right, parts)
    per_span = parts * ceil_div(a, tile.rows) * ceil_div(b, tile.columns)
    wanted = max(1, PROGRAMS // max(1, per_span))
    span_rows = max(_MIN_SPAN, ceil_div(len(left), wanted * tile.depth) * tile.depth)
    count = ceil_div(len(left), span_rows) if spans is None else len(spans)
    shape = (b, a) if column_major else (a, b)
    partial = left.new_empty((count, parts, *shape), dtype=torch.float32)
    launch(
        gram_kernel, count * per_span,
        left, left.stride(0), right, right.stride(0), partial, spans, len(left), span_rows,
        left.shape[1], right.shape[1], parts, column_major, gain, mode, **tile.options(),
    )  # fmt: skip
    return partial


def gram(
    left: Tensor, right: Tensor, parts: int, column_major: bool = False, gain: float = 1.0
) -> Tensor:
    """`column_major` lays the blocks out so that `expand` can read them without a copy."""
    left, right = row_major(left), row_major(right)

    def run(tile: Tile, _: None) -> Tensor:
        partial = partial_grams(left, right, parts, None, column_major, gain, tile)
        # This sums at most PROGRAMS terms as a tree, which float64 would not measurably improve.
        blocks = partial[0] if len(partial) == 1 else partial.sum(0)
        return blocks.mT if column_major else blocks

    def by_cublas(_: None) -> Tensor:
        blocks = left.new_empty((left.shape[1], right.shape[1]), dtype=torch.float32)
        if left.dtype == torch.float32:
            return torch.mm(left.T, right, out=blocks)[None]
        return torch.mm(left.T, right, out_dtype=torch.float32, out=blocks)[None]

    is_plain = parts == 1 and gain == 1 and left.dtype == right.dtype
    shape = parts, left.shape[1], right.shape[1], right.dtype, precision(left, right), column_major
    tile = _tile(left, right, parts)
    return fastest("gram", run, tile, left, None, *shape, library=by_cublas if is_plain else None)
