"""Bias, layer norm, ReLU, dropout and residual, in one pass each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import dropout
from ..layout import ceil_div, row_major
from .common import launch, load_tile, power_of_2, store_tile
from .dropout import gains

# These were the fastest on an H100 at width 320. The forward warps depend on an element's bytes.
_FLOATS, _FORWARD_WARPS = 1024, {4: 4, 2: 1}
_BACKWARD_WARPS, _BACKWARD_PROGRAMS = 2, 2112

EPSILON = tl.constexpr(dropout.NORM_EPSILON)


@triton.jit
def affine_row(affine: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(affine + columns, columns < WIDTH, other=0.0)[None, :]


@triton.jit
def _normalised(y: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tuple[Any, Any]:
    centred = tl.where((columns < WIDTH)[None, :], y - (tl.sum(y, 1) / WIDTH)[:, None], 0.0)
    inverse_deviation = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + EPSILON)[:, None]
    return centred * inverse_deviation, inverse_deviation


@triton.jit
def activated(
    unit: tl.tensor,
    affine: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """The norm's scale and shift, ReLU and dropout."""
    value = unit * affine_row(affine + WIDTH, columns, WIDTH)
    value += affine_row(affine + 2 * WIDTH, columns, WIDTH)
    value = tl.where(value <= 0, 0.0, value)  # NaN passes, unlike with tl.maximum
    return value * gains(rows[:, None], columns[None, :], seed, threshold, gain)


@triton.jit
def _aside(
    aside: tl.tensor,
    rows: tl.tensor,
    nodes: tl.tensor,
    columns: tl.tensor,
    START: tl.constexpr,
    STOP: tl.constexpr,
) -> tuple[Any, Any, Any]:
    """Returns the addresses in `aside` of columns START:STOP, their mask, and that of the rest."""
    at = aside + rows.to(tl.int64)[:, None] * (STOP - START) + (columns - START)[None, :]
    is_row, is_column = (rows < nodes)[:, None], ((columns >= START) & (columns < STOP))[None, :]
    return at, is_row & is_column, is_row & ~is_column


@triton.jit(do_not_specialize=["nodes", "threshold"])
def epilogue_kernel(
    y: tl.tensor,
    y_stride: tl.tensor,
    affine: tl.tensor,
    residual: tl.tensor,  # or None
    residual_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    aside: tl.tensor,  # [nodes, STOP - START], or None
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    nodes: tl.tensor,
    WIDTH: tl.constexpr,
    START: tl.constexpr,
    STOP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    if aside is None:
        tile = load_tile(y, y_stride, rows, nodes, columns, WIDTH)
    else:
        at, is_aside, is_other = _aside(aside, rows, nodes, columns, START, STOP)
        in_y = y + rows.to(tl.int64)[:, None] * y_stride + columns[None, :]
        others = tl.load(in_y, is_other & (columns < WIDTH)[None, :], other=0.0)
        tile = tl.where(is_aside, tl.load(at, is_aside, other=0.0), others)
        tl.store(in_y, tile, is_aside)
    unit, _ = _normalised(tile.to(tl.float32) + affine_row(affine, columns, WIDTH), columns, WIDTH)
    value = activated(unit, affine, rows, columns, seed, threshold, gain, WIDTH)
    if residual is not None:
        value += load_tile(residual, residual_stride, rows, nodes, columns, WIDTH).to(tl.float32)
    store_tile(out, out_stride, rows, rows < nodes, columns, WIDTH, value)


@triton.jit(do_not_specialize=["nodes", "threshold"])
def epilogue_backward_kernel(
    y: tl.tensor,
    y_stride: tl.tensor,
    inverse_deviations: tl.tensor,  # None unless y is normalised already
    affine: tl.tensor,
    grad: tl.tensor,
    grad_stride: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    partial: tl.tensor,  # [programs, 3, WIDTH]
    aside: tl.tensor,  # [nodes, STOP - START], or None
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    nodes: tl.tensor,
    WIDTH: tl.constexpr,
    START: tl.constexpr,
    STOP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.arange(0, COLUMNS)
    bias = affine_row(affine, columns, WIDTH)
    scale = affine_row(affine + WIDTH, columns, WIDTH)
    shift = affine_row(affine + 2 * WIDTH, columns, WIDTH)
    bias_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    scale_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    shift_grad = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(tl.program_id(0) * ROWS, nodes, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        tile = load_tile(y, y_stride, rows, nodes, columns, WIDTH).to(tl.float32)
        active = load_tile(grad, grad_stride, rows, nodes, columns, WIDTH).to(tl.float32)
        if inverse_deviations is None:
            unit, inverse_deviation = _normalised(tile + bias, columns, WIDTH)
        else:
            unit = tile
            inverse_deviation = tl.load(inverse_deviations + rows, rows < nodes, other=0.0)[:, None]
        active *= gains(rows[:, None], columns[None, :], seed, threshold, gain)
        active = tl.where(unit * scale + shift <= 0, 0.0, active)
        scaled = active * scale
        mean, along = tl.sum(scaled, 1) / WIDTH, tl.sum(scaled * unit, 1) / WIDTH
        result = (scaled - mean[:, None] - unit * along[:, None]) * inverse_deviation
        if aside is None:
            store_tile(out, out_stride, rows, rows < nodes, columns, WIDTH, result)
        else:
            to, is_aside, is_other = _aside(aside, rows, nodes, columns, START, STOP)
            in_out = out + rows.to(tl.int64)[:, None] * out_stride + columns[None, :]
            tl.store(in_out, result, is_other & (columns < WIDTH)[None, :])
            tl.store(to, result, is_aside)
        bias_grad += result
        scale_grad += active * unit
        shift_grad += active
    at = partial + tl.program_id(0) * (3 * WIDTH) + columns
    tl.store(at, tl.sum(bias_grad, 0), columns < WIDTH)
    tl.store(at + WIDTH, tl.sum(scale_grad, 0), columns < WIDTH)
    tl.store(at + 2 * WIDTH, tl.sum(shift_grad, 0), columns < WIDTH)


def _tile(width: int, warps: int) -> dict[str, int]:
    """A program takes whole rows, about _FLOATS floats in all. A wider row gets more warps."""
    columns = power_of_2(width)
    more_warps = min(16, warps * max(1, columns // _FLOATS))
    return {"ROWS": max(1, _FLOATS // columns), "COLUMNS": columns, "num_warps": more_warps}


def epilogue(
    y: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    out: Tensor,
    aside: Tensor | None = None,
    start: int = 0,
) -> None:
    """If `aside` is given, it is first copied over y's columns from `start` on."""
    y, tile = row_major(y), _tile(y.shape[1], _FORWARD_WARPS[y.element_size()])
    residual = None if residual is None else row_major(residual)
    residual_stride = 0 if residual is None else residual.stride(0)
    launch(
        epilogue_kernel, ceil_div(len(y), tile["ROWS"]),
        y, y.stride(0), affine.contiguous(), residual, residual_stride,
        out, out.stride(0), aside, seed, *dropout.threshold_and_gain(probability), *y.shape,
        start, start + (0 if aside is None else aside.shape[1]), **tile,
    )  # fmt: skip


def epilogue_backward(
    grad: Tensor,
    y: Tensor,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    out: Tensor,
    aside: Tensor | None = None,
    start: int = 0,
    inverse_deviations: Tensor | None = None,
) -> Tensor:
    """If `aside` is given, the columns from `start` on go there instead of to `out`. With
    `inverse_deviations`, y is already normalised, as `finish` stores it."""
    grad, y = row_major(grad), row_major(y)
    tile = _tile(y.shape[1], _BACKWARD_WARPS)
    programs = min(_BACKWARD_PROGRAMS, ceil_div(len(y), tile["ROWS"]))
    partial = y.new_empty((programs, *affine.shape), dtype=torch.float32)
    launch(
        epilogue_backward_kernel, programs,
        y, y.stride(0), inverse_deviations, affine.contiguous(), grad, grad.stride(0),
        out, out.stride(0), partial,
        aside, seed, *dropout.threshold_and_gain(probability), *y.shape,
        start, start + (0 if aside is None else aside.shape[1]), **tile,
    )  # fmt: skip
    return partial.sum(0)
