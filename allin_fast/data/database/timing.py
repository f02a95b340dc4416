"""From when on each row of a database can be seen."""

import logging

import numpy as np

from ..tables.table import Table
from .keys import parent_rows
from .opening import Link

log = logging.getLogger(__name__)


class Timing:
    """A table with no time of its own gets that of the rows that it refers to. So the items of an
    order are not seen before the order is."""

    def __init__(
        self, tables: dict[str, Table], links: list[Link], own: dict[str, np.ndarray]
    ) -> None:
        self.parents = {e: parent_rows(e, tables[e.table], tables[e.parent]) for e in links}
        self.times = {name: np.nan_to_num(each, nan=np.inf) for name, each in own.items()}
        self.lenders: dict[str, list[str]] = {name: [] for name in tables if name not in own}
        for name, each in own.items():
            if count := np.isnan(each).sum():
                log.warning(
                    "%s: %d rows have no time, and so are never seen.", tables[name].name, count
                )
        for _ in range(len(self.lenders)):  # a time may come through several tables
            for link, rows in self.parents.items():
                if link.table in self.lenders and link.parent in self.times:
                    # A parent that is missing may be yet to come. An empty key says nothing.
                    lent = np.append(self.times[link.parent], [np.inf, -np.inf])[rows]
                    self.times[link.table] = np.maximum(self.times.get(link.table, lent), lent)
                    self.lenders[link.table] = sorted({*self.lenders[link.table], link.parent})
        self.timed = set(self.times)
        self.times = {n: self.times.get(n, np.full(len(t), -np.inf)) for n, t in tables.items()}

    def rows_by(self, name: str, time: float) -> np.ndarray:
        return np.flatnonzero(self.times[name] <= time)
