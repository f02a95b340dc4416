"""What all the Triton kernels use: launching, precision, and addressing tiles.

Grids use only the first axis, since the others are limited to 65,535. Widths are compile-time
constants, so that loads vectorise. Counts of nodes, edges and graphs never are.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED: bool = triton.knobs.runtime.interpret


class Tile(NamedTuple):
    """One program's share of a product, [rows, depth] @ [depth, columns]."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    def fitted(self, rows: int | None, columns: int, depth: int | None) -> "Tile":
        """Shrinks the tile to the matrix. None stands for a count of nodes, which sets no limit."""
        sizes = [
            limit if size is None else min(limit, max(16, power_of_2(size)))
            for limit, size in zip(self[:3], (rows, columns, depth), strict=True)
        ]
        return Tile._make([*sizes, self.warps, self.stages])

    def options(self) -> dict[str, int]:
        names = "ROWS", "COLUMNS", "DEPTH", "num_warps", "num_stages"
        return dict(zip(names, self, strict=True))

    def variants(self) -> list["Tile"]:
        """The candidates for tuning. The columns stay, since `finish` needs a slice in one tile."""
        other_rows = self.rows // 2 if self.rows > 32 else self.rows * 2
        return [
            self,
            self._replace(rows=other_rows),
            self._replace(warps=4 if self.warps == 8 else 2 * self.warps),
            self._replace(stages=2 if self.stages > 2 else 3),
        ]


class Rows(NamedTuple):
    """One program's share of a kernel that works row by row."""

    rows: int
    warps: int

    def variants(self) -> list["Rows"]:
        rows, warps = self
        return [self, Rows(2 * rows, warps), Rows(rows, 2 * warps), Rows(2 * rows, 2 * warps)]


def choose_tile(portable: Tile, hopper: Tile, parts: int, *matrices: Tensor) -> Tile:
    """`hopper` was the fastest on an H100. `portable` compiles without spills everywhere."""
    for m in matrices:
        if m.data_ptr() % 16 or m.stride(0) % 16 or m.shape[1] % (16 * parts):
            return portable._replace(depth=16)  # unvectorised loads need a register pair each
    return hopper if _architecture(matrices[0].get_device()) == 90 else portable


@cache
def _architecture(device: int) -> int | None:
    with torch.cuda.device(device):
        return None if INTERPRETED else triton.runtime.driver.active.get_current_target().arch


def beats_cublas(device: torch.device, dtype: torch.dtype) -> bool:
    """In float32 on an H100, three TF32 products take 0.6 of cuBLAS's time, and are as exact."""
    is_exact = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return is_exact and device.type == "cuda" and _architecture(device.index) == 90


def power_of_2(size: int) -> int:
    """triton.next_power_of_2, without the microseconds that its wrapper takes."""
    return 1 << max(0, size - 1).bit_length()


def launch(kernel: Any, programs: int, first: Tensor, *arguments: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument."""
    if programs:
        if (_architecture(first.get_device()) or 0) >= 100:  # else ptxas spills to save registers
            options["maxnreg"] = min(255, 2048 // options.get("num_warps", 4))
        with torch.cuda.device_of(first):
            kernel[(programs,)](first, *arguments, **options)


def precision(*operands: Tensor) -> str:
    """The precision for `dot`, from the narrowest operand and torch's matmul precision."""
    if any(operand.dtype == torch.bfloat16 for operand in operands):
        return "bf16"
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if allows_tf32 and not INTERPRETED else "fp32"


@triton.jit
def _to_tf32(tile: tl.tensor) -> tl.tensor:
    """Round to nearest. Tensor cores truncate, which would shrink every product by 0.07%."""
    if tile.dtype == tl.float16:  # which has no more bits than TF32
        rounded = tile.to(tl.float32)
    else:
        rounded = tl.inline_asm_elementwise(
            "cvt.rna.tf32.f32 $0, $1;", "=r,r", [tile], tl.float32, True, 1
        )
    return rounded


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """total + a @ b, accumulated in float32."""
    if PRECISION == "bf16":
        total = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), total)
    elif PRECISION == "tf32":
        total = tl.dot(_to_tf32(a), _to_tf32(b), total, input_precision="tf32")
    else:
        total += tl.dot(a.to(tl.float32), b, input_precision="tf32x3")
    return total


@triton.jit
def part(index: tl.tensor, WIDTH: tl.constexpr, PARTS: tl.constexpr) -> tuple[Any, Any]:
    """Start and size of one part, as in torch.tensor_split."""
    if WIDTH % PARTS == 0:  # the compiler then knows the alignment
        start, size = index * (WIDTH // PARTS), WIDTH // PARTS
    else:
        start = index * (WIDTH // PARTS) + tl.minimum(index, WIDTH % PARTS)
        size = WIDTH // PARTS + (index < WIDTH % PARTS).to(tl.int32)
    return start, size


@triton.jit
def load_tile(
    data: tl.tensor,
    stride: tl.tensor,
    rows: tl.tensor,
    row_stop: tl.tensor,
    columns: tl.tensor,
    column_stop: tl.tensor,
) -> tl.tensor:
    inside = (rows < row_stop)[:, None] & (columns < column_stop)[None, :]
    return tl.load(data + rows.to(tl.int64)[:, None] * stride + columns[None, :], inside, other=0.0)


@triton.jit
def store_tile(
    data: tl.tensor,
    stride: tl.tensor,
    rows: tl.tensor,
    is_written: tl.tensor,
    columns: tl.tensor,
    column_stop: tl.tensor,
    tile: tl.tensor,
) -> None:
    inside = is_written[:, None] & (columns < column_stop)[None, :]
    tl.store(data + rows.to(tl.int64)[:, None] * stride + columns[None, :], tile, inside)
