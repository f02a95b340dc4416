"""What trees see of a pair of nodes, in a graph as it stands at one moment."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize, pad

from allin_kernels.cpu.runtime import run
from allin_kernels.layout import Csr

from ..data.graph_data import GraphData
from ..data.sides import Sides
from ..operators.projection import PROBE_STREAM, frozen_stream
from ..ops.sparse import SparseMatrix
from . import walks
from .products import Links, inner_products
from .repeats import Repeats, ages_of, recent_popularity

OWN_COLUMNS = 8  # of the nodes' features are seen one by one
_RANKS = 8, 24, 64  # of the approximations to the adjacency
_DIFFUSIONS = 2, 8  # steps, and further steps, by which the nodes' features are spread
_BLOCK_PAIRS = 100_000
_RECENT_SHARES = 0.01, 0.1  # of the edges, over which an edge's weight falls to 1/e
log = logging.getLogger(__name__)


class View(NamedTuple):
    """How a model looks at any graph."""

    directed: bool
    with_edges: bool
    budget: int  # edges that a walk may follow in one step
    seed: int
    backend: str
    repeats: bool = False  # a pair that has an edge may get another


class Snapshot:
    def __init__(self, graph: GraphData, x: Tensor | None, view: View) -> None:
        """`x` is from `NodeFeatures`."""
        self.view, self.x, count = view, x, graph.num_nodes
        self.sides = Sides(graph, view.directed, only_linked=graph.edges.time is not None)
        self.present = Links(graph.edges.index.numpy(), count, both_ways=not view.directed)
        if not view.with_edges:
            graph = graph.only_edges(torch.zeros(graph.num_edges, dtype=torch.bool))
        is_same = view.with_edges and not view.directed
        self.links = links = self.present if is_same else Links(graph.edges.index.numpy(), count)
        self.is_timed = graph.edges.time is not None
        self.repeats = Repeats(graph, links) if view.repeats else None
        self.recent = recent_popularity(graph, view.directed)
        self.channels, more = _channels(graph, links, view.directed)

        degrees, (_, neighbours) = links.degrees.clip(1), links.pairs
        triangles = links.sums(links.common(links.pairs, np.ones((count, 1)))[:, 0])
        closed = (triangles + 0.5) / (degrees * (degrees - 1) + 1)
        self.as_common = np.stack([degrees**0, 1 / np.log1p(degrees), closed, 1 / degrees], 1)
        matrix = csr_array((np.ones(len(neighbours), bool), *links.rows[::-1]), (count, count))
        self.pieces = connected_components(matrix, directed=False)[1]
        columns = [links.degrees, closed, np.bincount(self.pieces)[self.pieces], self.sides.of]
        columns += [
            links.sums(each[neighbours]) / degrees
            for each in (np.log(degrees), 1 / degrees, closed)
        ]
        columns += [*map(links.sums, self.channels.T), *more]
        columns += [] if x is None else list(x[:, :OWN_COLUMNS].T.numpy())
        self.ends = np.stack(columns, 1, dtype=np.float32)
        self.vectors = [
            (a.contiguous().numpy(), b.contiguous().numpy()) for a, b in self._vectors()
        ]
        # Without direction, a pair's ends are put in this order, so that both ways get one score.
        self.precedence = np.lexsort((links.degrees, self.sides.of)).argsort()

    def features(self, pairs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.feature_blocks(pairs)))

    def feature_blocks(self, pairs: np.ndarray) -> Iterator[np.ndarray]:
        """[pairs, features]. Each node among the pairs costs a walk, so pass many at once."""
        if not self.view.directed:
            pairs = np.where(np.less(*self.precedence[pairs]), pairs, pairs[::-1])
        walked = self._walked(pairs)
        for start in range(0, len(walked), _BLOCK_PAIRS):
            block = slice(start, start + _BLOCK_PAIRS)
            yield self._block(np.ascontiguousarray(pairs[:, block]), walked[block])

    def priors(self, pairs: np.ndarray) -> np.ndarray:
        """Log-odds to which the trees add theirs."""
        if self.repeats is None:
            return np.zeros(pairs.shape[1])
        return self.repeats.priors(pairs, self.view.directed)

    def notice_present(self, pairs: np.ndarray) -> None:
        if not self.view.repeats and (count := self.present.has(pairs).sum()):
            log.warning(
                "%d of the pairs are linked already. The model learned only new links.", count
            )

    def _block(self, pairs: np.ndarray, walked: np.ndarray) -> np.ndarray:
        (u, v), degrees = pairs, self.links.degrees[pairs].astype(np.float32)
        common = self.links.common(pairs, self.as_common, self.channels)
        shared = common[:, 0]
        columns = [
            shared / (degrees.sum(0) - shared).clip(1),
            shared / degrees.min(0).clip(1),
            degrees.prod(0),
            self.pieces[u] == self.pieces[v],
            *(inner_products(left, right, pairs) for left, right in self.vectors),
        ]
        if self.view.directed:
            columns.append(self.links.has(pairs) & self.present.has(pairs[::-1]))
        blocks = [common, walked, self.ends[u], self.ends[v]]
        if self.repeats is not None:
            blocks.append(self.repeats.features(pairs))
        if self.x is not None:
            own = self.x[:, :OWN_COLUMNS].numpy()
            blocks.append(np.abs(own[u] - own[v]))
            columns.append(np.linalg.norm(blocks[-1], axis=1))
        return np.concatenate([*blocks, np.stack(columns, 1)], 1, dtype=np.float32)

    def _walked(self, pairs: np.ndarray) -> np.ndarray:
        sources, targets = pairs.T.ravel(), pairs[::-1].T.ravel()  # each pair, from both its ends
        order = sources.argsort(kind="stable")
        starts = np.append(np.flatnonzero(np.diff(sources[order], prepend=-1)), len(order))
        out = np.zeros((len(sources), walks.WIDTH + self.channels.shape[1]), np.float32)
        tasks, graph = len(starts) - 1, (self.links.rows, self.view.budget, self.channels)
        cost = walks.COST * self.view.budget * tasks
        run(walks.describe, tasks, cost, starts, order, sources, targets, *graph, out)
        return out.reshape(pairs.shape[1], 2 * out.shape[1])

    def _vectors(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Pairs of [n, d] matrices, whose inner products tell how alike two nodes are."""
        links, backend = self.links, self.view.backend
        # Nodes after the last that has an edge are left out, so that they change no rounding.
        count = int(links.pairs.max(initial=0)) + 1
        offsets, columns = map(torch.from_numpy, links.rows)
        scales = torch.from_numpy(links.degrees[links.pairs].prod(0) ** -0.5).float()
        if (h := self.x) is not None:
            matrix, own = SparseMatrix(*[Csr(offsets, columns, scales)] * 2), normalize(h)
            for steps in _DIFFUSIONS:
                for _ in range(steps):
                    h = matrix.times(h, backend).add_(h).mul_(0.5)
                near = normalize(h)
                yield from ((own, near), (near, own), (near, near))
            yield own, own

        # The leading eigenvectors of D^-¼ A D^-¼, by subspace iteration.
        matrix = SparseMatrix(*[Csr(offsets[: count + 1], columns, scales.sqrt())] * 2)
        random = frozen_stream(self.view.seed, PROBE_STREAM)
        basis = torch.from_numpy(random.standard_normal((count, _RANKS[-1]))).float()
        for _ in range(3):
            basis = torch.linalg.qr(matrix.times(matrix.times(basis, backend), backend)).Q
        values, turn = torch.linalg.eigh(basis.T @ matrix.times(basis, backend))
        order = values.abs().argsort(descending=True)
        values, basis = values[order], pad(basis @ turn[:, order], (0, 0, 0, links.count - count))
        yield from ((basis[:, :rank] * values[:rank], basis[:, :rank]) for rank in _RANKS)


def _channels(
    graph: GraphData, links: Links, directed: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """[entries, c] of what edges have besides their ends, and further columns for the nodes."""

    def of_entries(values: np.ndarray, ways: slice = slice(None)) -> np.ndarray:
        places = links.places[ways]
        return np.bincount(
            places.ravel(), np.tile(values[links.kept], len(places)), len(links.keys)
        )

    ones, channels, of_nodes = np.ones(graph.num_edges), [], []
    if directed:
        channels += [of_entries(ones, slice(way, way + 1)) > 0 for way in range(2)]
    if graph.edges.weight is not None:
        channels.append(np.log1p(of_entries(graph.edges.weight.abs().numpy())))
    if graph.edges.time is not None:
        ages = ages_of(graph.edges.time.numpy())
        channels += [np.log1p(of_entries(np.exp(-ages / share))) for share in _RECENT_SHARES]
        of_nodes.append(links.sums(of_entries(ones)))
        for extreme in np.fmin, np.fmax:
            of_nodes.append(np.full(links.count, np.nan))
            extreme.at(of_nodes[-1], graph.edges.index.numpy().ravel(), np.tile(ages, 2))
    if graph.edges.attr is not None:
        counts = links.sums(of_entries(ones)).clip(1)
        of_nodes += [links.sums(of_entries(each)) / counts for each in graph.edges.attr.T.numpy()]
    stacked = np.array(channels, np.float32).reshape(len(channels), len(links.keys))
    return np.ascontiguousarray(stacked.T), of_nodes
