"""Kernels for random walks from one node at a time, whose cost does not grow with the graph.

Each step multiplies a sparse vector by the walk matrix, leaving out the vector's least entries
once it has followed a `budget` of edges. A walk is a table, with a row for each node reached.
"""

import numpy as np

from allin_kernels.cpu.compiling import inline, kernel

Rows = tuple[np.ndarray, np.ndarray]  # the offsets and sorted columns of a symmetric CSR matrix
Walk = tuple[np.ndarray, np.ndarray, np.ndarray]  # each node's row or −1; each row's node; a table

WIDTH = 15  # of `describe`, without its channels
COST = 100  # of a walk, in operations for each edge of its budget
_STEPS, _BUDGETS = 16, 3  # a walk ends after so many steps, or once it has spent so many budgets
_MOST_NEIGHBOURS = 256  # of a target are looked at, evenly spaced
_LEVELS = 128  # of an entry's size, two to each power of 2
# The table's columns. Those from 1 to 5 hold the chance of being there after so many steps.
_PATHS, _LATER, _FIRST, _NEXT, _SUM, _DEGREE, _COLUMNS = 0, 6, 7, 8, 9, 10, 11


@kernel
def _new_walk(count: int) -> Walk:
    table = np.empty((count, _COLUMNS), np.float32)  # only the rows that are used take memory
    return np.full(count, -1, np.int32), np.empty(count, np.int32), table


@kernel
def _walk(source: int, graph: Rows, budget: int, walk: Walk, size: int) -> int:
    """Replaces the walk of `size` rows, and returns the new one's."""
    (offsets, columns), (rows, nodes, table) = graph, walk
    for row in range(size):
        rows[nodes[row]] = -1
    rows[source], nodes[0], table[0] = 0, source, 0
    table[0, _DEGREE] = offsets[source + 1] - offsets[source]
    size, work, count = 1, 0, int(table[0, _DEGREE] > 0)
    # The vector's entries: their rows, and what each passes along every edge.
    most = budget + int(table[0, _DEGREE]) + 1
    front, shares = np.zeros(most, np.int32), np.empty(most, np.float32)
    reached, costs = np.empty(most, np.int32), np.empty(_LEVELS, np.int64)
    shares[0], bits = 1 / max(table[0, _DEGREE], 1), shares.view(np.int32)
    for step in range(1, _STEPS + 1):
        found = 0
        for i in range(count):
            start, stop = offsets[nodes[front[i]]], offsets[nodes[front[i]] + 1]
            work += stop - start
            for entry in range(start, stop):
                node = columns[entry]
                if rows[node] < 0:
                    rows[node], nodes[size] = size, node
                    for column in range(_COLUMNS):  # a slice would count references
                        table[size, column] = 0
                    table[size, _FIRST] = step
                    table[size, _DEGREE] = offsets[node + 1] - offsets[node]
                    size += 1
                to = rows[node]
                reached[found] = to
                found += table[to, _NEXT] == 0
                table[to, _NEXT] += shares[i]
                table[to, _PATHS] += step == 2
        costs[:] = 0
        for i in range(found):
            row = reached[i]
            chance = table[row, _NEXT]
            table[row, min(step, _LATER)] += chance
            table[row, _SUM] += chance / step
            table[row, _NEXT], shares[i] = 0, max(chance / table[row, _DEGREE], 1e-30)
            costs[_level(bits[i])] += int(table[row, _DEGREE])
        if work >= _BUDGETS * budget and step >= 3:
            break
        last, spare, count = 0, budget, 0  # levels before the last are followed in full
        while last < _LEVELS and costs[last] <= spare:
            spare -= costs[last]
            last += 1
        for i in range(found):
            level, degree = _level(bits[i]), int(table[reached[i], _DEGREE])
            if level < last or (level == last and degree <= spare):
                spare -= degree * (level == last)
                front[count], shares[count] = reached[i], shares[i]
                count += 1
    return size


@inline
def _level(bits: int) -> int:
    """Of a float32 from 0 to 1, by its exponent and one more bit. Larger ones come first."""
    return min(max(0x3F800000 - bits, 0) >> 22, _LEVELS - 1)


@kernel
def nearest(
    first: int,
    last: int,
    sources: np.ndarray,
    graph: Rows,
    budget: int,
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
        size = _walk(source, graph, budget, walk, size)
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
    budget: int,
    channels: np.ndarray,  # [entries, c]
    out: np.ndarray,  # [pairs, WIDTH + c], of zeros
) -> None:
    """How the source's walk reaches the target, and how like the source the target's neighbours
    are. Those neighbours give the walk one more step, which leaves nothing out."""
    (offsets, columns), walk, size = graph, _new_walk(len(graph[0]) - 1), 0
    rows, _, table = walk
    for task in range(first, last):
        source = sources[order[starts[task]]]
        size, own = _walk(source, graph, budget, walk, size), offsets[source + 1] - offsets[source]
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
                degree = table[row, _DEGREE]
                paths, share = table[row, _PATHS], stride / degree
                found[5] += share * table[row, 2]
                found[6] += share * table[row, 3]
                if paths == 0:
                    continue
                cosine = paths / np.sqrt(own * degree)
                found[7] += stride * paths
                found[8] += stride * cosine
                found[9] += stride * (cosine * cosine) ** 2
                found[10] = max(found[10], cosine)
                found[11] = max(found[11], paths / own)
                found[12] += stride / (stop - start)
                found[13] += stride * cosine / (stop - start)
                found[14] += stride * cosine * (table[row, 1] > 0)
                for c in range(channels.shape[1]):
                    found[WIDTH + c] += stride * cosine * channels[entry, c]
