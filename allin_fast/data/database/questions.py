"""What each question sees: its own row, and the earlier rows within three links of that.

A walk starts at the questions, and follows links up to the one row that a key names, or down to the
many that name it. Down, it sums up all the earlier rows, and goes on from the latest few.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.memory import require_memory
from ...core.progress import progress
from ..past import Past
from ..tables.table import Table
from .opening import QUESTIONS, Link
from .values import Value

_LINKS = 3  # beyond the row that a question's key names
_FOLLOWED = 10, 3  # the latest rows from which a walk goes on, on its first and second way down
_NEAR_MOMENTS, _FAR_MOMENTS = (1, 3, 10, 30), (3, 15)  # a mean covers so many latest times
_NEAR_PERIODS, _FAR_PERIODS = (1, 3, 12), (3,)  # a count or a sum covers so many horizons
_BLOCK = 20_000


class Rows(NamedTuple):
    """Those of one table that some question could see."""

    table: Table
    times: np.ndarray  # −∞ for a row that was always there
    numbers: np.ndarray  # [rows, values]
    values: list[Value]
    dates: dict[str, np.ndarray]
    is_timed: bool  # by a column of its own, or of a table that it refers to


class Signal(NamedTuple):
    """One feature."""

    table: str
    column: str  # empty for a count of rows, or a time between them
    text: str
    is_own: bool  # of the question itself, or of the row that its key names


class _Reach(NamedTuple):
    """The rows that a walk has come to."""

    askers: np.ndarray  # the question of each, within its block
    rows: np.ndarray
    is_latest: np.ndarray  # whether it came there through the latest rows alone
    downs: int = 0

    def at(self, kept: np.ndarray) -> "_Reach":
        return _Reach(self.askers[kept], self.rows[kept], self.is_latest[kept], self.downs)


class _Part(NamedTuple):
    """Features with a value for each entry of a reach, which come from rows since:stop."""

    signals: list[Signal]
    values: np.ndarray
    reach: _Reach
    past: Past | None = None  # None for the reach's own rows
    since: np.ndarray | None = None
    stop: np.ndarray | None = None


@dataclass
class Questions:
    tables: dict[str, Rows]
    parents: dict[Link, np.ndarray]  # for each row of the link's table; negative for none
    period: float
    clock: str  # the questions' column of times
    _pasts: dict[Link, Past] = field(default_factory=dict)

    @property
    def times(self) -> np.ndarray:
        return self.tables[QUESTIONS].times

    @cached_property
    def signals(self) -> list[Signal]:
        return [each for part in self._parts(np.arange(0)) for each, _ in _pools(part)]

    def asked(self) -> dict[str, np.ndarray]:
        """The questions' keys and times as given. A key called id gets its table's name."""
        table, found = self.tables[QUESTIONS].table, {}
        keys = {each.column: each.parent for each in self.parents if each.table == QUESTIONS}
        for name in (*keys, self.clock):
            header = f"{keys[name]}_id" if name == "id" else table.headers[name]
            found[header] = table.typed.get(name, table.written(name)).to_numpy()
        return found

    def features(self) -> np.ndarray:
        """[questions, signals] in float32, with NaN where there is no row to tell."""
        shape = len(self.times), len(self.signals)
        advice = "Ask fewer questions, or leave tables or columns out with --ignore."
        require_memory(10 * shape[0] * shape[1], "answering the questions", advice)
        out = np.empty(shape, np.float32)
        for first in progress(range(0, len(out), _BLOCK), "looking back", "block"):
            asked = np.arange(first, min(first + _BLOCK, len(out)))
            blocks = [_pooled(part, len(asked)) for part in self._parts(asked)]
            out[asked] = np.hstack([np.zeros((len(asked), 0)), *blocks], dtype=np.float32)
        return out

    def sources(self, question: int) -> Iterator[np.ndarray]:
        """For each signal, the rows of its table that it was made from."""
        for part in self._parts(np.array([question])):
            rows, is_latest = part.reach.rows, part.reach.is_latest
            if part.past is not None and part.since is not None and part.stop is not None:
                entries, places = part.past.latest(part.since, part.stop, _NEAR_MOMENTS[-1])
                rows, is_latest = part.past.order[places], is_latest[entries]
            yield from (rows[is_latest] if only else rows for _, only in _pools(part))

    def _parts(self, asked: np.ndarray) -> Iterator[_Part]:
        start = _Reach(np.arange(len(asked)), asked, np.ones(len(asked), bool))
        return self._walk(QUESTIONS, start, self.times[asked], (), None)

    def _walk(
        self, name: str, reach: _Reach, times: np.ndarray, path: tuple[str, ...], down: Link | None
    ) -> Iterator[_Part]:
        """`times` are those of the block's questions. `down` is the link that led down to here."""
        rows, now, is_own = self.tables[name], times[reach.askers], len(path) <= 1
        where = " → ".join(path) or "the question"

        def signal(column: str, text: str) -> Signal:
            return Signal(name, column, f"{where}: {text}", is_own)

        if down is None:  # else its numbers were summed up on the way down
            about = [signal(v.column, f"{v.column} {v.detail}".strip()) for v in rows.values]
            yield _Part(about, rows.numbers[reach.rows], reach)
        dates = dict(rows.dates)
        if down is None and name != QUESTIONS and rows.is_timed:
            dates[""] = rows.times
        for column, each in dates.items():
            waited = now - each[reach.rows]  # a date that is yet to come is not known
            waited = np.where((waited >= 0) & np.isfinite(waited), waited / self.period, np.nan)
            text = f"horizons since {column or 'its time'}"
            yield _Part([signal(column, text)], waited[:, None], reach)
        for link in self.parents if len(path) <= _LINKS else ():
            if link.table == name and link != down:
                parents = self.parents[link][reach.rows]
                is_seen = np.append(self.tables[link.parent].times, np.inf)[parents.clip(-1)] <= now
                up = reach._replace(rows=parents).at(is_seen)
                yield from self._walk(
                    link.parent, up, times, (*path, self._step(link, link.parent)), None
                )
            if link.parent == name and link.table != QUESTIONS:
                yield from self._down(link, reach, times, (*path, self._step(link, link.table)))

    def _step(self, link: Link, table: str) -> str:
        twins = sum((each.table, each.parent) == (link.table, link.parent) for each in self.parents)
        return f"{table} (by {link.column})" if twins > 1 else table

    def _down(
        self, link: Link, reach: _Reach, times: np.ndarray, path: tuple[str, ...]
    ) -> Iterator[_Part]:
        past, rows, now = self._past(link), self.tables[link.table], times[reach.askers]
        start, stop = past.span(reach.rows, now, True)
        is_near, is_timed = len(path) == 2, rows.is_timed

        def part(texts: list[tuple[str, str]], values: np.ndarray, since: np.ndarray) -> _Part:
            where = " → ".join(path)
            signals = [Signal(link.table, column, f"{where}: {t}", False) for column, t in texts]
            return _Part(signals, values.reshape(len(since), len(texts)), reach, past, since, stop)

        def means(since: np.ndarray, window: str) -> _Part:
            texts = [(each.column, f"{each.averaged}, {window}") for each in rows.values]
            return part(texts, past.means(start, since, stop), since)

        def waited(since: np.ndarray, text: str) -> _Part:
            found = np.where(stop > since, now - past.times[since], np.nan) / self.period
            return part(
                [("", f"horizons since {text}")], np.where(np.isinf(found), np.nan, found), since
            )

        yield part([("", "number of rows")], stop - start, start)
        if is_near or not is_timed:
            yield means(start, "over all")
        if is_timed:
            yield waited(past.since_moments(start, stop, 1), "the latest")
            for count in _NEAR_MOMENTS if is_near else _FAR_MOMENTS:
                since = past.since_moments(start, stop, count)
                yield means(since, f"over the latest {count}")
                yield from [waited(since, f"the latest {count} began")] * (is_near and count > 1)
            yield from [waited(start, "the first")] * is_near
            amounts = [i for i, each in enumerate(rows.values) if each.is_amount and is_near]
            for count in _NEAR_PERIODS if is_near else _FAR_PERIODS:
                since, window = (
                    past.span(reach.rows, now - count * self.period, True)[1],
                    f"in {count} × the horizon",
                )
                yield part([("", f"number of rows {window}")], stop - since, since)
                texts = [
                    (name := rows.values[i].column, f"sum of {name} {window}") for i in amounts
                ]
                yield part(texts, past.totals(start, since, stop)[:, amounts], since)
        if reach.downs < len(_FOLLOWED):
            entries, places = past.latest(start, stop, _FOLLOWED[reach.downs])
            is_latest = reach.is_latest[entries] & (
                past.times[places] == past.times[stop[entries] - 1]
            )
            below = _Reach(reach.askers[entries], past.order[places], is_latest, reach.downs + 1)
            yield from self._walk(link.table, below, times, path, link)

    def _past(self, link: Link) -> Past:
        if link not in self._pasts:
            rows, parents = self.tables[link.table], self.parents[link]
            # Rows of one time go by their contents, so that the file's order changes nothing.
            ties = sum(np.sin(i + 1) * each.astype(float) for i, each in enumerate(rows.numbers.T))
            unlinked = len(self.tables[link.parent].times)
            keys = np.where(parents >= 0, parents, unlinked)
            self._pasts[link] = Past(keys, rows.times, rows.numbers, ties + np.zeros(len(keys)))
        return self._pasts[link]


def _pools(part: _Part) -> Iterator[tuple[Signal, bool]]:
    """Each feature that the part gives, and whether it goes through the latest rows alone."""
    if not part.reach.downs:
        yield from ((each, False) for each in part.signals)
        return
    for only, text in (True, "by the latest row"), (False, "as a mean by the recent rows"):
        yield from ((each._replace(text=f"{each.text}, {text}"), only) for each in part.signals)


def _pooled(part: _Part, count: int) -> np.ndarray:
    """[questions, features], in the order of `_pools`."""
    (askers, _, is_latest, downs), values = part.reach, part.values
    if not downs:
        out = np.full((count, values.shape[1]), np.nan, np.float32)
        out[askers] = values
        return out
    is_known, blocks = ~np.isnan(values), []
    values, offsets = np.where(is_known, values, 0), askers.searchsorted(np.arange(count + 1))
    for weights in is_latest * 1.0, np.ones(len(askers)):
        sums = csr_array((weights, np.arange(len(askers)), offsets), (count, len(askers)))
        counts = sums @ is_known
        blocks.append((sums @ values) / np.where(counts > 0, counts, np.nan))
    return np.hstack(blocks, dtype=np.float32)
