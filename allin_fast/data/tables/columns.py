"""Deciding how each column becomes features, and doing the same to later tables."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...core.memory import require_memory
from ...core.messages import abridged
from ...core.progress import progress
from ...core.storage import Tensors, section
from ...errors import InputError
from . import values
from .node_tables import KIND
from .options import TableOptions
from .table import Table, is_filled, key, without_point
from .text import encode_text, fit_text, form_of

log = logging.getLogger(__name__)
_CATEGORIES = 64  # the most frequent are kept
_FEW = 20  # so many different values are never taken for ids
_KEYWORD_SHARE = 0.2  # of the cells have a |
_KEY = r"[!-~]*[\d@/_][!-~]*|[\d\s()+./-]+"  # a code, an e-mail address, a URL, a telephone number


@dataclass
class Column:
    """Stored in a model's header."""

    name: str
    kind: str  # number, date, boolean, category, vector, text or keywords
    form: str | None = None  # the decimal mark, the order of day and month, or a text's terms
    median: float = 0.0  # fills gaps
    reach: float = 0.0  # values further than this from the median are drawn in
    has_gaps: bool = False  # which then get a column of their own
    categories: list[str] = field(default_factory=list)
    size: int = 1  # of a vector or an encoded text
    state: str | None = None  # the name of a text's tensors

    @property
    def width(self) -> int:
        return len(self.categories) or self.size + self.has_gaps

    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        if self.kind == "boolean":
            return values.booleans(table, self.name, options), None
        parse = values.dates if self.kind == "date" else values.numbers
        return parse(table, self.name, options, self.form)

    def encode(self, table: Table, options: TableOptions, texts: Tensors, out: np.ndarray) -> bool:
        """Rows of `out` beyond the table's are nodes of which nothing is known.

        Returns whether any cell is filled.
        """
        if self.categories:
            return self._encode_categories(table, out)
        if self.state is not None:
            cells = values.present(table, self.name, options)
            encode_text(cells, str(self.form), section(texts, self.state), out)
            return bool(len(cells))
        found = np.full((len(out), self.size), np.nan)
        found[: len(table)] = (
            self._vectors(table) if self.kind == "vector" else self.read(table, options)[0][:, None]
        )
        if self.reach:
            with np.errstate(over="ignore"):
                found = self.median + self.reach * np.arcsinh((found - self.median) / self.reach)
        out[:, : self.size] = np.nan_to_num(found, nan=self.median)
        out[:, self.size :] = np.isnan(found).any(1, keepdims=True)
        return not np.isnan(found).all()

    def _encode_categories(self, table: Table, out: np.ndarray) -> bool:
        text = table.text(self.name)
        codes = pd.Index(self.categories).get_indexer(text)
        loose = {name: i for i, name in enumerate(without_point(pd.Series(self.categories)))}
        is_unknown = codes < 0
        codes[is_unknown] = without_point(text[is_unknown]).map(loose).fillna(-1)
        out[np.flatnonzero(codes >= 0), codes[codes >= 0]] = 1
        new, filled = text[(codes < 0) & (text != "")], (text != "").sum()
        is_complete = len(self.categories) < _CATEGORIES  # else rare ones were never kept
        if len(new) > filled * (0.2 if is_complete else 0.99):
            log.warning(
                "%s: %d cells of %r, such as %r, are in no category that the model knows.",
                table.name,
                len(new),
                self.name,
                new.iloc[0],
            )
        return bool(filled)

    def _vectors(self, table: Table) -> np.ndarray:
        if not is_filled(table.columns[self.name]).any():
            return np.full((len(table), self.size), np.nan)
        if (found := table.vectors.get(self.name)) is None or found.shape[1] != self.size:
            raise InputError(f"{table.name}: {self.name!r} must hold lists of {self.size} numbers")
        return found


def choose_columns(
    table: Table,
    taken: set[str],
    options: TableOptions,
    texts: Tensors,
    text_width: int,
    is_fitted: np.ndarray | None = None,
) -> list[Column]:
    """Also logs what became of each, and adds the state of text columns to `texts`.

    Categories, terms and medians come from the rows `is_fitted`, or else from all.
    """
    is_fitted = np.ones(len(table), bool) if is_fitted is None else is_fitted
    wanted, ignored, categorical, textual = (
        set(map(key, names))
        for names in (options.features, options.ignore, options.categorical, options.text)
    )
    kinds = {KIND, *(key(name) for name in (options.type, options.edge_type) if name)}
    columns, fates = [], defaultdict(list)
    for name in sorted(table.columns):  # whatever the file's order
        if name in taken:
            continue
        found: Column | str = "as asked"
        if name in kinds or (name not in ignored and (name in wanted | textual or not wanted)):
            forced = (
                "category" if name in categorical | kinds else "text" if name in textual else None
            )
            found = _choose(table, name, options, name in wanted, forced, is_fitted)
        if isinstance(found, Column) and found.kind in ("text", "keywords"):
            found = _fitted_text(found, table, options, texts, text_width, is_fitted)
        if isinstance(found, Column):
            columns.append(found)
        fates[found.kind if isinstance(found, Column) else f"left out: {found}"].append(name)
    log.info("%s: %d rows", table.name, len(table))
    for fate, names in fates.items():
        log.info("  %-20s %s", fate, abridged(list(map(repr, names)), 10))
    return columns


def encode(
    table: Table, columns: list[Column], options: TableOptions, texts: Tensors, rows: int
) -> np.ndarray:
    """[rows, features] in float64, which a timestamp needs."""
    width = sum(column.width for column in columns)
    require_memory(16 * rows * width, f"encoding {table.name}", "Use --features or --ignore.")
    out, start = np.zeros((rows, width)), 0
    for column in progress(columns, f"encoding {table.name}", "column"):
        table.find(column.name, "a feature of the model")
        target = out[:, start : (start := start + column.width)]
        if not column.encode(table, options, texts, target) and len(table):
            log.warning("%s: %r is empty, but the model uses it.", table.name, column.name)
    return out


def _fitted_text(
    column: Column,
    table: Table,
    options: TableOptions,
    texts: Tensors,
    width: int,
    is_fitted: np.ndarray,
) -> Column | str:
    cells = values.present(table, column.name, options)
    if not len(cells := cells[is_fitted[cells.index]]):
        return "constant"
    log.info("Learning the terms of %r", column.name)
    model = options.text_model and f"model:{options.text_model}"
    column.form = "keywords" if column.kind == "keywords" else model or form_of(cells)
    if (state := fit_text(cells, column.form, width)) is None:
        return "no shared terms"
    column.state, column.size = str(len(texts)), len(state["mean"])
    texts |= {f"{column.state}.{name}": value for name, value in state.items()}
    return column


def _choose(
    table: Table,
    name: str,
    options: TableOptions,
    is_wanted: bool,
    forced: str | None,
    is_fitted: np.ndarray,
) -> Column | str:
    """The column, or why it is left out."""
    is_free = not (is_wanted or forced)
    if name.startswith("unnamed: ") and is_free:
        return "no header"
    if name in table.vectors:
        matrix = table.vectors[name]
        return Column(name, "vector", has_gaps=bool(np.isnan(matrix).any()), size=matrix.shape[1])
    if name in table.binary and is_free:
        return "binary"
    kind = forced or ("keywords" if name in table.lists else kind_of(table, name, options))
    if kind in ("category", "text") and forced != "category":
        is_joined = values.present(table, name, options).str.contains(r"\S\|\S| \| ")
        kind = "keywords" if is_joined.mean() > _KEYWORD_SHARE else kind
    if kind in ("text", "keywords"):
        return Column(name, kind)
    is_called_id = re.search(r"(^|[ _.-])(id|key|zip|phone)$", name) is not None
    if kind == "category" or (is_called_id and is_free):
        codes = table.codes(name)[is_fitted]
        counts = codes.value_counts().drop(["", *options.missing], errors="ignore")
        sample = pd.Series(counts.index[:1000], dtype="str")
        is_varied = len(counts) > min(_FEW, len(codes) - 1) and len(counts) > counts.sum() / 2
        if not forced and (is_varied or (len(counts) > _FEW and sample.str.len().mean() > 40)):
            is_key = is_called_id or sample.str.fullmatch(_KEY).mean() > 0.5
            return "ids" if is_key and is_free else Column(name, "text")
        if len(counts) < 2 and counts.sum() in (0, len(codes)):
            return "constant"
        kept = counts.sort_index().sort_values(ascending=False, kind="stable")[:_CATEGORIES]
        return Column(name, "category", categories=sorted(kept.index))

    column = Column(name, kind)
    found, column.form = column.read(table, options)
    known = np.sort(found[is_fitted & ~np.isnan(found)])
    column.has_gaps = len(known) < int(is_fitted.sum())
    if not len(known) or (known[0] == known[-1] and not column.has_gaps):
        return "constant"
    if is_free and kind == "number" and len(known) > _FEW and (np.diff(known) == 1).all():
        return "row numbers"
    low, column.median, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
    if known[-1] - known[0] > 20 * (high - low):  # outliers would flatten the rest's z-scores
        column.reach = high - low
    return column


def kind_of(table: Table, name: str, options: TableOptions) -> str:
    """By most of its cells, so that one stray word is an error and not a new kind."""
    if values.plain_numbers(table, name, options) is not None:
        return "number"
    cells = values.present(table, name, options)
    if (is_number := values.looks_like_number(cells)).mean() > 0.5:
        are_codes = cells[~is_number].nunique() > _FEW and is_number.mean() < 0.9  # as 320 and CR2
        return "category" if are_codes else "number"
    if values.looks_like_date(cells).mean() > 0.5:
        return "date"
    return "boolean" if cells.str.lower().isin(values.TRUTHS).all() else "category"
