"""Values that repeat: each becomes a column of 0 and 1."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..options import TableOptions
from ..table import Table, without_point
from .column import Cells, Column

log = logging.getLogger(__name__)
_MOST = 64  # the most frequent are kept


@dataclass(frozen=True)
class Category(Column):
    kind = "category"

    categories: list[str]

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return True

    @classmethod
    def fit(cls, cells: Cells) -> Column | str:
        counts = cells.counts
        if len(counts) < 2 and counts.sum() in (0, cells.is_fitted.sum()):
            return "constant"
        kept = counts.sort_index().sort_values(ascending=False, kind="stable")[:_MOST]
        return cls(cells.name, sorted(kept.index))

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        text = table.text(self.name)
        codes = pd.Index(self.categories).get_indexer(text)
        loose = {name: i for i, name in enumerate(without_point(pd.Series(self.categories)))}
        is_unknown = codes < 0
        codes[is_unknown] = without_point(text[is_unknown]).map(loose).fillna(-1)
        out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        new, filled = text[(codes < 0) & (text != "")], (text != "").sum()
        is_complete = len(self.categories) < _MOST  # else rare ones were never kept
        if len(new) > filled * (0.2 if is_complete else 0.99):
            message = "%s: %d cells of %r, such as %r, are in no category that the model knows."
            log.warning(message, table.name, len(new), self.name, new.iloc[0])
        return bool(filled)
