"""predictions.csv, which is safe to open in a spreadsheet, and the exact predictions.parquet."""

import logging
from functools import partial
from io import BytesIO
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

from ..migrations.files import FORMATS
from .output import CSV, PARQUET, Files

log = logging.getLogger(__name__)
# What a spreadsheet would run. A plain signed number is safe.
_FORMULA, _NUMBER = r"\s*[=+\-@]|[\t\r]", r"[-+]?\d+(\.\d+)?"
_QUOTED, _BATCH_ROWS = r'[",\r\n]', 2**16


def table_files(exact: pd.DataFrame) -> Files:
    safe, escaped = exact.copy(deep=False), 0
    for name in exact.select_dtypes(exclude="number"):
        cells = exact[name].astype("str")
        is_formula = cells.str.match(_FORMULA) & ~cells.str.fullmatch(_NUMBER)
        safe[name], escaped = cells.mask(is_formula, "'" + cells), escaped + is_formula.sum()
    if escaped:
        log.warning(
            "A spreadsheet would run %d cells, so predictions.csv has ' before them. "
            "predictions.parquet is exact.",
            escaped,
        )
    exact.attrs["format"] = FORMATS["predictions"]
    repeating = list(exact.select_dtypes(exclude="floating"))  # a dictionary of floats only costs
    write_parquet = partial(exact.to_parquet, index=False, use_dictionary=repeating)
    return {CSV: partial(_write_csv, safe), PARQUET: write_parquet}


def _write_csv(table: pd.DataFrame, file: BinaryIO) -> None:
    """Arrow writes numbers many times faster than pandas, but quotes every text or none."""
    options = {"index": False, "lineterminator": "\r\n"}
    if any(each.str.contains(_QUOTED).any() for _, each in table.select_dtypes("str").items()):
        floats = table.select_dtypes("floating").items()
        texts = {name: pd.array(pa.array(each).cast(pa.string()), "str") for name, each in floats}
        table.assign(**texts).to_csv(file, **options)
        return
    table[:0].to_csv(file, **options)
    bare = WriteOptions(include_header=False, quoting_style="none")
    for batch in pa.Table.from_pandas(table, preserve_index=False).to_batches(_BATCH_ROWS):
        write_csv(batch, lines := BytesIO(), bare)
        file.write(lines.getvalue().replace(b"\n", b"\r\n"))
