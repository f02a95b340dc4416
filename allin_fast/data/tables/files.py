"""Opening CSV, TSV, Parquet and xlsx files, and finding the header below any title."""

import codecs
import csv
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import webencodings
from pyarrow import csv as arrow_csv

from ...errors import InputError
from .edge_lists import as_table, is_number
from .table import Table, is_filled, key

_TOP_ROWS = 50  # the header is among these
log = logging.getLogger(__name__)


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
            return _from_frame(str(path), pd.read_parquet(path, dtype_backend="numpy_nullable"))
        if path.suffix.lower() == ".xlsx":
            _notice_formulas(path)
            return _from_workbook(path, expected)
        with pa.input_stream(path) as stream:  # which unpacks .gz
            text, header = as_table(str(path), _decoded(stream.read(), encodings), role != "nodes")
        return _from_text(str(path), text.encode(), expected, header if has_header else [])
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not {error.encoding} text: it has {error.object[error.start :][:8]!r}. "
            "Pass its --encoding, such as cp1252, or save it as CSV UTF-8 or xlsx."
        ) from error
    except (OSError, LookupError, BadZipFile, SyntaxError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def is_frame(source: Any) -> bool:
    """Of pandas, polars or Arrow."""
    return hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")


def as_pandas(frame: Any) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    # Integers with gaps would otherwise become floats.
    return pa.table(frame).to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None
    )


def _decoded(content: bytes, encodings: list[str]) -> str:
    def decode(encoding: str) -> str:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        return webencodings.decode(content, codec, "strict")[0]

    for encoding in encodings[:-1]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := decode(encoding)):  # UTF-16 can pass for UTF-8 with NULs
                return text
    return decode(encodings[-1])


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    if named := [level for level in frame.index.names if level and level not in frame]:
        frame = frame.reset_index(named)
    typed = {key(header): cells for header, cells in frame.items()}
    return replace(Table.of(name, frame, lambda row: f"row {row + 1}"), header=(), typed=typed)


def _from_workbook(path: Path, expected: set[str]) -> Table:
    found = []
    sheets = pd.read_excel(
        path, None, header=None, engine="openpyxl", dtype=object, na_filter=False
    )
    for title, cells in sheets.items():
        top = [list(map(str, row)) for row in cells.head(_TOP_ROWS).to_numpy()]
        if top:
            (is_named, _), at = _header(top, expected)
            found.append((is_named, title, cells.iloc[at + 1 :].set_axis(top[at], axis=1)))
    found = [each for each in found if each[0]] or found
    if len(found) != 1:
        titles = [each[1] for each in found]
        raise InputError(f"{path} must have one sheet that fits, but these do: {titles}")
    frame = _without_blank_rows(found[0][2].astype("str").fillna(""))
    rows = frame.index + 1
    return Table.of(str(path), frame, lambda row: f"row {rows[row]}")


def _notice_formulas(path: Path) -> None:
    from openpyxl import load_workbook

    books = [load_workbook(path, read_only=True, data_only=each) for each in (True, False)]
    lost = [
        f"{sheet.title}!{cell.coordinate}"
        for sheet, formulas in zip(*books, strict=True)
        for row, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True)
        for cell, formula in zip(row, written, strict=True)
        if cell.data_type == "e"
        or (formula.data_type == "f" and cell.value is None and cell.data_type != "str")
    ]
    for book in books:
        book.close()
    if lost:
        log.warning(
            "%s: %d cells, from %s on, hold an error such as #DIV/0! or a formula with no stored "
            "value. They count as missing.",
            path,
            len(lost),
            lost[0],
        )


def _from_text(name: str, content: bytes, expected: set[str], names: list[str] | None) -> Table:
    """`names` are those of a file with no header. If it is empty, numbers are used."""

    def records(delimiter: str, strict: bool = False) -> Iterator[tuple[int, int, list[str]]]:
        """The first and last line, and the cells, of each row that has any."""
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        reader, before = csv.reader(lines, delimiter=delimiter, strict=strict), 0
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield before + 1, reader.line_num, cells
                before = reader.line_num
        except csv.Error as error:
            raise InputError(f"{name}, line {before + 1}: a quote is not closed") from error

    csv.field_size_limit(2**31 - 1)
    tops = {delimiter: list(islice(records(delimiter), _TOP_ROWS)) for delimiter in "\t;,"}
    if not all(tops.values()):
        raise InputError(f"{name} is empty")
    headers = {mark: _header([row[2] for row in top], expected) for mark, top in tops.items()}
    delimiter = max(headers, key=lambda mark: headers[mark][0])
    at = headers[delimiter][1]
    _, last_line, header = tops[delimiter][at]
    if names:
        delimiter, at, last_line, header = "\t", -1, 0, names
    elif names is not None:
        first, _, cells = tops[delimiter][at := _titles([row[2] for row in tops[delimiter]])]
        if at:
            log.info("%s: the lines before line %d are taken for a title.", name, first)
        at, last_line, header = at - 1, first - 1, list(map(str, range(len(cells))))
    elif len(expected) == 1 and _looks_like_data(header, expected):
        raise InputError(
            f"{name} seems to have no header. Add one, or give --id and --label as places: "
            "0 is the first column, and -1 the last."
        )
    if len(tops[delimiter]) == at + 1:
        return Table.of(name, pd.DataFrame(columns=header), str)

    def on_ragged(row: Any) -> str:
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    def check_rows() -> None:
        for line, _, cells in islice(records(delimiter, strict=True), at + 1, None):
            if len(cells) != len(header):
                raise InputError(
                    f"{name}, line {line}: {delimiter.join(cells)[:80]!r} has {len(cells)} cells, "
                    f"but the header has {len(header)}"
                )

    numbers = list(map(str, range(len(header))))
    try:
        frame = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                skip_rows=last_line, column_names=numbers, block_size=2**24, use_threads=False
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
        ).to_pandas()
    except pa.ArrowInvalid:
        check_rows()
        raise
    if b'"' in content and any(frame[n].str.contains("[\r\n]").any() for n in numbers):
        check_rows()  # a quote that is never closed swallows the lines after it

    def place(row: int) -> str:
        return f"line {next(islice(records(delimiter), at + 1 + row, None))[0]}"

    return Table.of(name, _without_blank_rows(frame).set_axis(header, axis=1), place)


def _looks_like_data(header: list[str], expected: set[str]) -> bool:
    is_usable = expected <= set(map(key, header)) and len(set(header)) == len(header)
    return not is_usable and sum(map(is_number, header)) > len(header) / 2 > 1


def _header(rows: list[list[str]], expected: set[str]) -> tuple[tuple[bool, int], int]:
    """How well it fits, and its index: the first row that has the expected names, or else the
    first that is about as full as any."""
    counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    named = [i for i, row in enumerate(rows) if expected <= set(map(key, row))]
    at = (named or [i for i, count in enumerate(counts) if count > max(counts) / 2] or [0])[0]
    return (bool(named), sum(len(row) == len(rows[at]) > 1 for row in rows)), at


def _titles(rows: list[list[str]]) -> int:
    """How many rows come first that hold one cell of text, in a file that has no header."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    count = next((i for i, cells in enumerate(filled) if len(cells) > 1 or is_number(cells[0])), 0)
    return count if len(filled[count]) > 2 else 0


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    is_kept = np.zeros(len(frame), bool)
    for _, cells in frame.items():
        is_kept |= is_filled(cells).to_numpy()
        if is_kept.all():
            return frame
    return frame[is_kept]
