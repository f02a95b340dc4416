"""F G for every hop in one launch, and the projection X C, which adds its column sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import SPAN_ROWS, ceil_div, row_major
from .common import Tile, choose_tile, dot, launch, load_tile, part, precision, store_tile
from .tuning import fastest

_PORTABLE = Tile(128, 64, 32, 8, 3)
_HOPPER = {  # at ogbn-arxiv's size, these run at 80% to 95% of the rate of a copy
    "fp32": Tile(128, 64, 32, 8, 3),
    "tf32": Tile(128, 64, 32, 8, 3),
    "bf16": Tile(64, 64, 64, 4, 3),
}


@triton.jit
def product_tile(
    left: tl.tensor,
    left_stride: tl.tensor,
    rows: tl.tensor,
    stop: tl.tensor,
    block: tl.tensor,  # [width, A]
    columns: tl.tensor,
    width: tl.tensor,
    depth: tl.tensor,
    A: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for first in range(0, A, DEPTH):
        inner = first + tl.arange(0, DEPTH)
        factors = load_tile(left, left_stride, rows, stop, inner, depth)
        weights = load_tile(block, A, columns, width, inner, depth)  # [COLUMNS, DEPTH]
        total = dot(factors, tl.trans(weights), total, PRECISION)
    return total


@triton.jit(do_not_specialize=["nodes"])
def expand_kernel(
    left: tl.tensor,
    left_stride: tl.tensor,
    blocks: tl.tensor,  # [graphs, PARTS, B, A]: tensor cores want TF32 contiguous in depth
    out: tl.tensor,
    out_stride: tl.tensor,
    addend: tl.tensor,  # laid out as out, which it may be; or None
    sums: tl.tensor,  # [row tiles, OUT_WIDTH] float64, or None
    spans: tl.tensor,  # [spans, 3], or None for one graph
    nodes: tl.tensor,
    LEFT_WIDTH: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    SPAN_TILES: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    A: tl.constexpr = (LEFT_WIDTH + PARTS - 1) // PARTS
    B: tl.constexpr = (OUT_WIDTH + PARTS - 1) // PARTS
    ACROSS: tl.constexpr = (B + COLUMNS - 1) // COLUMNS
    row_tile, index = tl.program_id(0) // (PARTS * ACROSS), tl.program_id(0) // ACROSS % PARTS
    if spans is None:
        start, stop = row_tile * ROWS, nodes
    else:
        span = spans + 3 * (row_tile // SPAN_TILES)
        start = tl.load(span).to(tl.int32) + row_tile % SPAN_TILES * ROWS
        stop = tl.load(span + 1).to(tl.int32)
        blocks += tl.load(span + 2) * (PARTS * A * B)
    if start < stop:
        left_at, depth = part(index, LEFT_WIDTH, PARTS)
        out_at, width = part(index, OUT_WIDTH, PARTS)
        block = blocks + index.to(tl.int64) * (A * B)
        rows = start + tl.arange(0, ROWS)
        columns = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)

        total = product_tile(
            left + left_at, left_stride, rows, stop, block, columns, width, depth,
            A, DEPTH, PRECISION,
        )  # fmt: skip
        if addend is not None:
            total += load_tile(addend + out_at, out_stride, rows, stop, columns, width)
        store_tile(out + out_at, out_stride, rows, rows < stop, columns, width, total)
        if sums is not None:
            at = row_tile.to(tl.int64) * OUT_WIDTH + out_at + columns
            tl.store(sums + at, tl.sum(total.to(tl.float64), 0), columns < width)


def depth_major(blocks: Tensor, like: Tensor) -> Tensor:
    transposed = blocks.mT
    if transposed.dtype == like.dtype and transposed.is_contiguous():
        return transposed
    return like.new_empty(transposed.shape).copy_(transposed)


def _launch(
    left: Tensor,
    blocks: Tensor,
    out: Tensor,
    mode: str,
    spans: Tensor | None = None,
    addend: Tensor | None = None,
    with_sums: bool = False,
) -> Tensor | None:
    left, (parts, a, b) = row_major(left), blocks.shape[-3:]

    def run(tile: Tile, out: Tensor) -> Tensor | None:
        span_tiles = SPAN_ROWS // tile.rows
        row_tiles = ceil_div(len(left), tile.rows) if spans is None else len(spans) * span_tiles
        sums = out.new_empty((row_tiles, out.shape[1]), dtype=torch.float64) if with_sums else None
        launch(
            expand_kernel, row_tiles * parts * ceil_div(b, tile.columns),
            left, left.stride(0), depth_major(blocks, out), out, out.stride(0), addend, sums, spans,
            len(left), left.shape[1], out.shape[1], parts, span_tiles, mode, **tile.options(),
        )  # fmt: skip
        return sums

    def by_cublas(out: Tensor) -> None:
        right = blocks[0].to(out.dtype)
        if addend is None:
            torch.mm(left, right, out=out)
        else:
            torch.addmm(addend, left, right, out=out)

    tile = choose_tile(_PORTABLE, _HOPPER[mode], parts, left, out).fitted(None, b, a)
    is_plain = parts == 1 and spans is None and not with_sums and left.dtype == out.dtype
    shape = parts, a, b, mode, spans is None, addend is None, with_sums
    return fastest("expand", run, tile, left, out, *shape, library=by_cublas if is_plain else None)


def expand(left: Tensor, blocks: Tensor, out: Tensor, spans: Tensor | None = None) -> None:
    """With `spans`, blocks has a leading axis of graphs, and only those rows are written."""
    _launch(left, blocks, out, precision(left, out), spans)


def add_product(addend: Tensor, left: Tensor, right: Tensor, out: Tensor) -> None:
    """out = addend + left @ right. `addend` has out's strides, and may be `out`."""
    _launch(left, right[None], out, precision(left, out), addend=addend)


def project(x: Tensor, basis: Tensor, out: Tensor) -> Tensor:
    # Never TF32: centring comes next, and would leave little of a column near 2015.
    sums = _launch(x, basis[None], out, "fp32", with_sums=True)
    assert sums is not None
    return sums.sum(0)
