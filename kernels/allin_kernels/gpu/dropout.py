"""Dropout and its mask in Triton. `allin_kernels.dropout` defines the mask."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import dropout
from ..layout import Csr, ceil_div, row_major
from .common import Rows, launch, load_tile, power_of_2, store_tile
from .tuning import fastest

_FLOATS, _MOST_COLUMNS = 1024, 128  # the size of a program's tile

_MULTIPLIER_1 = tl.constexpr(dropout.MULTIPLIER_1)
_MULTIPLIER_2 = tl.constexpr(dropout.MULTIPLIER_2)
_STRIDE = tl.constexpr(dropout.STRIDE)


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * _MULTIPLIER_1
    bits = (bits ^ (bits >> 15)) * _MULTIPLIER_2
    return bits ^ (bits >> 15)


@triton.jit
def gains(
    rows: tl.tensor, columns: tl.tensor, seed: tl.tensor, threshold: tl.tensor, gain: tl.tensor
) -> tl.tensor:
    """The mask at these positions, which are broadcast together: the gain if kept, else zero."""
    halves = tl.load(seed)
    keys = _mix(_mix(rows.to(tl.uint32) + (halves >> 32).to(tl.uint32)) ^ halves.to(tl.uint32))
    bits = _mix(keys + columns.to(tl.uint32) * _STRIDE)
    return tl.where((bits >> 8).to(tl.int32) >= threshold, gain, 0.0)


@triton.jit(do_not_specialize=["nodes", "threshold"])
def drop_kernel(
    x: tl.tensor,
    x_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    nodes: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    ACROSS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    rows = tl.program_id(0) // ACROSS * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    tile = load_tile(x, x_stride, rows, nodes, columns, WIDTH).to(tl.float32)
    tile *= gains(rows[:, None], columns[None, :], seed, threshold, gain)
    store_tile(out, out_stride, rows, rows < nodes, columns, WIDTH, tile)


@triton.jit(do_not_specialize=["count", "threshold"])
def drop_entries_kernel(
    values: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    count: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    entries = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    inside = entries < count
    row = tl.load(rows + entries, inside, other=0)
    column = tl.load(columns + entries, inside, other=0)
    value = tl.load(values + entries, inside, other=0.0)
    tl.store(out + entries, value * gains(row, column, seed, threshold, gain), inside)


def drop(x: Tensor, seed: Tensor, probability: float, out: Tensor) -> None:
    x, columns = row_major(x), min(_MOST_COLUMNS, power_of_2(x.shape[1]))

    def run(tile: Rows, out: Tensor) -> None:
        launch(
            drop_kernel, ceil_div(len(x), tile.rows) * ceil_div(x.shape[1], columns),
            x, x.stride(0), out, out.stride(0), seed, *dropout.threshold_and_gain(probability),
            *x.shape, tile.rows, columns, num_warps=tile.warps,
        )  # fmt: skip

    fastest("dropout", run, Rows(_FLOATS // columns, 4), x, out, x.shape[1])


def drop_entries(csr: Csr, seed: Tensor, probability: float, is_transposed: bool) -> Csr:
    """Dropped entries stay as zeros, so that no size depends on the mask."""
    ends = csr.entry_rows(), csr.columns

    def run(tile: Rows, out: Tensor) -> Tensor:
        launch(
            drop_entries_kernel, ceil_div(len(out), tile.rows),
            csr.values, *(ends[::-1] if is_transposed else ends), out, seed,
            *dropout.threshold_and_gain(probability), len(out), tile.rows, num_warps=tile.warps,
        )  # fmt: skip
        return out

    out = torch.empty_like(csr.values)
    return csr._replace(values=fastest("sparse dropout", run, Rows(_FLOATS, 4), out, out))
