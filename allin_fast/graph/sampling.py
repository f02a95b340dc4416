"""Sampled neighbourhoods of a graph that stays on the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import Csr

from ..core.tensors import sum_by
from ..ops.sparse import SparseMatrix
from .csr_builder import row_blocks


class Hop(NamedTuple):
    """One layer's part of a sample. Its output rows are the first rows of its input."""

    rows: int
    adjacency: SparseMatrix | None  # [output rows, input rows]: an estimate of those rows of A


class NeighbourSampler:
    """Numbers the nodes of one sample in the order in which they are reached."""

    def __init__(self, adjacency: Csr) -> None:
        self.adjacency = adjacency
        blocks = row_blocks(adjacency.offsets)
        sums = [sum_by(row, adjacency.values[e].abs(), r.stop - r.start) for r, e, row in blocks]
        self.row_sums = torch.cat(sums)
        self.places = torch.full([len(self.row_sums)], -1, dtype=torch.int32)
        self.nodes = torch.empty(0, dtype=torch.int64)

    def start(self, nodes: Tensor) -> None:
        """Begins a new sample with these distinct nodes, in this order."""
        self.places[self.nodes] = -1
        self.nodes = nodes
        self.places[nodes] = torch.arange(len(nodes), dtype=torch.int32)

    def add(self, nodes: Tensor) -> Tensor:
        """Appends those that are new, and returns the place of each in the sample."""
        new = nodes[self.places.index_select(0, nodes) < 0]
        new.numpy().sort()  # many times faster than torch's, which tracks positions
        new, first = new.unique_consecutive().long(), len(self.nodes)
        self.places[new] = torch.arange(first, first + len(new), dtype=torch.int32)
        self.nodes = torch.cat([self.nodes, new])
        return self.places.index_select(0, nodes)

    def hop(self, rows: int, fanout: int, random: torch.Generator) -> Hop:
        """Adds up to `fanout` neighbours of each of the first `rows` nodes.

        They are evenly spaced in the node's list from a random start, so a hub costs no more than
        any other node. Their weights are raised to the sum of the whole row's.
        """
        (offsets, columns, values, *_), nodes = self.adjacency, self.nodes[:rows]
        starts = offsets.index_select(0, nodes)
        degrees = offsets.index_select(0, nodes + 1) - starts
        counts = degrees.clamp(max=fanout)
        kept = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        row = torch.repeat_interleave(counts)
        phases = (torch.rand(rows, dtype=torch.float64, generator=random) * degrees).long()
        turn = torch.arange(len(row)) - kept[row]
        entries = starts[row] + (turn * degrees[row] + phases[row]) // counts[row]
        weights = values.index_select(0, entries)
        found = sum_by(row, weights.abs(), rows)
        weights *= (self.row_sums[nodes] / found.where(found > 0, 1))[row]
        block = Csr(kept, self.add(columns.index_select(0, entries)), weights)
        return Hop(rows, SparseMatrix.from_rows(block, len(self.nodes)))
