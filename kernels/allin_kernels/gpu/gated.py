"""The shared form's gated sum, with the covariances' last product, in one pass each way."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import ceil_div
from .common import Tile, choose_tile, launch, load_tile, precision, store_tile
from .expand import depth_major, product_tile
from .tuning import fastest

_TILE = Tile(32, 64, 32, 4, 2)


@triton.jit(do_not_specialize=["nodes"])
def gated_kernel(
    z: tl.tensor,  # [nodes, 2 · WIDTH]. All the matrices are contiguous
    near: tl.tensor,
    far: tl.tensor,
    blocks: tl.tensor,  # [WIDTH, RANK], or None if `far` is the product already
    gates: tl.tensor,
    bias: tl.tensor,  # or None
    grad: tl.tensor,  # None in the forward pass
    sums: tl.tensor,  # [row tiles, 3, WIDTH] in the backward pass
    out: tl.tensor,
    nodes: tl.tensor,
    WIDTH: tl.constexpr,
    RANK: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    ACROSS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    row_tile = tl.program_id(0) // ACROSS
    rows = row_tile * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % ACROSS * COLUMNS + tl.arange(0, COLUMNS)
    if blocks is None:
        total = load_tile(far, WIDTH, rows, nodes, columns, WIDTH).to(tl.float32)
    else:
        total = product_tile(
            far, RANK, rows, nodes, blocks, columns, WIDTH, RANK, RANK, DEPTH, PRECISION
        )
    adjacent = load_tile(near, WIDTH, rows, nodes, columns, WIDTH).to(tl.float32)
    total += tl.load(gates + 1) * adjacent
    identity = load_tile(z, 2 * WIDTH, rows, nodes, columns, WIDTH).to(tl.float32)
    if grad is None:
        total += tl.load(gates) * identity
        if bias is not None:
            total += tl.load(bias + columns, columns < WIDTH, other=0.0)[None, :]
        store_tile(out, WIDTH, rows, rows < nodes, columns, WIDTH, total)
    else:
        store_tile(out + WIDTH, 2 * WIDTH, rows, rows < nodes, columns, WIDTH, total)
        given = load_tile(grad, WIDTH, rows, nodes, columns, WIDTH).to(tl.float32)
        store_tile(out, 2 * WIDTH, rows, rows < nodes, columns, WIDTH, tl.load(gates) * given)
        shared = load_tile(z + WIDTH, 2 * WIDTH, rows, nodes, columns, WIDTH).to(tl.float32)
        sums += row_tile.to(tl.int64) * (3 * WIDTH)
        tl.store(sums + columns, tl.sum(given * identity, 0), columns < WIDTH)
        tl.store(sums + WIDTH + columns, tl.sum(adjacent * shared, 0), columns < WIDTH)
        tl.store(sums + 2 * WIDTH + columns, tl.sum(given, 0), columns < WIDTH)


def _launch(
    z: Tensor,
    near: Tensor,
    far: Tensor,
    blocks: Tensor | None,
    gates: Tensor,
    bias: Tensor | None,
    grad: Tensor | None,
    out: Tensor,
) -> Tensor:
    (nodes, width), rank = near.shape, far.shape[1]
    z, near, far = z.contiguous(), near.contiguous(), far.contiguous()
    blocks, mode = None if blocks is None else depth_major(blocks, out), precision(z, far)

    def run(tile: Tile, out: Tensor) -> Tensor:
        tiles = ceil_div(nodes, tile.rows)
        sums = out.new_empty((1 if grad is None else tiles, 3, width), dtype=torch.float32)
        launch(
            gated_kernel, tiles * ceil_div(width, tile.columns),
            z, near, far, blocks, gates.contiguous(), None if bias is None else bias.contiguous(),
            None if grad is None else grad.contiguous(), sums, out, nodes, width, rank, mode,
            **tile.options(),
        )  # fmt: skip
        return sums

    tile = choose_tile(_TILE, _TILE, 1, near, far).fitted(None, width, rank)
    return fastest("gated sum", run, tile, z, out, width, rank, mode, blocks is None, grad is None)


def gated_sum(
    z: Tensor,
    near: Tensor,
    far: Tensor,
    blocks: Tensor | None,
    gates: Tensor,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    _launch(z, near, far, blocks, gates, bias, None, out)


def gated_sum_backward(
    grad: Tensor,
    z: Tensor,
    near: Tensor,
    far: Tensor,
    blocks: Tensor | None,
    gates: Tensor,
    out: Tensor,
) -> Tensor:
    return _launch(z, near, far, blocks, gates, None, grad, out).sum(0)
