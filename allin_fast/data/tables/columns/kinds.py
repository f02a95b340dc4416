"""Choosing each column's kind, and encoding a whole table."""

import logging
from collections import defaultdict

import numpy as np
import torch

from ....core.memory import require_memory
from ....core.messages import abridged
from ....core.progress import progress
from ...graph_data import Codes, Feature
from ..node_tables import KIND
from ..options import TableOptions
from ..table import Table, key
from .category import Category
from .column import Cells, Column
from .quantity import Boolean, Date, Number
from .text import Keywords, Text
from .vector import Vector

# A column is of the first kind that recognises it.
KINDS: list[type[Column]] = [Vector, Number, Date, Boolean, Keywords, Text, Category]
log = logging.getLogger(__name__)


def choose_columns(
    table: Table,
    taken: set[str],
    options: TableOptions,
    text_width: int,
    is_fitted: np.ndarray | None = None,
) -> list[Column]:
    """All but those `taken`, as learned from the rows `is_fitted`. Logs what became of each."""
    is_fitted = np.ones(len(table), bool) if is_fitted is None else is_fitted
    wanted, ignored = set(map(key, options.features)), set(map(key, options.ignore))
    kinds = {KIND, *(key(name) for name in (options.type, options.edge_type) if name)}
    forced = {key(name): "text" for name in options.text}
    used = (wanted | set(forced) if wanted else set(table.columns)) - ignored | kinds
    forced = dict.fromkeys(table.categorical, "category") | forced
    forced |= dict.fromkeys({*map(key, options.categorical), *kinds}, "category")
    columns, fates = [], defaultdict(list)
    names = sorted(table.columns.keys() - taken)  # whatever the file's order
    for name in progress(names, f"studying {table.name}", "column"):
        found: Column | str = "as asked"
        if name in used:
            is_optional = name not in wanted and name not in forced
            found = _fit(
                Cells(table, name, options, is_fitted, text_width, forced.get(name), is_optional)
            )
        if isinstance(found, Column):
            columns.append(found)
        fates[found.kind if isinstance(found, Column) else f"left out: {found}"].append(name)
    log.info("%s: %d rows", table.name, len(table))
    for fate, listed in fates.items():
        log.info("  %-20s %s", fate, abridged(list(map(repr, listed)), 10))
    return columns


def _fit(cells: Cells) -> Column | str:
    if cells.is_optional and cells.name.startswith("unnamed: "):
        return "no header"
    if cells.is_optional and cells.name in cells.table.binary:
        return "binary"
    return next(kind for kind in KINDS if kind.recognises(cells)).fit(cells)


def features_of(columns: list[Column]) -> list[Feature]:
    return [Feature(each.name, each.is_scaled) for each in columns for _ in range(each.width)]


def wide_codes(table: Table, columns: list[Column], rows: int) -> Codes | None:
    """For the columns that have more categories than features."""
    if not (wide := [each for each in columns if isinstance(each, Category) and each.rare]):
        return None
    found = np.full((rows, len(wide)), -1)
    found[: len(table)] = np.stack([each.codes(table) for each in wide], 1)
    sizes = [each.width + len(each.rare) for each in wide]
    return Codes(torch.from_numpy(found), sizes, [each.name for each in wide])


def encode(table: Table, columns: list[Column], options: TableOptions, rows: int) -> np.ndarray:
    """[rows, features] in float64, which a timestamp needs."""
    width = sum(column.width for column in columns)
    require_memory(12 * rows * width, f"encoding {table.name}", "Use --features or --ignore.")
    out, start = np.zeros((rows, width)), 0
    for column in progress(columns, f"encoding {table.name}", "column"):
        table.find(column.name, "a feature of the model")
        target = out[:, start : (start := start + column.width)]
        if not column.encode(table, options, target) and len(table):
            log.warning("%s: %r is empty, but the model uses it.", table.name, column.name)
    return out
