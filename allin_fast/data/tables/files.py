"""Opening a table, from a frame or from a CSV, TSV, Parquet or xlsx file."""

import zlib
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetDataset

from ...errors import InputError
from .packing import require_room
from .table import Table, key
from .text_files import read_text
from .workbooks import read_workbook

_DAMAGE = OSError, LookupError, BadZipFile, zlib.error, EOFError, SyntaxError, pa.ArrowException
_PARQUET_COPIES = 3  # Arrow's, the frame's and the table's


def open_table(
    source: Any, role: str, expected: set[str], encodings: list[str], has_header: bool = True
) -> Table:
    """`expected` are headers that mark the header row. The first encoding that fits is used.

    Without a header, the columns of a text file are named 0, 1, …
    """
    if isinstance(source, Table):
        return source
    if is_frame(source):
        return _from_frame(f"the {role} table", as_pandas(source))
    if not isinstance(source, str | PathLike):
        raise InputError(f"the {role} must be a data frame or a path, not {type(source).__name__}")
    path = Path(source).expanduser()
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path)
        if path.suffix.lower() == ".xlsx":
            return read_workbook(path, expected)
        return read_text(path, expected, encodings, role != "nodes", has_header)
    except MemoryError as error:
        raise InputError(f"{path} does not fit in the memory that this process may use") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not {error.encoding} text: it has {error.object[error.start :][:8]!r}. "
            "Pass its --encoding, such as cp1252, or save it as CSV UTF-8 or xlsx."
        ) from error
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def is_frame(source: Any) -> bool:
    """Of pandas, polars or Arrow."""
    return hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")


def as_pandas(frame: Any) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    # polars streams its text as views, and Arrow cannot give pandas a list of those.
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    # Integers with gaps would otherwise become floats.
    return table.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None
    )


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    if named := [level for level in frame.index.names if level and level not in frame]:
        frame = frame.reset_index(named)
    typed = {key(header): cells for header, cells in frame.items()}
    return replace(Table.of(name, frame, lambda row: f"row {row + 1}"), header=(), typed=typed)


def _from_parquet(path: Path) -> Table:
    """A run of equal values takes no room in the file, so each counts as at least 8 bytes."""
    size = 0
    for file in ParquetDataset(path).fragments:
        for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            size += max(group.total_byte_size, 8 * values)
    require_room(path, _PARQUET_COPIES * size)
    return _from_frame(str(path), pd.read_parquet(path, dtype_backend="numpy_nullable"))
