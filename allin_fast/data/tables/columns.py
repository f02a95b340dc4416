"""Deciding how each column becomes features, and doing the same to later tables."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...core.memory import require_memory
from . import values
from .options import TableOptions
from .table import Table, key

log = logging.getLogger(__name__)
_CATEGORIES = 64  # the most frequent are kept
_FEW = 20  # so many different values are never taken for ids


@dataclass
class Column:
    """Stored in a model's header."""

    name: str
    kind: str  # number, date, boolean or category
    form: str | None = None  # the decimal mark, or the order of day and month
    median: float = 0.0  # fills gaps
    reach: float = 0.0  # values further than this from the median are drawn in
    has_gaps: bool = False  # which then get a column of their own
    categories: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.has_gaps

    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        if self.kind == "boolean":
            return values.booleans(table, self.name, options), None
        parse = values.dates if self.kind == "date" else values.numbers
        return parse(table, self.name, options, self.form)

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> None:
        """Rows of `out` beyond the table's are nodes of which nothing is known."""
        if self.categories:
            codes = pd.Index(self.categories).get_indexer(table.text(self.name))
            out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
            return
        found = np.full(len(out), np.nan)
        found[: len(table)] = self.read(table, options)[0]
        if self.reach:
            found = self.median + self.reach * np.arcsinh((found - self.median) / self.reach)
        out[:, 0] = np.nan_to_num(found, nan=self.median)
        out[:, 1:] = np.isnan(found)[:, None]


def choose_columns(table: Table, taken: set[str], options: TableOptions) -> list[Column]:
    """Also logs what became of each."""
    wanted, ignored, categorical = (
        set(map(key, names)) for names in (options.features, options.ignore, options.categorical)
    )
    columns, fates = [], defaultdict(list)
    for name in table.columns:
        if name in taken:
            continue
        found: Column | str = "as asked"
        if name not in ignored and (name in wanted or not wanted):
            found = _choose(table, name, options, name in wanted, name in categorical)
        if isinstance(found, Column):
            columns.append(found)
        fates[found.kind if isinstance(found, Column) else f"left out: {found}"].append(name)
    log.info("%s: %d rows", table.name, len(table))
    for fate, names in fates.items():
        more = f" and {len(names) - 10} more" * (len(names) > 10)
        log.info("  %-20s %s%s", fate, ", ".join(map(repr, names[:10])), more)
    return sorted(columns, key=lambda column: column.name)  # whatever the file's order


def encode(
    table: Table, columns: list[Column], options: TableOptions, rows: int
) -> np.ndarray | None:
    """[rows, features] in float64, which a timestamp needs."""
    if not columns:
        return None
    width = sum(column.width for column in columns)
    require_memory(16 * rows * width, f"encoding {table.name}", "Use --features or --ignore.")
    out, start = np.zeros((rows, width)), 0
    for column in columns:
        table.find(column.name, "a feature of the model")
        column.encode(table, options, out[:, start : (start := start + column.width)])
    return out


def _choose(
    table: Table, name: str, options: TableOptions, is_wanted: bool, is_category: bool
) -> Column | str:
    """The column, or why it is left out."""
    if name.startswith("unnamed: ") and not is_wanted:
        return "no header"
    kind = "category" if is_category else _kind(table, name, options)
    is_free = not (is_wanted or is_category)
    is_called_id = re.search(r"(^|[ _.-])(id|key|zip|phone)$", name) is not None
    if kind == "category" or (is_called_id and is_free):
        counts = table.text(name).value_counts().drop(["", *options.missing], errors="ignore")
        if is_free and len(counts) > min(_FEW, len(table) - 1) and len(counts) > counts.sum() / 2:
            return "ids or text"
        if is_free and len(counts) > _FEW and pd.Series(counts.index[:100]).str.len().mean() > 40:
            return "ids or text"
        if len(counts) < 2 and counts.sum() in (0, len(table)):
            return "constant"
        kept = counts.sort_index().sort_values(ascending=False, kind="stable")[:_CATEGORIES]
        return Column(name, "category", categories=sorted(kept.index))

    column = Column(name, kind)
    found, column.form = column.read(table, options)
    known = np.sort(found[~np.isnan(found)])
    column.has_gaps = len(known) < len(found)
    if not len(known) or (known[0] == known[-1] and not column.has_gaps):
        return "constant"
    if is_free and kind == "number" and len(known) > _FEW and (np.diff(known) == 1).all():
        return "row numbers"
    low, column.median, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
    if known[-1] - known[0] > 20 * (high - low):  # outliers would flatten the rest's z-scores
        column.reach = high - low
    return column


def _kind(table: Table, name: str, options: TableOptions) -> str:
    """By most of its cells, so that one stray word is an error and not a new kind."""
    if values.plain_numbers(table, name, options) is not None:
        return "number"
    cells = values.present(table, name, options)
    if values.looks_like_number(cells).mean() > 0.5:
        return "number"
    if values.looks_like_date(cells).mean() > 0.5:
        return "date"
    return "boolean" if cells.str.lower().isin(values.TRUTHS).all() else "category"
