"""A CSV file in which no spreadsheet finds a formula, whichever mark it splits cells at.

Quotes are not enough. Where ; separates cells, the quote in 7,"a;=cmd()" is in the middle of a cell
and means nothing, so =cmd() begins the next. A ' therefore goes wherever a formula could begin.
"""

import logging
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_SIGN = "[-=+@－＝＋＠]"
_FORMULA, _NUMBER = rf"\s*{_SIGN}|[\t\r]", r"[-+]?\d+(\.\d+)?"  # a plain signed number is safe
_INNER_FORMULA = rf'([;\t\r\n][\s"]*)({_SIGN})'
_QUOTED, _BATCH_ROWS = r'[",;\t\r\n]', 2**16
log = logging.getLogger(__name__)


def write_csv(table: pd.DataFrame, file: BinaryIO) -> None:
    """Arrow's writer quotes every text or none, and that of pandas is slow and never quotes a ;."""
    header, escaped = _fields(pd.Series(table.columns))
    fields = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        fields[name], count = _fields(table[name])
        escaped += count
    if escaped:
        log.warning(
            "A spreadsheet would run %d cells, so predictions.csv has a ' before each formula. "
            "predictions.parquet is exact.",
            escaped,
        )
    file.write(f"{','.join(header)}\r\n".encode())
    comma = pa.scalar(",", pa.large_string())
    for batch in pa.Table.from_pandas(fields, preserve_index=False).to_batches(_BATCH_ROWS):
        cells = [column.cast(pa.large_string()) for column in batch.columns]
        lines = pc.binary_join_element_wise(*cells, comma, null_handling="replace")
        file.write("\r\n".join([*lines.to_pylist(), ""]).encode())


def _fields(values: pd.Series) -> tuple[pd.Series, int]:
    """As they are written, and how many of them needed a '."""
    cells = values.astype("str").fillna("")
    if not cells.str.contains(f"{_QUOTED}|{_SIGN}").any():
        return cells, 0
    is_formula = cells.str.match(_FORMULA) & ~cells.str.fullmatch(_NUMBER)
    safe = cells.str.replace(_INNER_FORMULA, r"\1'\2", regex=True)
    safe = safe.mask(is_formula, "'" + safe)
    quoted = '"' + safe.str.replace('"', '""') + '"'
    return safe.mask(safe.str.contains(_QUOTED), quoted), int((safe != cells).sum())
