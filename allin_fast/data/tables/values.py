"""Numbers, dates and booleans, as people write them. NaN stands for missing."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .date_forms import looks_like_date as looks_like_date
from .dates import DateReader
from .options import TableOptions
from .table import Table

MISSING = "na", "n/a", "null", "nan", "\\n", "#n/a"
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
WAYS_OUT = "Correct it, or use --missing, --categorical or --ignore."
_UNITS, _GAPS = "[$€£¥%]", "[ \u00a0\u202f'’]"
_POINTED_DATE = r"\d{4}\.\d\d?\.\d\d?|\d\d?\.\d\d?\.\d{2,4}"  # no other date is like a number


def present(table: Table, column: str, options: TableOptions) -> pd.Series:
    """The cells that are not missing, under their row numbers."""
    text = table.text(column)
    return text[~text.str.lower().isin(["", *MISSING, *(w.lower() for w in options.missing)])]


def looks_like_number(cells: pd.Series) -> pd.Series:
    """Loosely: `numbers` has the last word."""
    pattern = rf"\(?[-+−]?{_UNITS}? ?-?[.,]?\d(?:[\d.,]|{_GAPS}\d{{3}})*(?:[eE][-+]?\d+)?"
    cells = _narrow(cells)
    is_number = cells.str.fullmatch(rf"{pattern}{_GAPS}?{_UNITS}?[)-]?")
    return is_number & ~cells.str.fullmatch(_POINTED_DATE)


def plain_numbers(table: Table, column: str, options: TableOptions) -> np.ndarray | None:
    """The quick way, for a column as programs write it."""
    cells = table.columns[column]
    if options.missing or (options.decimal == "," and cells.dtype.kind not in "iuf"):
        return None
    array = pa.array(cells.array, from_pandas=True)  # pandas' own steps would cost five times more
    if cells.dtype.kind not in "iuf":
        array = pc.if_else(pc.equal(array, ""), None, array)
    try:
        values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    table.refuse(column, np.isinf(values), f"is not a finite number. {WAYS_OUT}")
    return values


def numbers(
    table: Table, column: str, options: TableOptions, saved_mark: str | None = None
) -> tuple[np.ndarray, str]:
    """The values, and their decimal mark. `saved_mark` settles what the column itself cannot."""
    if (values := plain_numbers(table, column, options)) is not None:
        return values, "."
    cells = _narrow(present(table, column, options))
    _require(table, column, looks_like_number(cells), f"is not a number. {WAYS_OUT}")
    marked = cells[cells.str.contains(_UNITS)].str.replace(f"[^{_UNITS[1:]}", "", regex=True)
    if len(marked):
        _require(table, column, marked == marked.iloc[0], "is in another unit than those above it")
    cells = cells.str.replace(f"{_UNITS}|{_GAPS}|[)]", "", regex=True)
    cells = cells.str.replace("[(−]", "-", regex=True)
    cells = cells.mask(cells.str.endswith("-"), "-" + cells.str.removesuffix("-"))
    fits = {
        mark: cells.str.fullmatch(
            rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
        )
        for mark, group in (".,", ",.")
    }
    mark = max(fits, key=lambda each: fits[each].sum())
    _require(table, column, fits[mark], "is not written like the column's other numbers")
    if fits["."].all() and fits[","].all():
        has_comma = cells.str.contains(",")
        if not (options.decimal or saved_mark):
            _require(table, column, ~has_comma, "can be read two ways. Pass --decimal . or ,")
        is_text = table.columns[column].dtype.kind not in "iuf"
        mark = (is_text and options.decimal) or (has_comma.any() and saved_mark) or "."
    cells = cells.str.replace({".": ",", ",": "."}[mark], "").str.replace(",", ".")
    values = _spread(table, cells.astype("float64"))
    table.refuse(column, np.isinf(values), f"is not a finite number. {WAYS_OUT}")
    return values, mark


def dates(
    table: Table,
    column: str,
    options: TableOptions,
    saved_order: str | None = None,
    near: float | None = None,
) -> tuple[np.ndarray, str | None]:
    """Seconds since 1970, and which of day and month comes first.

    Years of two digits go in the century nearest to `near`, which is in such seconds too.
    """
    require, no_date = partial(_require, table, column), f"is not a date. {WAYS_OUT}"
    reader = DateReader(require, no_date, options.date_order, saved_order, near)
    seconds, order = reader.read(present(table, column, options))
    return _spread(table, seconds), order


def booleans(table: Table, column: str, options: TableOptions) -> np.ndarray:
    digits = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}
    values = present(table, column, options).str.lower().map(TRUTHS | digits)
    _require(table, column, values.notna(), f"is not true or false. {WAYS_OUT}")
    return _spread(table, values)


def _narrow(cells: pd.Series) -> pd.Series:
    """Keyboards for Chinese and Japanese type digits and signs at full width."""
    is_wide = cells.str.contains("[０-９]")
    return cells.mask(is_wide, cells[is_wide].str.normalize("NFKC")) if is_wide.any() else cells


def _require(table: Table, column: str, is_right: pd.Series, problem: str) -> None:
    if not is_right.all():
        table.fail(column, is_right.idxmin(), problem)


def _spread(table: Table, values: pd.Series) -> np.ndarray:
    out = np.full(len(table), np.nan)
    out[values.index] = values
    return out
