"""Graphs whose links go only between certain sides, such as users and items."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from .graph_data import GraphData

_LEAST_CYCLES = 10  # a tree is bipartite whatever its nodes are, and a few cycles are by chance


def find_sides(graph: GraphData) -> Tensor | None:
    """The nodes' kinds; or 1 and 2 for the two sides of a bipartite graph, and 0 for no edges."""
    if graph.nodes.kinds is not None:
        # Nodes of no kind are 0 whether there are any or not, so that the others' numbers stay.
        return torch.from_numpy(
            np.unique(np.append(graph.nodes.kinds, ""), return_inverse=True)[1][:-1]
        )
    count, (source, target) = graph.num_nodes, graph.edges.index.long()
    sides = torch.zeros(count, dtype=torch.int64)
    sides[source], sides[target] = 1, 2
    if (sides[source] == 1).all():
        return sides
    # A graph is bipartite if no walk of odd length leads from a node back to it.
    ends = torch.cat([source, source + count]), torch.cat([target + count, target])
    cover = coo_array((np.ones(2 * len(source), bool), ends), (2 * count,) * 2)
    even, odd = connected_components(cover, directed=False)[1].reshape(2, count)
    has_edges = sides.numpy() > 0
    if (even == odd).any():
        return None
    pairs = (source.minimum(target) * count + source.maximum(target)).unique()
    if len(pairs) - count + len(np.unique(np.minimum(even, odd))) < _LEAST_CYCLES:
        return None
    # In each piece, the side of its first node is 1.
    return torch.from_numpy(np.where(even < odd, 1, 2) * has_edges)


class Sides:
    """Which nodes each node may link to: those on a side that its own side has links to."""

    def __init__(self, graph: GraphData, directed: bool, only_linked: bool = False) -> None:
        """With `only_linked`, nodes that have no edge are yet to come, and are on no side."""
        edges = graph.edges.index.numpy()
        self.of = (
            np.ones(graph.num_nodes, int)
            if graph.nodes.sides is None
            else graph.nodes.sides.numpy() + 1
        )
        if only_linked:
            self.of *= np.bincount(edges.ravel(), minlength=graph.num_nodes) > 0
        self.allowed = np.zeros((self.of.max() + 1,) * 2, bool)
        self.allowed[tuple(self.of[edges])] = True
        self.allowed |= self.allowed.T & (not directed)
        self.targets = [np.flatnonzero(row[self.of]) for row in self.allowed]  # for each side
        self.counts = np.array([len(each) for each in self.targets])[self.of]  # for each node

    def allow(self, pairs: np.ndarray) -> np.ndarray:
        return self.allowed[tuple(self.of[pairs])] & (pairs[0] != pairs[1])

    def drawn(self, sources: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """[2, len(sources)]: each with one of its targets, which may be itself or a neighbour."""
        starts = np.cumsum([0, *map(len, self.targets)])[self.of[sources]]
        places = starts + random.randint(self.counts[sources])
        return np.stack([sources, np.concatenate(self.targets)[places]])
