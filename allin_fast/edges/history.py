"""What trees see of an edge's ends: counts, means and recency over the edges that came before."""

from typing import NamedTuple

import numpy as np

from ..data.past import Past
from .products import Links

_LATEST = 1, 3, 10  # means over so many of a node's latest edges, and the time that they span
_TRIANGLE_COLUMNS = 2


class Events(NamedTuple):
    pairs: np.ndarray  # [2, E]
    times: np.ndarray  # [E]
    values: np.ndarray  # [E, v]
    codes: np.ndarray  # [E, c]: the categories of the edge and of its ends, in columns with many

    def at(self, rows: np.ndarray) -> "Events":
        return Events(self.pairs[:, rows], self.times[rows], self.values[rows], self.codes[rows])

    def under(self, keys: np.ndarray) -> Past:
        return Past(keys, self.times, self.values)

    def both_ways(self) -> "Events":
        pairs = np.stack([self.pairs, self.pairs[::-1]], 2).reshape(2, -1)
        return Events(
            pairs, self.times.repeat(2), self.values.repeat(2, 0), self.codes.repeat(2, 0)
        )


def history_features(
    past: list[Events], asked: Events, count: int, is_oriented: bool, is_timed: bool
) -> np.ndarray:
    """[asked, features]. The `past` has all edges with their columns as values, then the labelled
    ones with their labels, and perhaps the unlabelled ones that have history columns."""
    latest, pairs = _LATEST if is_timed else (), asked.pairs[0] * count + asked.pairs[1]
    blocks = [_triangles(past[1], asked, count)]
    for events in past:
        events = events if is_oriented else events.both_ways()
        for first, second in (events.pairs, events.pairs[::-1])[: 1 + is_oriented]:
            of_nodes = events.under(first)
            blocks += [of_nodes.before(end, asked.times, latest) for end in asked.pairs]
            blocks.append(
                events.under(first * count + second).before(pairs, asked.times, latest[:1])
            )
    return np.concatenate(blocks, 1)


def category_features(labelled: Events, asked: Events) -> np.ndarray:
    """The number and the mean labels of the earlier edges in each of an edge's categories."""
    columns = zip(labelled.codes.T + 1, asked.codes.T + 1, strict=True)
    blocks = [labelled.under(known).before(keys, asked.times, ()) for known, keys in columns]
    return np.concatenate([np.zeros((len(asked.times), 0), np.float32), *blocks], 1)


def _triangles(labelled: Events, asked: Events, count: int) -> np.ndarray:
    """Common neighbours, and the means of the first labels between them and the two ends."""
    labelled = labelled.at(labelled.times.argsort(kind="stable"))
    links = Links(labelled.pairs, count)
    first = links.kept[np.unique(links.places.T, return_index=True)[1] // 2]
    channels = np.column_stack([np.ones(len(first)), labelled.values[first, :_TRIANGLE_COLUMNS]])
    times = labelled.times[first], asked.times
    sums = links.common(asked.pairs, np.ones((count, 1)), channels, times)
    return np.concatenate(
        [sums[:, :1], sums[:, 2:] / np.where(sums[:, :1], sums[:, :1], np.nan)], 1
    )
