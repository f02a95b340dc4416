"""Kernels for random walks from one node at a time, whose cost does not grow with the graph.

Each step multiplies a sparse vector by the walk matrix, leaving out the vector's least entries
once it has followed `_STEP_EDGES` edges. A walk is a table, with a row for each node reached.
"""

import numpy as np

from allin_kernels.cpu.runtime import kernel

Rows = tuple[np.ndarray, np.ndarray]  # the offsets and sorted columns of a symmetric CSR matrix
Walk = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # each node's row or −1; each row's node; the table

_STEPS, _STEP_EDGES, _ALL_EDGES = 16, 4096, 12_000
_MOST_NEIGHBOURS = 256  # of a target are looked at, evenly spaced
_LEVELS = 128  # of an entry's size, two to each power of 2
# The table's columns. Those from 1 to 5 hold the chance of being there after so many steps.
_PATHS, _LATER, _FIRST, _NOW, _NEXT, _SUM = 0, 6, 7, 8, 9, 10
COST, WIDTH = 20 * _ALL_EDGES, 15  # a walk's, in operations; of `describe`, without its channels


@kernel
def _new_walk(count: int) -> Walk:
    most = np.empty((count, 12), np.float32)  # only the rows that are used take memory
    return np.full(count, -1, np.int32), np.empty(count, np.int32), most


@kernel
def _level(chance: float, degree: int) -> int:
    bits = int(np.float32(chance / degree).view(np.int32))
    return min((0x3F800000 - bits) >> 22, _LEVELS - 1) if bits < 0x3F800000 else 0


@kernel
def _walk(source: int, graph: Rows, walk: Walk, size: int) -> int:
    """Replaces the walk of `size` rows, and returns the new one's."""
    (offsets, columns), (rows, nodes, table) = graph, walk
    for row in range(size):
        rows[nodes[row]] = -1
    rows[source], nodes[0], table[0], size, work = 0, source, 0, 1, 0
    table[0, _NOW] = offsets[source + 1] > offsets[source]
    costs = np.empty(_LEVELS, np.int64)
    for step in range(1, _STEPS + 1):
        costs[:] = 0
        for row in range(size):
            if table[row, _NOW] > 0:
                degree = offsets[nodes[row] + 1] - offsets[nodes[row]]
                costs[_level(table[row, _NOW], degree)] += degree
        last, spare = 0, _STEP_EDGES  # levels before the last are followed in full
        while last < _LEVELS and (costs[last] <= spare or step == 1):
            spare -= costs[last]
            last += 1
        for row in range(size):
            chance = table[row, _NOW]
            if chance == 0:
                continue
            start, stop = offsets[nodes[row]], offsets[nodes[row] + 1]
            level = _level(chance, stop - start)
            if level > last or (level == last and stop - start > spare):
                continue
            spare -= (stop - start) * (level == last)
            work += stop - start
            share = chance / np.float32(stop - start)
            for entry in range(start, stop):
                node = columns[entry]
                if rows[node] < 0:
                    rows[node], nodes[size], table[size] = size, node, 0
                    table[size, _FIRST] = step
                    size += 1
                to = rows[node]
                table[to, _NEXT] += share
                table[to, _PATHS] += step == 2
        for row in range(size):
            chance = table[row, _NEXT]
            table[row, min(step, _LATER)] += chance
            table[row, _SUM] += chance / step
            table[row, _NOW], table[row, _NEXT] = chance, 0
        if work >= _ALL_EDGES and step >= 3:
            break
    return size


@kernel
def nearest(
    first: int,
    last: int,
    sources: np.ndarray,
    graph: Rows,
    present: Rows,  # the links to leave out
    sides: np.ndarray,
    allowed: np.ndarray,  # [sides, sides]
    out: np.ndarray,  # [sources, most], full of −1
) -> None:
    """The nodes that each source's walk visits most, in no order."""
    walk, size = _new_walk(len(sides)), 0
    rows, nodes, table = walk
    for task in range(first, last):
        source = sources[task]
        size = _walk(source, graph, walk, size)
        visits = table[:size, _SUM] * allowed[sides[source]][sides[nodes[:size]]]
        visits[0] = 0
        for node in present[1][present[0][source] : present[0][source + 1]]:
            visits[max(rows[node], 0)] = 0
        most = min(out.shape[1], size)
        least, found = np.partition(visits, size - most)[size - most], 0
        for row in np.concatenate(
            (np.flatnonzero(visits > least), np.flatnonzero(visits == least))
        ):
            if found < most and visits[row] > 0:
                out[task, found], found = nodes[row], found + 1


@kernel
def describe(
    first: int,
    last: int,
    starts: np.ndarray,  # in `order`, of each task, which is the pairs of one source
    order: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    graph: Rows,
    channels: np.ndarray,  # [entries, c]
    out: np.ndarray,  # [pairs, WIDTH + c], of zeros
) -> None:
    """How the source's walk reaches the target, and how like the source the target's neighbours
    are. Those neighbours give the walk one more step, which leaves nothing out."""
    (offsets, columns), walk, size = graph, _new_walk(len(graph[0]) - 1), 0
    rows, _, table = walk
    for task in range(first, last):
        source = sources[order[starts[task]]]
        size, own = _walk(source, graph, walk, size), offsets[source + 1] - offsets[source]
        for pair in order[starts[task] : starts[task + 1]]:
            found, start, stop = out[pair], offsets[targets[pair]], offsets[targets[pair] + 1]
            found[0], row = _STEPS + 1, rows[targets[pair]]
            if row >= 0 and stop > start:
                found[0] = table[row, _FIRST]
                found[1], found[2] = table[row, 5], table[row, _LATER]
                found[3], found[4] = table[row, _SUM], table[row, _SUM] / (stop - start)
            stride = 1 + max(stop - start - 1, 0) // _MOST_NEIGHBOURS
            for entry in range(start, stop, stride):
                row = rows[columns[entry]]
                if row <= 0:
                    continue
                degree = offsets[columns[entry] + 1] - offsets[columns[entry]]
                paths, share = table[row, _PATHS], stride / degree
                found[5] += share * table[row, 2]
                found[6] += share * table[row, 3]
                if paths == 0:
                    continue
                cosine = paths / np.sqrt(own * degree)
                found[7] += stride * paths
                found[8] += stride * cosine
                found[9] += stride * cosine**4
                found[10] = max(found[10], cosine)
                found[11] = max(found[11], paths / own)
                found[12] += stride / (stop - start)
                found[13] += stride * cosine / (stop - start)
                found[14] += stride * cosine * (table[row, 1] > 0)
                for c in range(channels.shape[1]):
                    found[WIDTH + c] += stride * cosine * channels[entry, c]
