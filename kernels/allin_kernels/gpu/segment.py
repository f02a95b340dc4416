"""Q Kᵀ V within each graph of a batch: small graphs on chip, large ones by gram and expand."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import PADDING, Segments, ceil_div, row_major
from .common import Tile, choose_tile, dot, launch, load_tile, part, precision, store_tile
from .expand import expand
from .gram import partial_grams
from .tuning import fastest

_PORTABLE = Tile(32, 64, 32, 4, 2)
_HOPPER = {  # the fastest on molecules; in fp32, a greater depth spills
    "fp32": Tile(32, 64, 16, 2, 2),
    "tf32": Tile(32, 64, 128, 4, 1),
    "bf16": Tile(32, 64, 128, 4, 1),
}


@triton.jit(do_not_specialize=["nodes"])
def small_graphs_kernel(
    q: tl.tensor,
    q_stride: tl.tensor,
    k: tl.tensor,
    k_stride: tl.tensor,
    v: tl.tensor,
    v_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    bounds: tl.tensor,  # [nodes, 2]: see Segments
    nodes: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A tile of rows may span several graphs, so nothing is padded. A mask keeps them apart."""
    RANK: tl.constexpr = (KEY_WIDTH + PARTS - 1) // PARTS
    ACROSS: tl.constexpr = ((VALUE_WIDTH + PARTS - 1) // PARTS + COLUMNS - 1) // COLUMNS
    index = tl.program_id(0) // ACROSS % PARTS
    key_at, rank = part(index, KEY_WIDTH, PARTS)
    value_at, width = part(index, VALUE_WIDTH, PARTS)
    rows = tl.program_id(0) // (PARTS * ACROSS) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    starts = tl.load(bounds + 2 * rows.to(tl.int64), rows < nodes, other=0)
    stops = tl.load(bounds + 2 * rows.to(tl.int64) + 1, rows < nodes, other=0)
    is_small, stop = starts < stops, tl.max(stops)

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(tl.min(tl.where(is_small, starts, nodes)), stop, ROWS):
        mates = first + tl.arange(0, ROWS)
        scores = tl.zeros((ROWS, ROWS), tl.float32)
        for depth in range(0, RANK, DEPTH):
            inner = depth + tl.arange(0, DEPTH)
            queries = load_tile(q + key_at, q_stride, rows, stop, inner, rank)
            keys = load_tile(k + key_at, k_stride, mates, stop, inner, rank)
            scores = dot(queries, tl.trans(keys), scores, PRECISION)
        is_mate = (starts[:, None] <= mates[None, :]) & (mates[None, :] < stops[:, None])
        values = load_tile(v + value_at, v_stride, mates, stop, columns, width)
        # The mask's zeros would still carry a NaN to other graphs, so it moves into the scores.
        is_finite = tl.abs(values) < float("inf")
        has_fault = tl.min(is_finite.to(tl.int32), 1) == 0
        scores = tl.where(has_fault[None, :], float("nan"), scores)
        values = tl.where(is_finite, values, 0.0)
        total = dot(tl.where(is_mate, scores, 0.0), values, total, PRECISION)
    store_tile(out + value_at, out_stride, rows, is_small, columns, width, total)


def segment_product(
    q: Tensor, k: Tensor, v: Tensor, parts: int, segments: Segments, out: Tensor
) -> None:
    _, bounds, spans, first_span = segments.scheduled()
    assert spans is not None and first_span is not None
    q, k, v = row_major(q), row_major(k), row_major(v)
    rank, width, mode = ceil_div(k.shape[1], parts), ceil_div(v.shape[1], parts), precision(q, k, v)
    tile = choose_tile(_PORTABLE, _HOPPER[mode], parts, q, k, v).fitted(None, width, rank)

    def run(tile: Tile, out: Tensor) -> None:
        across = parts * ceil_div(width, tile.columns)
        launch(
            small_graphs_kernel, ceil_div(len(q), tile.rows) * across,
            q, q.stride(0), k, k.stride(0), v, v.stride(0), out, out.stride(0), bounds, len(q),
            k.shape[1], v.shape[1], parts, mode, **tile.options(),
        )  # fmt: skip

    fastest("segment", run, tile, v, out, parts, rank, width, mode)
    if len(spans) > PADDING and out.numel():
        partial = partial_grams(k, v, parts, spans[PADDING:], column_major=True)
        if partial.numel():
            partial = torch.segment_reduce(
                partial, "sum", offsets=first_span[PADDING:], unsafe=True
            )
        expand(q, partial.mT, out, spans[PADDING:])
