"""The CSR product, with its column sums.

A program advances several rows of similar length in step. A long row is cut into tasks that write
to scratch, and a second launch adds those up in a fixed order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import PADDING, ROW_CHUNK, Csr, ceil_div, row_major
from .common import Rows, launch, power_of_2, store_tile
from .tuning import fastest

# A tile for one warp, at 16 bytes a thread, takes 0.7 of the time of one eight times as large.
_TILE_BYTES, _MAX_COLUMNS, _UNROLL = 512, 128, 8
_SUMMING_WARPS = 8  # each tile writes a row of sums, so there should be few tiles


@triton.jit(do_not_specialize=["count"])
def propagate_kernel(
    tasks: tl.tensor,  # [count, 3]: see Csr
    count: tl.tensor,
    sources: tl.tensor,  # the CSR's columns, or None to add up consecutive rows of h
    values: tl.tensor,
    h: tl.tensor,
    h_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    scratch: tl.tensor,  # [pieces of long rows, WIDTH] float32
    sums: tl.tensor,  # [task tiles, WIDTH] float64, or None
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    ACROSS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    task_tile = (tl.program_id(0) // ACROSS).to(tl.int64)
    task = task_tile * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    start = tl.load(tasks + 3 * task, task < count, other=0)
    length = (tl.load(tasks + 3 * task + 1, task < count, other=0) - start).to(tl.int32)
    target = tl.load(tasks + 3 * task + 2, task < count, other=0)

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, tl.max(length), UNROLL):
        for step in tl.static_range(UNROLL):  # independent loads hide each other's latency
            entry, is_live = start + first + step, first + step < length
            source = entry if sources is None else tl.load(sources + entry, is_live, other=0)
            at = source.to(tl.int64)[:, None] * h_stride + columns[None, :]
            inside = is_live[:, None] & (columns < WIDTH)[None, :]
            neighbours = tl.load(h + at, inside, other=0.0).to(tl.float32)
            if sources is not None:
                neighbours *= tl.load(values + entry, is_live, other=0.0)[:, None]
            total += neighbours

    is_row = (task < count) & (target >= 0)
    store_tile(out, out_stride, target, is_row, columns, WIDTH, total)
    store_tile(scratch, WIDTH, -1 - target, target < 0, columns, WIDTH, total)
    if sums is not None:
        written = tl.where(is_row[:, None], total, 0.0).to(tl.float64)
        tl.store(sums + task_tile * WIDTH + columns, tl.sum(written, 0), columns < WIDTH)


def propagate(csr: Csr, h: Tensor, out: Tensor, with_sums: bool = False) -> Tensor | None:
    _, sources, values, tasks, merges = csr.scheduled()
    assert tasks is not None and merges is not None
    h, merges, width = row_major(h), merges[PADDING:], out.shape[1]
    pieces = len(tasks) - len(out) + len(merges)
    scratch = out.new_empty((max(1, pieces), width), dtype=torch.float32)
    columns = min(_MAX_COLUMNS, max(8, power_of_2(width)))
    warps = _SUMMING_WARPS if with_sums else 1
    rows = min(ROW_CHUNK, max(1, warps * _TILE_BYTES // (columns * h.element_size())))

    def run(tile: Rows, out: Tensor) -> Tensor | None:
        def stage(table: Tensor, sparse: tuple[Tensor | None, ...], dense: Tensor) -> Tensor | None:
            tiles = ceil_div(len(table), tile.rows)
            sums = out.new_empty((tiles, width), dtype=torch.float64) if with_sums else None
            launch(
                propagate_kernel, tiles * ceil_div(width, columns),
                table, len(table), *sparse, dense, dense.stride(0), out, out.stride(0), scratch,
                sums, width, tile.rows, columns, _UNROLL, num_warps=tile.warps,
            )  # fmt: skip
            return sums

        direct = stage(tasks, (sources, values.float()), h)
        merged = stage(merges, (None, None), scratch)
        return None if direct is None or merged is None else direct.sum(0) + merged.sum(0)

    def by_cusparse(out: Tensor) -> Tensor | None:
        tables = csr.offsets.int(), sources, values.float()
        matrix = torch.sparse_csr_tensor(*tables, (len(out), len(h)), check_invariants=False)
        torch.mm(matrix, h, out=out)
        return out.sum(0, dtype=torch.float64) if with_sums else None

    # cuSPARSE does not promise the same bits on a long row, so a graph with hubs is timed apart.
    fits = h.dtype == out.dtype == torch.float32 and len(sources) < 2**31
    shape = width, with_sums, (len(sources) // max(1, len(out))).bit_length(), len(merges) > 0
    library = by_cusparse if fits and not torch.are_deterministic_algorithms_enabled() else None
    return fastest("propagate", run, Rows(rows, warps), out, out, *shape, library=library)
