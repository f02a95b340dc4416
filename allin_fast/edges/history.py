"""What trees see of an edge's ends: counts, means and recency over the edges that came before."""

from typing import NamedTuple

import numpy as np
import pandas as pd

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

    def both_ways(self) -> "Events":
        pairs = np.stack([self.pairs, self.pairs[::-1]], 2).reshape(2, -1)
        return Events(
            pairs, self.times.repeat(2), self.values.repeat(2, 0), self.codes.repeat(2, 0)
        )


class Past:
    """The events under each key, in the order of time."""

    def __init__(self, keys: np.ndarray, events: Events) -> None:
        order = np.lexsort((events.times, keys))
        self.keys, group = np.unique(keys[order], return_inverse=True)
        self.moments, moment = np.unique(events.times[order], return_inverse=True)
        self.places = group * (len(self.moments) + 1) + moment
        # Each key has its own running sum, so that no later event can even change a rounding.
        sums = pd.DataFrame(events.values[order]).groupby(group).cumsum().to_numpy()
        self.sums = np.pad(sums, ((1, 0), (0, 0)))
        self.times = np.append(events.times[order], np.nan)

    def before(self, keys: np.ndarray, times: np.ndarray, latest: tuple[int, ...]) -> np.ndarray:
        """The number of strictly earlier events; then, for all of them and for each of the
        `latest`, their means and, if there are any `latest`, the time since the first."""
        group = self.keys.searchsorted(keys)
        first = group * (len(self.moments) + 1)
        start, stop = self.places.searchsorted([first, first + self.moments.searchsorted(times)])
        stop = np.where(np.append(self.keys, -1)[group] == keys, stop, start)
        columns = [(stop - start)[:, None]]
        for since in start, *(np.maximum(start, stop - count) for count in latest):
            count = np.where(stop > since, stop - since, np.nan)[:, None]
            columns.append((self.sums[stop] - self.sums[since * (since > start)]) / count)
            if latest:
                columns.append(np.where(stop > since, times - self.times[since], np.nan)[:, None])
        return np.concatenate(columns, 1, dtype=np.float32)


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
            of_nodes = Past(first, events)
            blocks += [of_nodes.before(end, asked.times, latest) for end in asked.pairs]
            blocks.append(
                Past(first * count + second, events).before(pairs, asked.times, latest[:1])
            )
    return np.concatenate(blocks, 1)


def category_features(labelled: Events, asked: Events) -> np.ndarray:
    """The number and the mean labels of the earlier edges in each of an edge's categories."""
    columns = zip(labelled.codes.T + 1, asked.codes.T + 1, strict=True)
    blocks = [Past(known, labelled).before(keys, asked.times, ()) for known, keys in columns]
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
