"""Finding the nodes that a model was fitted on in a later version of their graph."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import memmap
from ..errors import InputError
from .graph_data import GraphData
from .tables.table import as_text


class KnownNodes(NamedTuple):
    """A node is recognised by its id. Without ids, it is recognised by features that no other node
    has. Failing that, it must keep its row number, and its lowest neighbour or its lack of any."""

    fingerprints: Tensor  # of the ids, or the features as read; 0 where they are not unique
    neighbours: Tensor  # each node's lowest; −1 for none
    train: Tensor
    labels: Tensor  # of those rows

    @staticmethod
    def of(graph: GraphData, train: Tensor, labels: Tensor) -> "KnownNodes":
        lowest = torch.full((graph.num_nodes,), graph.num_nodes)
        for source, target in _both_ways(graph):
            lowest.scatter_reduce_(0, source, target, "amin")
        lowest[lowest == graph.num_nodes] = -1
        return KnownNodes(_fingerprints(graph), lowest, train, labels)

    def labels_in(self, graph: GraphData, allow_new_graph: bool) -> tuple[Tensor, Tensor]:
        """The rows of the training nodes, and their labels. None of them, for another graph."""
        is_recognisable = (self.neighbours >= 0) | (self.fingerprints != 0)
        lowest, is_kept = (torch.full((graph.num_nodes,), each) for each in (-1, False))
        lowest[: len(self.neighbours)] = self.neighbours[: graph.num_nodes]
        is_alone = torch.zeros_like(is_kept)
        is_alone[: len(self.neighbours)] = ~is_recognisable[: graph.num_nodes]
        for source, target in _both_ways(graph):
            is_kept[source[lowest[source] == target]] = True
            is_alone[source] = False
        kept = (is_kept | is_alone).nonzero()[:, 0]
        now, order = _fingerprints(graph).sort()
        at = torch.searchsorted(now, self.fingerprints).clamp(max=len(now) - 1)
        is_matched = (now[at] == self.fingerprints) & (self.fingerprints != 0)
        rows = torch.full_like(self.neighbours, -1)
        rows[kept] = kept.where(~torch.isin(kept, order[at[is_matched]]), -1)
        rows = order[at].where(is_matched, rows)

        if 2 * (found := int((rows[is_recognisable] >= 0).sum())) < is_recognisable.sum():
            if not allow_new_graph:
                raise InputError(
                    f"{graph.name} has only {found} of the {len(rows)} nodes that the model was "
                    "fitted on. Predictions depend on the whole graph, so pass the old nodes and "
                    "the new ones together. For a separate graph, use --allow-new-graph "
                    "(allow_new_graph=True)."
                )
            rows.fill_(-1)
        is_found = rows[self.train] >= 0
        return rows[self.train][is_found], self.labels[is_found]


def _both_ways(graph: GraphData) -> Iterator[tuple[Tensor, Tensor]]:
    for span in memmap.spans(graph.num_edges, 2) if graph.nodes.ids is None else ():
        source, target = graph.edges.index[:, span].long().contiguous()
        if (is_loop := source == target).any():
            source, target = source[~is_loop], target[~is_loop]
        yield from ((source, target), (target, source))


def _fingerprints(graph: GraphData) -> Tensor:
    if graph.nodes.ids is not None:
        names = as_text(graph.nodes.ids).tolist()
        hashes = (blake2b(name.strip().encode(), digest_size=8).digest() for name in names)
        return torch.from_numpy(np.frombuffer(b"".join(hashes), "<i8").astype(np.int64))
    if graph.nodes.x is None or not graph.nodes.x.numel():
        return torch.zeros(graph.num_nodes, dtype=torch.int64)
    width = graph.nodes.x.shape[1]
    odd = np.random.RandomState(0).randint(2**62, size=width, dtype=np.int64) | 1
    bits = ((block.float() + 0).view(torch.int32).numpy() for block in memmap.blocks(graph.nodes.x))
    sums = torch.cat([torch.from_numpy(np.einsum("ij,j->i", b, odd)) for b in bits])  # wraps
    _, inverse, counts = sums.unique(return_inverse=True, return_counts=True)
    return sums * (counts[inverse] == 1)
