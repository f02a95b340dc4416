"""Values that repeat. The frequent ones each become a column of 0 and 1."""

import logging
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..options import TableOptions
from ..table import Table, folded, rows_of
from .column import Cells, Column

log = logging.getLogger(__name__)
_MOST_DENSE = 64


@dataclass(frozen=True)
class Category(Column):
    kind = "category"

    categories: list[str]  # the most frequent, which have a feature each
    rare: list[str] = field(default_factory=list)  # the others that repeat, which only `codes` has

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return True

    @classmethod
    def fit(cls, cells: Cells) -> Column | str:
        counts = cells.counts.sort_index().sort_values(ascending=False, kind="stable")
        if len(counts) < 2 and counts.sum() in (0, cells.is_fitted.sum()):
            return "constant"
        frequent, rest = counts[:_MOST_DENSE], counts[_MOST_DENSE:]
        return cls(cells.name, sorted(frequent.index), sorted(rest.index[rest > 1]))

    @property
    def width(self) -> int:
        return len(self.categories)

    def codes(self, table: Table) -> np.ndarray:
        """Each cell's place among `categories` and then `rare`, or −1."""
        text, known = table.text(self.name), pd.Series(self.categories + self.rare, dtype="str")
        exact = rows_of(text, known)
        return np.where(exact >= 0, exact, rows_of(folded(text), folded(known)))

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        codes, text = self.codes(table), table.text(self.name)
        rows = np.flatnonzero((codes >= 0) & (codes < self.width))
        out[rows, codes[rows]] = 1
        new, filled = text[(codes < 0) & (text != "")], (text != "").sum()
        is_complete = self.width < _MOST_DENSE  # else those that occur once were never kept
        if len(new) > filled * (0.2 if is_complete else 0.99):
            message = "%s: %d cells of %r, such as %r, are in no category that the model knows."
            log.warning(message, table.name, len(new), self.name, new.iloc[0])
        return bool(filled)
