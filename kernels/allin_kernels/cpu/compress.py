"""Counting sorts that build a CSR matrix from an edge list, or from a matrix of mostly zeros."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from ..layout import Csr
from .compiling import kernel
from .propagate import Sparse, sparse
from .runtime import Matrix, array, matrix
from .simd import LANES, item, load, nonzero_lanes, zeros

_SPARSITY = 16  # a sparse product beats a dense one if at most one cell in so many is nonzero


@kernel
def _transposed(csr: Sparse, width: int) -> Sparse:
    """The result's rows are sorted by column, and entries at one position keep their order."""
    offsets, columns, values = csr
    cursors = np.zeros(width + 2, np.int64)
    for column in columns:
        cursors[np.uint64(column + 2)] += 1
    cursors = cursors.cumsum()
    rows, moved = np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(item(offsets, row), item(offsets, row + 1)):
            cursor = np.uint64(item(columns, entry) + 1)
            place = np.uint64(cursors[cursor])
            rows[place], moved[place] = row, item(values, entry)
            cursors[cursor] += 1
    return cursors[:-1], rows, moved


@kernel
def _by_source(
    edges: np.ndarray, weights: np.ndarray, nodes: int, loop: float, normalize: bool
) -> tuple[Sparse, bool]:
    cursors, degrees = np.zeros(nodes + 2, np.int64), np.zeros(nodes)
    lacks_loop = np.full(nodes, loop > 0)
    for e in range(edges.shape[1]):
        source, target = edges[0, e], edges[1, e]
        cursors[source + 2] += 1
        degrees[target] += weights[e] if len(weights) else 1.0
        if source == target:
            lacks_loop[source] = False
    cursors[2:] += lacks_loop
    degrees += loop * lacks_loop
    cursors, factors = cursors.cumsum(), np.ones(nodes)
    for node in range(nodes * normalize):
        factors[node] = 1 / np.sqrt(degrees[node]) if degrees[node] > 0 else 0.0
    targets, values = np.empty(cursors[-1], np.int32), np.empty(cursors[-1], np.float32)
    for e in range(edges.shape[1]):
        source, target = edges[0, e], edges[1, e]
        place, gain = cursors[source + 1], factors[source] * factors[target]
        targets[place], values[place] = target, weights[e] * gain if len(weights) else gain
        cursors[source + 1] += 1
    for node in range(nodes):
        if lacks_loop[node]:
            place = cursors[node + 1]
            targets[place], values[place] = node, loop * factors[node] ** 2
            cursors[node + 1] += 1
    return (cursors[:-1], targets, values), normalize and bool((degrees < 0).any())


@kernel
def _both_ways(by_source: Sparse, nodes: int) -> tuple[Sparse, Sparse, bool]:
    """Returns A, its transpose, and whether they are equal."""
    rows = _transposed(by_source, nodes)
    columns, differences = _transposed(rows, nodes), 0
    for node in range(nodes):
        differences += item(rows[0], node) != item(columns[0], node)
    for e in range(len(rows[1])):
        differences += (item(rows[1], e) != item(columns[1], e)) | (
            item(rows[2], e) != item(columns[2], e)
        )
    return rows, columns, differences == 0


def adjacency(
    edges: Tensor, weights: Tensor | None, nodes: int, loop: float, normalize: bool
) -> tuple[Csr, Csr] | None:
    """A and its transpose, which is the same object if they are equal, from int32 edges.

    `loop` is the weight of added loops, or 0. Returns None if a degree to normalise is negative.
    """
    values = np.empty(0) if weights is None else array(weights.double())
    by_source, is_negative = _by_source(array(edges), values, nodes, float(loop), bool(normalize))
    if is_negative:
        return None
    rows, columns, is_symmetric = _both_ways(by_source, nodes)
    return (csr := _as_csr(rows)), csr if is_symmetric else _as_csr(columns)


@kernel
def _runs(edges: np.ndarray, nodes: int) -> np.ndarray:
    """For each node, the first row of the shortest run of rows around it that no edge leaves."""
    reach, ids, count = np.zeros(nodes, np.int64), edges.ravel(), edges.shape[1]
    for e in range(count):
        ends = item(ids, e), item(ids, count + e)
        low = np.uint64(min(ends))
        reach[low] = max(reach[low], max(ends))
    first = farthest = 0
    for node in range(nodes):
        first = node if node > farthest else first
        farthest, reach[node] = max(farthest, reach[node]), first
    return reach


@kernel
def _numbered(
    edges: np.ndarray, nodes: int, batch: np.ndarray, finds_graphs: bool
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    narrow, faults, ids = edges.astype(np.int32), 0, edges.ravel()
    for e in range(len(ids)):
        faults += (item(ids, e) < 0) | (item(ids, e) >= nodes)
    if finds_graphs and not faults:
        batch = _runs(edges, nodes)
    ptr, graphs, graph_of = np.empty(len(batch) + 1, np.int64), 0, np.empty(len(batch), np.int32)
    for node in range(len(batch)):
        before = batch[node - 1] if node else -1
        faults += batch[node] < max(0, before)
        if not node or batch[node] != before:
            ptr[graphs], graphs = node, graphs + 1
        graph_of[node] = graphs - 1
    ptr[graphs] = nodes
    if len(batch) and not (faults or finds_graphs):
        for e in range(edges.shape[1]):
            faults += item(batch, item(ids, e)) != item(batch, item(ids, edges.shape[1] + e))
    return faults == 0, narrow, ptr[: graphs + 1].copy(), graph_of


def if_regular(
    edges: Tensor, nodes: int, batch: Tensor | None, finds_graphs: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Returns the edges in int32, the row where each graph starts, and each node's graph.

    Returns None if an int64 id is out of range, `batch` is unsorted, or an edge joins two graphs.
    """
    graphs = np.empty(0, np.int64) if batch is None else array(batch)
    found = _numbered(array(edges), nodes, graphs, finds_graphs)
    return found[1:] if found[0] else None


@kernel
def _nonzeros(x: Matrix, width: int, csr: Sparse) -> int:
    """Fills `csr` with x's nonzeros. Returns their number, or -1 once they prove too many."""
    (data, stride), (offsets, columns, values), count = x, csr, 0
    rows = len(offsets) - 1
    for row in range(rows):
        for j in range(0, width, LANES):
            lanes = nonzero_lanes(load(data, row * stride + j, min(LANES, width - j), zeros()))
            while lanes:
                column = j + np.int64(trailing_zeros(lanes))
                columns[np.uint64(count)] = column
                values[np.uint64(count)] = item(data, row * stride + column)
                count, lanes = count + 1, lanes & (lanes - np.uint64(1))
        offsets[row + 1] = count
        if count * _SPARSITY > min(rows, row + 1 + rows // 64) * width:
            return -1
    return count


def if_sparse(x: Tensor) -> tuple[Csr, Csr] | None:
    """Returns x and its transpose as CSR if nearly all of x is zero, and otherwise None."""
    room, width = x.numel() // _SPARSITY + x.shape[1], x.shape[1]
    offsets = np.zeros(len(x) + 1, np.int64)
    columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
    if (count := _nonzeros(matrix(x), width, (offsets, columns, values))) < 0:
        return None
    rows = offsets, columns[:count], values[:count]
    return _as_csr(rows), _as_csr(_transposed(rows, width))


def transposed(csr: Csr, width: int) -> Csr:
    return _as_csr(_transposed(sparse(csr), width))


def _as_csr(arrays: Sparse) -> Csr:
    return Csr(*map(torch.from_numpy, arrays))
