"""The incoming edges of a range of nodes as CSR, from an edge list that is read in blocks."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import memmap
from ..core.tensors import sum_by
from .edges import merged

LARGE_EDGES = 2**22  # a longer list is not worth sorting whole


def is_large(edges: int) -> bool:
    return edges > LARGE_EDGES


class EdgeList(NamedTuple):
    """Edges on the CPU, which may be mapped from a file."""

    ends: Tensor  # [2, E], with sources in row 0
    num_nodes: int
    weights: Tensor | None = None
    features: Callable[[Tensor], Tensor] | None = None  # looks up features by edge number


class Incoming(NamedTuple):
    """Edges sorted by target and then source. A node without a loop is given one, of weight 1."""

    offsets: Tensor
    sources: Tensor  # int32
    weights: Tensor | None
    degrees: Tensor  # this and the fields below are per node, and leave out the added loops
    strengths: Tensor | None  # the sum of |weight|
    means: Tensor | None  # of the features


def counted(edges: EdgeList, rows: range, way: str) -> Tensor:
    """Counts each row's entries, with repeats. `way` is "forward", "backward" or "both"."""
    counts = np.zeros(len(rows), np.int64)
    _place(edges, rows, way, counts, np.empty(0, np.int32), np.empty(0, np.int64))
    return torch.from_numpy(counts)


def incoming(edges: EdgeList, rows: range, way: str) -> Incoming:
    """With "both", the edges are merged as `edges.undirected` merges them."""
    counts = counted(edges, rows, way)
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    total, has_values = int(offsets[-1]), edges.weights is not None or edges.features is not None
    # Sorted blocks are written over the unsorted entries, in the same array. Those start len(rows)
    # places in, which leaves room for the added loops.
    sources, numbers = np.empty(len(rows) + total, np.int32), np.empty(total * has_values, np.int64)
    _place(edges, rows, way, offsets[:-1].numpy().copy(), sources[len(rows) :], numbers)

    parts, done = [], 0
    for block, entries, target in row_blocks(offsets):
        source = torch.from_numpy(sources[len(rows) :][entries])
        nodes = torch.arange(block.start, block.stop) + rows.start
        part = _sorted(edges, nodes, target, source, torch.from_numpy(numbers[entries]), way)
        sources[done : done + len(part.sources)] = part.sources.numpy()
        done += len(part.sources)
        parts.append((part.offsets.diff(), *part[2:]))
        memmap.release()
    lengths, *rest = (None if p[0] is None else torch.cat(p) for p in zip(*parts, strict=True))
    assert lengths is not None
    sources = sources if done == len(sources) else sources[:done].copy()
    offsets = torch.cat([offsets[:1], lengths.cumsum(0)])
    return Incoming._make([offsets, torch.from_numpy(sources), *rest])


def row_blocks(offsets: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yields a slice of rows, the slice of their entries, and each entry's row in the block."""
    marks = torch.arange(0, int(offsets[-1]) + 1, memmap.BLOCK_ELEMENTS)
    cuts = sorted({*torch.searchsorted(offsets, marks).tolist(), len(offsets) - 1})
    for start, stop in pairwise(cuts):
        lengths = offsets[start : stop + 1].diff().numpy()
        row = torch.from_numpy(np.arange(len(lengths)).repeat(lengths))
        yield slice(start, stop), slice(int(offsets[start]), int(offsets[stop])), row


def _place(edges: EdgeList, rows: range, way: str, *out: np.ndarray) -> None:
    from allin_kernels.cpu.counting import place

    for span in memmap.spans(edges.ends.shape[1], 2):
        ends = edges.ends[:, span].numpy()[:: -1 if way == "backward" else 1]
        place(np.array(ends, np.int32, order="C"), span.start, rows.start, way == "both", *out)


def _sorted(
    edges: EdgeList, nodes: Tensor, target: Tensor, source: Tensor, numbers: Tensor, way: str
) -> Incoming:
    """Sorts and merges the entries of one block of rows. `target` indexes `nodes`."""
    count, keys = len(nodes), target << 32 | source
    edge = numbers.maximum(~numbers)
    weights = None if edges.weights is None else edges.weights[edge].double()
    features = None if edges.features is None else edges.features(edge)
    if way == "both" and weights is None and features is None:
        keys.numpy().sort()  # many times faster than a sort that tracks positions
        keys = keys.unique_consecutive()
    elif way == "both":
        keys, pair = keys.unique(return_inverse=True)
        weights, features = merged(pair, numbers < 0, len(keys), weights, features)
    target = keys >> 32
    degrees = target.bincount(minlength=count)
    strengths = None if weights is None else sum_by(target, weights.abs(), count)
    means = None if features is None else sum_by(target, features, count)

    lacks_loop = torch.ones(count, dtype=torch.bool)
    if way != "both":
        lacks_loop[target[source == nodes[target]]] = False
    keys = torch.cat([keys, (torch.arange(count) << 32 | nodes)[lacks_loop]])
    if weights is None:
        keys.numpy().sort(kind="stable" if way == "both" else None)  # stable merges sorted runs
    else:
        keys, order = keys.sort(stable=True)
        weights = torch.cat([weights, weights.new_ones(int(lacks_loop.sum()))])[order]
    return Incoming(
        offsets=torch.cat([degrees.new_zeros(1), (degrees + lacks_loop).cumsum(0)]),
        sources=(keys & 0xFFFFFFFF).int(),
        weights=weights,
        degrees=degrees,
        strengths=strengths,
        means=None if means is None else means / degrees.clamp(min=1)[:, None],
    )
