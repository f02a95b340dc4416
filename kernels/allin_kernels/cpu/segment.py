"""Q Kᵀ V within each graph of a batch, on the CPU, in whichever order is cheaper for that graph."""

import numpy as np
from torch import Tensor

from ..layout import SMALL_GRAPH, Segments, ceil_div
from .compiling import kernel
from .dense import covariance
from .gemm import aligned, multiply, padded, part, transpose, workspace
from .runtime import Matrix, array, matrix, run
from .simd import LANES

_GIANT = 16384  # a graph with more nodes than this is worth all the threads by itself


@kernel
def _segment_product(
    first: int,
    last: int,
    ptr: np.ndarray,
    q: Matrix,
    k: Matrix,
    v: Matrix,
    out: Matrix,
    shape: tuple[int, int, int],
) -> None:
    parts, key_width, value_width = shape
    most_rank, most_columns = part(key_width, parts, 0)[1], part(value_width, parts, 0)[1]
    panel, transposed = workspace(None), aligned(padded(most_rank) * SMALL_GRAPH)
    inner = aligned(max(SMALL_GRAPH * SMALL_GRAPH, most_rank * most_columns))
    for graph in range(first, last):
        start, size = ptr[graph], ptr[graph + 1] - ptr[graph]
        if size == 0 or size > _GIANT:
            continue
        whole, costed = padded(size), (size + LANES - 1) // LANES * LANES
        for p in range(parts):
            key_at, rank = part(key_width, parts, p)
            value_at, columns = part(value_width, parts, p)
            queries, keys_at = (q[0], start * q[1] + key_at, q[1], 1), start * k[1] + key_at
            values = v[0], start * v[1] + value_at, v[1]
            target = out[0], start * out[1] + value_at, out[1]
            if size <= SMALL_GRAPH and costed * rank + size * columns < 2 * rank * columns:
                transpose((k[0], keys_at, k[1]), size, rank, transposed, whole)
                keys, tile = (transposed, 0, whole), (inner, 0, whole)
                multiply(queries, keys, tile, (size, rank, whole), False, panel, None)
                left, sizes = (inner, 0, whole, 1), (size, size, columns)
                multiply(left, values, target, sizes, False, panel, None)
            else:
                left, block = (k[0], keys_at, 1, k[1]), (inner, 0, columns)
                multiply(left, values, block, (rank, size, columns), False, panel, None)
                multiply(queries, block, target, (size, rank, columns), False, panel, None)


def segment_product(
    q: Tensor, k: Tensor, v: Tensor, parts: int, segments: Segments, out: Tensor
) -> None:
    ptr, shape = array(segments.ptr), (parts, k.shape[1], v.shape[1])
    flops = 2 * k.numel() * max(LANES, ceil_div(v.shape[1], parts))
    run(_segment_product, len(ptr) - 1, flops, ptr, *map(matrix, (q, k, v, out)), shape)
    for graph in np.flatnonzero(np.diff(ptr) > _GIANT):
        rows = slice(ptr[graph], ptr[graph + 1])
        covariance(q[rows], k[rows], v[rows], parts, out[rows])
