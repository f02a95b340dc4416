"""For links in time: how often and how lately each pair was in touch."""

import numpy as np

from ..data.graph_data import GraphData
from .products import Links

_SHARES = 0.003, 0.02, 0.1, 0.5, np.inf  # of the edges, over which a weight falls to 1/e
_RECENT = 0.1  # the share that makes a target's recent popularity
# The trees start from the rule that the latest partners come back, in log-odds, and correct it.
_FIRST, _FALL, _STRANGER = 5.2, 1.3, -3.9


def ages_of(times: np.ndarray) -> np.ndarray:
    """The share of the edges that came later, which suits any unit of time, and any pace."""
    return 1 - np.sort(times).searchsorted(times, side="right") / max(1, len(times))


def recent_popularity(graph: GraphData, directed: bool) -> np.ndarray:
    """For each node, the edges that lead to it. With times, old ones count for less."""
    ends, times = graph.edges.index.numpy(), graph.edges.time
    weights = np.ones(ends.shape[1]) if times is None else np.exp(-ages_of(times.numpy()) / _RECENT)
    return sum(np.bincount(end, weights, graph.num_nodes) for end in ends[int(directed) :])  # type: ignore[return-value]


class Repeats:
    def __init__(self, graph: GraphData, links: Links) -> None:
        """`links` are the graph's, both ways. Each array has a value for each of their entries."""
        assert graph.edges.time is not None
        times, size, self.links = graph.edges.time.numpy(), len(links.keys), links
        ages, waited = ages_of(times)[links.kept], (times.max(initial=0) - times)[links.kept]
        self.reverse = links.keys.searchsorted(links.pairs[1] * links.count + links.pairs[0])

        def least(values: np.ndarray) -> np.ndarray:
            np.fmin.at(found := np.full(size, np.nan), links.places[0], values)
            return found

        sent = [np.bincount(links.places[0], np.exp(-ages / each), size) for each in _SHARES]
        sent += [least(ages), least(waited), -least(-ages)]
        self.age = np.fmin(sent[-3], sent[-3][self.reverse])  # of the latest edge, either way
        order, self.rank = np.lexsort((self.age, links.pairs[0])), np.empty(size)
        self.rank[order] = np.arange(size) - links.rows[0][links.pairs[0]]
        both = [each + each[self.reverse] for each in sent[: len(_SHARES)]]
        shares = [each / links.sums(each).clip(1e-300)[links.pairs[0]] for each in both]
        behind = np.fmin(sent[-2], sent[-2][self.reverse])
        np.fmin.at(own := np.full(links.count, np.nan), links.pairs[0], behind)
        columns = [*sent, *shares, self.rank, behind, behind - own[links.pairs[0]]]
        self.table = np.full((size + 1, len(columns)), np.nan, np.float32)
        self.table[:size] = np.stack(columns, 1)
        self.of_nodes = np.stack([own, *map(links.sums, sent[:3])], 1, dtype=np.float32)

    def features(self, pairs: np.ndarray) -> np.ndarray:
        """Of the pair from each of its ends, or NaN if it has no edge; and of those ends."""
        at, back = self._entries(pairs)
        return np.hstack([self.table[at], self.table[back], *self.of_nodes[pairs]])

    def priors(self, pairs: np.ndarray, directed: bool) -> np.ndarray:
        odds = np.append(_FIRST - _FALL * np.log1p(self.rank), _STRANGER)
        return np.mean([odds[each] for each in self._entries(pairs)[: 2 - directed]], 0)

    def weights(self, pairs: np.ndarray) -> np.ndarray:
        """For learning. Each source gets one list, so the busiest must not outweigh the rest."""
        return 1 / (1 + self.of_nodes[pairs[0], 2] / 2)

    def _entries(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each pair and of its reverse; −1 for none."""
        at = self.links.keys.searchsorted(pairs[0] * self.links.count + pairs[1])
        at = np.where(self.links.has(pairs), at, -1)
        return at, np.append(self.reverse, -1)[at]

    def partners(self, sources: np.ndarray, most: int) -> np.ndarray:
        """[2, pairs]: each source's `most` latest, in either direction, the latest first."""
        at = np.flatnonzero((self.rank < most) & np.isin(self.links.pairs[0], sources))
        return self.links.pairs[:, at[np.lexsort((self.rank[at], self.links.pairs[0, at]))]]
