"""The whitened factors of each graph, from its features, in one pass inside the cache.

A small graph's dozen products and four Cholesky factors would each cost less than a call to torch.
"""

import numpy as np
from torch import Tensor

from ..layout import EVENING_FLOOR, LEAST_SHIFT, NOISE_FLOOR, TURNING_RIDGE, WHITENING_RIDGE, Csr
from .buffers import empty
from .compiling import kernel, leaf
from .gemm import Block, Left, aligned, dot, multiply, padded, put, workspace
from .hops import centre
from .propagate import Sparse, propagate_rows, sparse
from .runtime import Matrix, array, matrix, run
from .simd import SHORT, fma, item, load, short_zeros, store, summed

_COST = 32  # operations, for each multiplication in X C


@leaf
def _solve(
    t: Block,
    y: Block,
    out: Block,
    shape: tuple[int, int],
    shift: tuple[float, float],
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """out = t @ inverse_root(yᵀ t, *shift), by elimination on [yᵀ t + λ | I]."""
    (size, rank), (panel, work, root) = shape, scratch
    half, zero, trace = padded(rank), short_zeros(), 0.0
    stride = 2 * half
    for at in range(0, rank * stride, SHORT):
        store(work, at, SHORT, zero)
    multiply((y[0], y[1], 1, y[2]), t, (work, 0, stride), (rank, size, rank), False, panel, None)
    for i in range(rank):
        trace += item(work, i * stride + i)
    ridge = (shift[0] * trace + shift[1]) / rank + LEAST_SHIFT
    for i in range(rank):
        work[np.uint64(i * stride + half + i)] = 1
        work[np.uint64(i * stride + i)] += ridge
    for j in range(rank):
        # In exact arithmetic no pivot is below the ridge. A smaller one is rounding noise, as when
        # the hops make all nodes of a symmetric graph alike, so its direction is left out.
        diagonal, first = item(work, j * stride + j), j // SHORT * SHORT
        inverse = np.float32(1) / diagonal if diagonal > ridge / 2 > 0 else np.float32(0)
        # Of the pivot's row, only the `half` columns after the pivot matter.
        for at in range(first, first + half + 1, SHORT):
            pivot = load(work, j * stride + at, SHORT, zero)
            for i in range(j + 1, rank):
                row = load(work, i * stride + at, SHORT, zero)
                gain = -item(work, j * stride + i) * inverse
                store(work, i * stride + at, SHORT, fma(gain, pivot, row, None))
        gain = np.sqrt(inverse)
        for i in range(rank):
            root[np.uint64(i * rank + j)] = gain * item(work, j * stride + half + i)
    multiply((t[0], t[1], t[2], 1), (root, 0, rank), out, (size, rank, rank), False, panel, None)


@leaf
def _even(f: Block, size: int, rank: int, spare: Block) -> None:
    """Scales each row to about the root-mean-square length of all the rows."""
    (data, at, stride), zero, total = f, short_zeros(), np.float64(0)
    gains, place = spare[:2]
    for i in range(size):
        gains[np.uint64(place + i)] = 0
    for j in range(0, rank, SHORT):
        for i in range(size):
            row = load(data, at + i * stride + j, rank - j, zero)
            gains[np.uint64(place + i)] += summed(row * row)
    for i in range(size):
        total += item(gains, place + i)
    typical = np.float32(np.sqrt(total / size))
    floor = np.float32(EVENING_FLOOR * typical + LEAST_SHIFT)
    for i in range(size):
        gains[np.uint64(place + i)] = typical / (np.sqrt(item(gains, place + i)) + floor)
    for j in range(0, rank, SHORT):
        count = min(SHORT, rank - j)
        for i in range(size):
            row = fma(
                item(gains, place + i), load(data, at + i * stride + j, count, zero), zero, None
            )
            put(data, at + i * stride + j, count, row, False, SHORT, zero)


@leaf
def _times(
    x: Left, csr: Sparse, right: Block, out: Block, shape: tuple[int, int, int], panel: np.ndarray
) -> None:
    if len(x[0]):
        multiply(x, right, out, shape, False, panel, None)
    else:
        propagate_rows(0, shape[0], csr, (right[0], right[2]), shape[2], out)


@kernel
def _factors(
    first: int,
    last: int,
    ptr: np.ndarray,
    x: Matrix,
    sparse_x: tuple[Sparse, Sparse],  # of one graph, and its transpose: used if x is empty
    c: np.ndarray,  # [features, rank], or empty to keep the features as they are
    forward: Sparse,
    backward: Sparse,
    spare: tuple[np.ndarray, np.ndarray],  # each [nodes · rank]
    out: Matrix,
    shape: tuple[int, int],
) -> None:
    (rank, hops), features = shape, len(c)
    panel, m = workspace(None), (aligned(features * rank), np.int64(0), rank)
    scratch = panel, aligned(2 * rank * padded(rank)), aligned(rank * rank)
    means = np.empty(rank, np.float32)
    for graph in range(first, last):
        start, stop = ptr[graph], ptr[graph + 1]
        size, rows = stop - start, (x[0], start * x[1], x[1], 1)
        if not size:
            continue
        y, t = (spare[0], start * rank, rank), (spare[1], start * rank, rank)
        if not features:
            for i in range(start, stop):
                t[0][i * rank : (i + 1) * rank] = x[0][i * x[1] : i * x[1] + rank]
        else:
            if size <= rank:
                y[0][start * rank : stop * rank] = 0
                y[0][start * rank : stop * rank : rank + 1] = 1
            else:
                _times(rows, sparse_x[0], (c.ravel(), 0, rank), y, (size, features, rank), panel)
                for step in range(2 * hops + 1):
                    if step == hops:
                        centre(y, size, rank, t, means)
                    else:
                        csr = forward if step < hops else backward
                        propagate_rows(start, stop, csr, (y[0], rank), rank, t)
                    y, t = t, y
                values, total = y[0][start * rank : stop * rank], np.float32(LEAST_SHIFT)
                for i in range(len(values)):
                    total += abs(item(values, i))
                values *= np.float32(1) / total  # or yᵀ t, a fourth power of X, could overflow
            _times((x[0], rows[1], 1, x[1]), sparse_x[1], y, m, (features, size, rank), panel)
            _times(rows, sparse_x[0], m, t, (size, features, rank), panel)
            _solve(t, y, y, (size, rank), (TURNING_RIDGE, 0.0), scratch)
            y, t = t, y
        for hop in range(hops + 1):  # t holds this hop's R
            if hop:
                propagate_rows(start, stop, forward, (t[0], rank), rank, y)
                y, t = t, y
            centre(t, size, rank, y, means)
            floor = NOISE_FLOOR * size * np.float64(dot(means, 0, means, 0, rank))
            shift = WHITENING_RIDGE + NOISE_FLOOR, floor
            target = out[0], start * out[1] + hop * rank, out[1]
            _solve(y, y, target, (size, rank), shift, scratch)
            _even(target, size, rank, y)


def whitened_factors(
    x: Tensor | tuple[Csr, Csr],
    c: Tensor | None,
    forward: Csr,
    backward: Csr,
    ptr: Tensor,
    hops: int,
) -> Tensor:
    """Returns [n, (hops + 1) · rank]. A sparse x must come with its transpose, and needs a C."""
    starts, rows, columns = array(ptr), sparse(forward), sparse(backward)
    if isinstance(x, Tensor):
        width, features = x.shape[1], (matrix(x), (rows, rows))
    else:
        width, features = 0, ((np.empty(0, np.float32), 0), (sparse(x[0]), sparse(x[1])))
    projection = np.empty((0, width), np.float32) if c is None else array(c)
    nodes, rank = int(starts[-1]), projection.shape[1]
    out = empty(nodes, (hops + 1) * rank, forward.values)
    spare = tuple(np.empty((2, nodes * rank), np.float32))
    given = starts, *features, projection, rows, columns, spare, matrix(out), (rank, hops)
    run(_factors, len(starts) - 1, _COST * nodes * width * rank, *given)
    return out
