"""predictions.csv, which is safe to open in a spreadsheet, and the exact predictions.parquet."""

import logging
from functools import partial

import pandas as pd
import pyarrow as pa

from ..data.dataset import Dataset
from ..tasks.predictions import with_names
from .output import CSV, FORMAT, PARQUET, Files

log = logging.getLogger(__name__)
# What a spreadsheet would run. A plain signed number is safe.
_FORMULA, _NUMBER = r"\s*[=+\-@]|[\t\r]", r"[-+]?\d+(\.\d+)?"


def prediction_files(table: pd.DataFrame, dataset: Dataset, kinds: list[str] | None) -> Files:
    return table_files(with_names(table, dataset, kinds))


def table_files(exact: pd.DataFrame) -> Files:
    safe, escaped = exact.copy(deep=False), 0
    for name in exact.select_dtypes(exclude="number"):
        cells = exact[name].astype("str")
        is_formula = cells.str.match(_FORMULA) & ~cells.str.fullmatch(_NUMBER)
        safe[name], escaped = cells.mask(is_formula, "'" + cells), escaped + is_formula.sum()
    for name in exact.select_dtypes("floating"):  # pandas formats these many times more slowly
        safe[name] = pd.array(pa.array(exact[name]).cast(pa.string()), "str")
    if escaped:
        log.warning(
            "A spreadsheet would run %d cells, so predictions.csv has ' before them. "
            "predictions.parquet is exact.",
            escaped,
        )
    exact.attrs["format"] = FORMAT
    return {
        CSV: partial(safe.to_csv, index=False, lineterminator="\r\n"),
        PARQUET: partial(exact.to_parquet, index=False),
    }
