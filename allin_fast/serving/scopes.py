"""Where a model's pass gets all that involves other nodes: from a whole graph, or from its states.

A pass is written once, against a `Scope`. On the whole graph, every sparse product's input and
output are kept for each node, and so is every sum over the graph, such as K's summaries. For new
nodes the same pass runs on them and their direct neighbours. A neighbour's kept output is corrected
for its new edges, its new degree and its old edges to the other neighbours, which costs no more for
a hub than for any node. What changes further away is left out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..adaptation.features.node import Neighbourhood
from ..core.tensors import sparse, sum_by
from ..data.graph_data import Edges, GraphData
from ..graph.edges import undirected
from ..nn.walks import MOST_KEYS, packed_probes, returns_of, unpacked
from .links import Links

_LARGEST = 6e4  # states are in float16, whose rounding is far below what the correction leaves out
# The columns of `States.totals`. Mass and count have two: with the edges, and against them.
_MASS, _COUNT, _LOOP, _INCOMING, _WALK = 0, 2, 4, 5, 6
_FLOWS = "source_to_target", "target_to_source"
_DENSE = 256  # nodes, for so few of which a dense product is the quicker


class States(NamedTuple):
    held: Tensor  # [n, width] float16
    totals: Tensor  # [n, 7]: the weights and numbers of each node's edges
    starts: list[int]  # of the columns of each matrix in `held`, and their end
    reads: list[int]  # the matrix that each step of the pass reads, in order
    summaries: list[Tensor]
    links: Links


def totals_of(graph: GraphData, is_whole: bool) -> Tensor:
    """For new edges, what they add. A node with no loop of its own gets one of weight 1."""
    (source, target), count = graph.edges.index, graph.num_nodes
    weights = torch.ones(len(source)) if graph.edges.weight is None else graph.edges.weight.float()
    is_link, out = source != target, torch.zeros(count, 7)
    for way, end in enumerate((target, source)):
        out[:, _MASS + way] = sum_by(end, weights * is_link, count)
        out[:, _COUNT + way] = sum_by(end, is_link.float(), count)
    if is_whole:
        has_loop = sum_by(target, (~is_link).float(), count) > 0
        out[:, _LOOP] = sum_by(target, weights * ~is_link, count).where(has_loop, 1)
    out[:, _INCOMING] = target.bincount(minlength=count)
    ends, merged, _ = undirected(graph.edges.index, count, weights)
    assert merged is not None
    out[:, _WALK] = sum_by(ends[1], merged, count)
    return out


class Scope(ABC):
    """Matrices have a row for each node of `graph`, which is preprocessed. The first are `new`."""

    def __init__(self, graph: GraphData, new: int, totals: Tensor, keys: Tensor) -> None:
        self.graph, self.new, self.totals, self.keys = graph, new, totals, keys
        self.walks = cache(self._walks)

    def ways(self, is_directed: bool) -> list[Neighbourhood]:
        return [_Way(self, way) for way in range(1 + is_directed)]

    @abstractmethod
    def own(self, x: Tensor, rows: Tensor | None = None, values: Tensor | None = None) -> Tensor:
        """What each node holds of its own. Only the new nodes' rows of x are used, and then these
        `rows` get those `values`."""

    @abstractmethod
    def times(self, kind: str, way: int, h: Tensor) -> Tensor:
        """The product with "A", with the "mean" over neighbours, or with the "walk" S."""

    @abstractmethod
    def edge_means(self, of_edges: Tensor) -> Tensor: ...

    @abstractmethod
    def summary(self, compute: Callable[[], Tensor]) -> Tensor:
        """`compute` is called only on the whole graph."""

    def _walks(self, length: int, seed: int) -> Tensor:
        keys = self.keys % MOST_KEYS
        probes = unpacked(_probes(seed, int(keys.max()).bit_length())[keys])
        return returns_of(self.own(probes), partial(self.times, "walk", 0), length)


@lru_cache(maxsize=4)
def _probes(seed: int, bits: int) -> Tensor:
    return packed_probes(seed, min(2**bits, MOST_KEYS))


class _Way(Neighbourhood):
    def __init__(self, scope: Scope, way: int) -> None:
        self.scope, self.way = scope, way

    def own(self, x: Tensor) -> Tensor:
        return x if self.scope.graph.nodes.is_featureless else self.scope.own(x)

    def mean(self, h: Tensor) -> Tensor:
        return self.scope.times("mean", self.way, h)

    def adjacent(self, h: Tensor) -> Tensor:
        return self.scope.times("A", self.way, h)

    def log_degrees(self) -> Tensor:
        return self.scope.totals[:, _COUNT + self.way, None].log1p()

    def walks(self, length: int, seed: int) -> Tensor:
        return self.scope.walks(length, seed)

    def edge_means(self) -> Tensor:
        assert self.scope.graph.edges.attr is not None
        return self.scope.edge_means(self.scope.graph.edges.attr)

    def strengths(self) -> Tensor:
        assert self.scope.graph.edges.weight is not None
        weights = self.scope.graph.edges.weight.float()[:, None]
        return self.scope.edge_means(weights / self.scope.summary(weights.mean))


class Whole(Scope):
    def __init__(self, graph: GraphData, keys: Tensor) -> None:
        super().__init__(graph, graph.num_nodes, totals_of(graph, True), keys)
        self.around = cache(lambda way: Neighbourhood(graph, "cpu", _FLOWS[way]))
        self.matrices: list[Tensor] = []
        self.numbers, self.reads, self.summaries = (
            WeakIdKeyDictionary(),
            list[int](),
            list[Tensor](),
        )

    def states(self) -> States:
        widths = torch.tensor([0, *(each.shape[1] for each in self.matrices)])
        held = torch.cat([torch.zeros(self.new, 0, dtype=torch.float16), *self.matrices], 1)
        starts, links = widths.cumsum(0).tolist(), Links.of(self.graph)
        return States(held, self.totals, starts, self.reads, self.summaries, links)

    def own(self, x: Tensor, rows: Tensor | None = None, values: Tensor | None = None) -> Tensor:
        return self._kept(x if rows is None or values is None else x.index_put((rows,), values))

    def times(self, kind: str, way: int, h: Tensor) -> Tensor:
        around, h = self.around(way), self._kept(h)
        if kind == "walk":
            return self._kept(self._walk_matrix.times(h, "cpu"))
        return self._kept(around.adjacent(h) if kind == "A" else around.mean(h))

    def edge_means(self, of_edges: Tensor) -> Tensor:
        return self._kept(self.around(0).graph.edge_mean(torch.float32).times(of_edges, "cpu"))

    def summary(self, compute: Callable[[], Tensor]) -> Tensor:
        self.summaries.append(compute().contiguous())
        return self.summaries[-1]

    @cached_property
    def _walk_matrix(self) -> Any:
        return self.around(0).graph.walk_matrix(torch.float32)

    def _kept(self, h: Tensor) -> Tensor:
        if h not in self.numbers:  # one product's output is often the next one's input
            self.numbers[h] = len(self.matrices)
            self.matrices.append(h.clamp(-_LARGEST, _LARGEST).half())
        self.reads.append(self.numbers[h])
        return h


class Local(Scope):
    """`graph` has the new nodes, then the old ones that new edges touch, and only those edges."""

    def __init__(self, graph: GraphData, new: int, keys: Tensor, old: States, among: Edges) -> None:
        """`old` has a row for each of the old nodes among these, and `among` their old edges."""
        self.among = among
        self.before = torch.cat([torch.eye(7)[_LOOP].expand(new, -1), old.totals])
        super().__init__(graph, new, self.before + totals_of(graph, False), keys)
        held = torch.nn.functional.pad(old.held.float(), (0, 0, new, 0))
        self.matrices, self.found = held.tensor_split(old.starts[1:-1], 1), dict[int, Tensor]()
        self.reads: Iterator[int] = iter(old.reads)
        self.summaries, self._terms = iter(old.summaries), cache(self._terms_of)

    def held(self) -> Tensor:
        """What these nodes hold now, after a whole pass."""
        found = [self.found[number] for number in range(len(self.found))]
        return torch.cat([self.before[:, :0], *found], 1).clamp(-_LARGEST, _LARGEST).half()

    def own(self, x: Tensor, rows: Tensor | None = None, values: Tensor | None = None) -> Tensor:
        x = torch.cat([x[: self.new], self.matrices[number := next(self.reads)][self.new :]])
        self.found[number] = x if rows is None or values is None else x.index_put((rows,), values)
        return self.found[number]

    def times(self, kind: str, way: int, h: Tensor) -> Tensor:
        matrix, kept, lost = self._terms(kind, way)
        self.found[number := next(self.reads)] = h
        out = (matrix @ h).addmm_(lost, self.matrices[number], alpha=-1)
        return self._added(out, kept)

    def edge_means(self, of_edges: Tensor) -> Tensor:
        counts = self.totals[:, _INCOMING, None].clamp(min=1)
        sums = sum_by(self.graph.edges.index[1], of_edges, len(counts))
        return self._added(sums / counts, self.before[:, _INCOMING, None] / counts)

    def summary(self, compute: Callable[[], Tensor]) -> Tensor:
        return next(self.summaries)

    def _added(self, out: Tensor, kept: Tensor) -> Tensor:
        number = next(self.reads)
        self.found[number] = out.addcmul_(self.matrices[number], kept)
        return out

    def _terms_of(self, kind: str, way: int) -> tuple[Tensor, Tensor, Tensor]:
        """The matrix of the terms that are computed, the share of the kept output, and the matrix
        of the terms to take out of that."""
        count, column = len(self.totals), _WALK if kind == "walk" else _MASS + way
        loops = self.totals[:, _LOOP] * (kind == "A")
        before, after = (each[:, column] + loops for each in (self.before, self.totals))
        earlier, gains = (each.where(each > 0, torch.inf).reciprocal() for each in (before, after))

        def entries(edges: Edges) -> tuple[Tensor, Tensor]:
            index, weights = edges.index, edges.weight
            weights = torch.ones(index.shape[1]) if weights is None else weights.float()
            if kind == "walk" and len(weights):
                index, merged, _ = undirected(index, count, weights)
                weights = weights if merged is None else merged
            return index.flip(0) if way else index, weights * (index[0] != index[1])

        def matrix(parts: list[tuple[Tensor, Tensor]], of_sources: Tensor) -> Tensor:
            source, target = torch.cat([index for index, _ in parts], 1)
            scales = gains[target]
            scales = scales if kind == "mean" else (scales * of_sources[source]).sqrt()
            values = torch.cat([weights for _, weights in parts]) * scales
            found = sparse(target, source, values, (count, count))
            return found.to_dense() if count <= _DENSE else found

        old = [entries(self.among), (torch.arange(count).expand(2, -1), loops)]
        kept = before * gains if kind == "mean" else (before * gains).sqrt()
        return matrix([entries(self.graph.edges), *old], gains), kept[:, None], matrix(old, earlier)
