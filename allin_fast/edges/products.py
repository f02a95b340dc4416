"""Kernels for chosen entries of products that would have one for every pair of nodes."""

import numpy as np
import torch

from allin_kernels.cpu.compiling import kernel
from allin_kernels.cpu.runtime import run

from ..core.tensors import offsets_of
from .walks import Rows


class Links:
    """The linked pairs as a symmetric CSR matrix, with no loops, and each edge's place in it."""

    def __init__(self, edges: np.ndarray, count: int, both_ways: bool = True) -> None:
        self.kept = np.flatnonzero(edges[0] != edges[1])
        source, target = edges[:, self.kept].astype(np.int64)
        keys = np.concatenate([source * count + target, target * count + source][: 1 + both_ways])
        self.keys, places = np.unique(keys, return_inverse=True)
        self.places = places.reshape(1 + both_ways, -1)  # of each kept edge, and of its reverse
        self.count, self.pairs = count, np.stack(np.divmod(self.keys, count))
        offsets = offsets_of(torch.from_numpy(self.pairs[0]), count).numpy()
        self.rows: Rows = offsets, self.pairs[1].astype(np.int32)
        self.degrees = np.diff(offsets)

    def has(self, pairs: np.ndarray) -> np.ndarray:
        keys = pairs[0] * self.count + pairs[1]
        return np.append(self.keys, -1)[self.keys.searchsorted(keys)] == keys

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each node's entries."""
        return np.bincount(self.pairs[0], values, self.count)

    def common(
        self,
        pairs: np.ndarray,
        of_nodes: np.ndarray,
        channels: np.ndarray | None = None,
        times: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """[pairs, k + c²]: sums over common neighbours, of their `of_nodes` [n, k], and of the
        products of their two entries' `channels` [entries, c], weighed by the last of `of_nodes`.

        With the `times` of the entries and of the pairs, only earlier entries count.
        """
        channels = np.zeros((len(self.keys), 0)) if channels is None else channels
        out = np.zeros((pairs.shape[1], of_nodes.shape[1] + channels.shape[1] ** 2), np.float32)
        values = (np.ascontiguousarray(each, np.float32) for each in (of_nodes, channels))
        born, asked = times or (np.zeros(0), np.zeros(0))
        ends = np.ascontiguousarray(pairs)
        run(_common, len(out), 1e3 * len(out), ends, self.rows, *values, born, asked, out)
        return out


@kernel
def _common(
    first: int,
    last: int,
    pairs: np.ndarray,
    graph: Rows,
    of_nodes: np.ndarray,
    channels: np.ndarray,
    born: np.ndarray,
    asked: np.ndarray,
    out: np.ndarray,
) -> None:
    """The shorter row is looked up in the longer by galloping, so that a hub costs little."""
    (offsets, columns), k, c = graph, of_nodes.shape[1], channels.shape[1]
    for pair in range(first, last):
        u, v = pairs[0, pair], pairs[1, pair]
        is_swapped = offsets[u + 1] - offsets[u] > offsets[v + 1] - offsets[v]
        short, long = (v, u) if is_swapped else (u, v)
        at, stop = offsets[long], offsets[long + 1]
        for entry in range(offsets[short], offsets[short + 1]):
            node, step = columns[entry], 1
            while at + step < stop and columns[at + step] < node:
                step *= 2
            while step:
                if at + step <= stop and columns[at + step - 1] < node:
                    at += step
                else:
                    step //= 2
            if at == stop:
                break
            if columns[at] != node or (len(born) and max(born[at], born[entry]) >= asked[pair]):
                continue
            for i in range(k):
                out[pair, i] += of_nodes[node, i]
            of_u, of_v = (at, entry) if is_swapped else (entry, at)
            for i in range(c):
                for j in range(c):
                    product = channels[of_u, i] * channels[of_v, j]
                    out[pair, k + i * c + j] += product * of_nodes[node, k - 1]


def inner_products(left: np.ndarray, right: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Of left[u] and right[v], which are contiguous and float32, without gathering either."""
    out = np.empty(pairs.shape[1], np.float32)
    ends = np.ascontiguousarray(pairs)
    run(_inner_products, len(out), 16.0 * len(out) * left.shape[1], left, right, ends, out)
    return out


@kernel
def _inner_products(
    first: int, last: int, left: np.ndarray, right: np.ndarray, pairs: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(first, last):
        a, b, total = left[pairs[0, pair]], right[pairs[1, pair]], np.float32(0)
        for i in range(len(a)):
            total += a[i] * b[i]
        out[pair] = total
