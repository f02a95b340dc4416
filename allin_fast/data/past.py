"""As-of aggregates: what the events under a key add up to, before any moment."""

from functools import cached_property

import numpy as np
import pandas as pd


class Past:
    """The events under each key, in the order of time. A range of them is start:stop."""

    def __init__(
        self,
        keys: np.ndarray,
        times: np.ndarray,
        values: np.ndarray,
        ties: np.ndarray | None = None,
    ) -> None:
        """Keys are at least 0, and `values` is [events, v]. `ties` orders events of one time."""
        self.order = np.lexsort((times, keys) if ties is None else (ties, times, keys))
        self.keys, group = np.unique(keys[self.order], return_inverse=True)
        self.moments, moment = np.unique(times[self.order], return_inverse=True)
        self.places = group * (len(self.moments) + 1) + moment
        self.times = np.append(times[self.order], np.nan)
        # Each key has its own running sum, so that no later event can even change a rounding.
        self.sums = np.zeros((len(keys) + 1, values.shape[1]))
        groups = pd.Categorical.from_codes(group, pd.RangeIndex(len(self.keys)))
        for column, sums in zip(values.T, self.sums.T, strict=True):
            ordered = pd.Series(column[self.order], dtype=float)
            sums[1:] = ordered.groupby(groups, observed=False).cumsum()

    def span(
        self, keys: np.ndarray, times: np.ndarray, is_inclusive: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The events before these times, or with `is_inclusive` at them too."""
        group = self.keys.searchsorted(keys)
        first = group * (len(self.moments) + 1)
        moments = self.moments.searchsorted(times, "right" if is_inclusive else "left")
        start, stop = self.places.searchsorted([first, first + moments])
        return start, np.where(np.append(self.keys, -1)[group] == keys, stop, start)

    def totals(self, start: np.ndarray, since: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Over since:stop, which lies within the span that begins at `start`."""
        return self.sums[stop * (stop > start)] - self.sums[since * (since > start)]

    def means(self, start: np.ndarray, since: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """NaN for no events."""
        return (
            self.totals(start, since, stop) / np.where(stop > since, stop - since, np.nan)[:, None]
        )

    def since_moments(self, start: np.ndarray, stop: np.ndarray, count: int) -> np.ndarray:
        """Where the events of a span's latest `count` distinct times begin."""
        at = np.maximum(self._firsts.searchsorted(stop) - count, 0)
        return np.maximum(start, self._firsts[at])

    def latest(
        self, start: np.ndarray, stop: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` events of each span: the span's number, and the event's place."""
        counts = np.minimum(stop - start, most)
        spans = np.arange(len(counts)).repeat(counts)
        return spans, np.arange(len(spans)) + (stop - counts.cumsum())[spans]

    def before(self, keys: np.ndarray, times: np.ndarray, latest: tuple[int, ...]) -> np.ndarray:
        """The number of strictly earlier events; then, for all of them and for each of the
        `latest`, their means and, if there are any `latest`, the time since the first."""
        start, stop = self.span(keys, times)
        columns = [(stop - start)[:, None]]
        for since in start, *(np.maximum(start, stop - count) for count in latest):
            columns.append(self.means(start, since, stop))
            if latest:
                columns.append(np.where(stop > since, times - self.times[since], np.nan)[:, None])
        return np.concatenate(columns, 1, dtype=np.float32)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return (
            np.flatnonzero(np.diff(self.places, prepend=-1, append=-1) != 0)
            if len(self.places)
            else np.zeros(1, int)
        )
