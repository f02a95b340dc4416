"""A layer's last products and its epilogue in one pass, for TF32. y never reaches memory.

The backward pass gets the normalised y in float16, which has as many bits of precision as TF32.
"""

import triton
import triton.language as tl
from torch import Tensor

from .. import dropout
from ..layout import ceil_div
from .common import Tile, choose_tile, launch, load_tile, precision, store_tile
from .epilogue import EPSILON, activated, affine_row
from .expand import depth_major, product_tile
from .tuning import fastest

_TILE = Tile(32, 64, 32, 4, 4)  # three programs fit a multiprocessor
_MOST_COLUMNS = 320  # in all the slices' tiles together, which must stay in registers


def fits_registers(width: int, slices: int) -> bool:
    """`finish` needs equal slices, and aligned ones, since other loads take more registers."""
    columns = _TILE.fitted(None, width // slices, None).columns
    is_small = width <= slices * columns <= _MOST_COLUMNS
    return is_small and width % (16 * slices) == 0


@triton.jit(do_not_specialize=["nodes", "threshold"])
def finish_kernel(
    identity: tl.tensor,
    identity_stride: tl.tensor,
    adjacent: tl.tensor,
    adjacent_stride: tl.tensor,
    weights: tl.tensor,  # [2, SLICE, FEATURES], or None if the two above are slices of y
    factors: tl.tensor,
    factors_stride: tl.tensor,
    blocks: tl.tensor,  # [PARTS, SLICE, RANK]
    affine: tl.tensor,
    residual: tl.tensor,  # or None. This, `out` and `unit` are contiguous
    out: tl.tensor,
    unit: tl.tensor,
    inverse_deviations: tl.tensor,
    seed: tl.tensor,
    threshold: tl.tensor,
    gain: tl.tensor,
    nodes: tl.tensor,
    FEATURES: tl.constexpr,
    PARTS: tl.constexpr,
    SLICE: tl.constexpr,
    RANK: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = (2 + PARTS) * SLICE
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    tiles = ()  # type: tuple[tl.tensor, ...]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for i in tl.static_range(2 + PARTS):
        if i >= 2:
            left, block = factors + (i - 2) * RANK, blocks + (i - 2) * SLICE * RANK
            tile = product_tile(
                left, factors_stride, rows, nodes, block, columns, SLICE, RANK,
                RANK, DEPTH, PRECISION,
            )  # fmt: skip
        else:
            near, stride = adjacent if i else identity, adjacent_stride if i else identity_stride
            if weights is None:
                tile = load_tile(near, stride, rows, nodes, columns, SLICE)
            else:
                tile = product_tile(
                    near, stride, rows, nodes, weights + i * SLICE * FEATURES, columns, SLICE,
                    FEATURES, FEATURES, DEPTH, PRECISION,
                )  # fmt: skip
        tile += affine_row(affine + i * SLICE, columns, SLICE)
        tiles, sums = tiles + (tile,), sums + tile  # noqa: RUF005 (Triton cannot unpack)

    mean, squares = tl.sum(sums, 1)[:, None] / WIDTH, tl.zeros((ROWS, COLUMNS), tl.float32)
    for i in tl.static_range(2 + PARTS):
        squares += (tiles[i] - mean) * (tiles[i] - mean)
    squares = tl.where((columns < SLICE)[None, :], squares, 0.0)
    inverse_deviation = tl.rsqrt(tl.sum(squares, 1) / WIDTH + EPSILON)
    tl.store(inverse_deviations + rows, inverse_deviation, rows < nodes)

    for i in tl.static_range(2 + PARTS):
        # Rounded before its use, so that both passes agree on what ReLU lets through.
        rounded = ((tiles[i] - mean) * inverse_deviation[:, None]).to(tl.float16)
        store_tile(unit + i * SLICE, WIDTH, rows, rows < nodes, columns, SLICE, rounded)
        at = i * SLICE + columns
        value = activated(rounded.to(tl.float32), affine, rows, at, seed, threshold, gain, WIDTH)
        if residual is not None:
            value += load_tile(residual + i * SLICE, WIDTH, rows, nodes, columns, SLICE)
        store_tile(out + i * SLICE, WIDTH, rows, rows < nodes, columns, SLICE, value)


def finish(
    near: tuple[Tensor, Tensor],
    weights: Tensor | None,
    factors: Tensor,
    blocks: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    unit: Tensor,
    out: Tensor,
) -> Tensor:
    """out = epilogue(y), with y = [near[0] @ weights[0] | near[1] @ weights[1] | expand(factors,
    blocks)]. Without `weights`, `near` is used as it is.

    Fills `unit` with the normalised y, and returns each row's inverse deviation.
    """
    (identity, adjacent), (parts, rank, columns) = near, blocks.shape
    tile = choose_tile(_TILE, _TILE, 1, *near, factors[:, :rank]).fitted(None, columns, None)
    weights = None if weights is None else depth_major(weights, out)
    inverse_deviations = out.new_empty(len(out))

    def run(tile: Tile, out: Tensor) -> None:
        launch(
            finish_kernel, ceil_div(len(out), tile.rows),
            identity, identity.stride(0), adjacent, adjacent.stride(0), weights,
            factors, factors.stride(0), depth_major(blocks, out), affine.contiguous(), residual,
            out, unit, inverse_deviations, seed, *dropout.threshold_and_gain(probability),
            len(out), identity.shape[1], parts, columns, rank, precision(out), **tile.options(),
        )  # fmt: skip

    fastest("finish", run, tile, out, out, identity.shape[1], parts, rank, columns, weights is None)
    return inverse_deviations
