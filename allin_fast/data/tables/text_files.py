"""CSV, TSV and other text files, with whichever delimiter and title they have."""

import codecs
import csv
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import webencodings
from pyarrow import csv as arrow_csv

from ...core.limits import MOST_COLUMNS, MOST_ROW_BYTES
from ...errors import InputError
from .edge_lists import as_table
from .headers import TOP_ROWS, count_titles, find_header, looks_like_data
from .packing import read_unpacked
from .table import Table, is_filled

_COST = 5  # bytes of memory for each of the file's: it is held as bytes, as text and as cells
_TOO_LONG = f"longer than the limit of {MOST_ROW_BYTES >> 20} MB. Shorten it, or use Parquet."
log = logging.getLogger(__name__)


def read_text(
    path: Path, expected: set[str], encodings: list[str], is_edges: bool, has_header: bool
) -> Table:
    text = _decoded(read_unpacked(path, _COST), encodings)
    _refuse_long_lines(str(path), text)
    text, header = as_table(str(path), text, is_edges)
    return _from_text(str(path), text.encode(), expected, header if has_header else [])


def _decoded(content: bytes, encodings: list[str]) -> str:
    def decode(encoding: str) -> str:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        return webencodings.decode(content, codec, "strict")[0]

    for encoding in encodings[:-1]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := decode(encoding)):  # UTF-16 can pass for UTF-8 with NULs
                return text
    return decode(encodings[-1])


def _refuse_long_lines(name: str, text: str) -> None:
    start = 0
    while (stop := start + MOST_ROW_BYTES) < len(text):
        end = max(text.rfind(mark, start, stop) for mark in "\n\r")
        if end < 0:
            line = text.count("\n", 0, start) + 1
            raise InputError(f"{name}, line {line}: the row is {_TOO_LONG}")
        start = end + 1


def _records(
    name: str, content: bytes, delimiter: str, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """The first and last line, and the cells, of each row that has any. Arrow counts no lines."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", "ignore", newline="")
    reader = csv.reader(lines, delimiter=delimiter, strict=strict)
    while True:
        first, callers_limit = reader.line_num + 1, csv.field_size_limit(MOST_ROW_BYTES)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            end = f", or the row is {_TOO_LONG}" if "field limit" in str(error) else ""
            raise InputError(f"{name}, line {first}: a quote is not closed{end}") from error
        finally:
            csv.field_size_limit(callers_limit)
        if cells is None:
            return
        if len(cells) > MOST_COLUMNS:
            raise InputError(
                f"{name}, line {first}: there are more than the limit of {MOST_COLUMNS:,} columns. "
                "Keep those that are needed, or use an .npz file."
            )
        row = "".join(cells)
        if strict and len(row.encode()) + len(cells) > MOST_ROW_BYTES:
            raise InputError(f"{name}, line {first}: the row is {_TOO_LONG}")
        if row.strip():
            yield first, reader.line_num, cells


def _from_text(name: str, content: bytes, expected: set[str], names: list[str] | None) -> Table:
    """`names` are those of a file with no header. If it is empty, numbers are used."""
    head = content[:MOST_ROW_BYTES]
    tops = {mark: list(islice(_records(name, head, mark), TOP_ROWS)) for mark in "\t;,"}
    if not all(tops.values()):
        raise InputError(f"{name} is empty")
    headers = {mark: find_header([row[2] for row in top], expected) for mark, top in tops.items()}
    delimiter = max(headers, key=lambda mark: headers[mark][0])
    at = headers[delimiter][1]
    _, last_line, header = tops[delimiter][at]
    if names:
        delimiter, at, last_line, header = "\t", -1, 0, names
    elif names is not None:
        first, _, cells = tops[delimiter][at := count_titles([row[2] for row in tops[delimiter]])]
        if at:
            log.info("%s: the lines before line %d are taken for a title.", name, first)
        at, last_line, header = at - 1, first - 1, list(map(str, range(len(cells))))
    elif len(expected) == 1 and looks_like_data(header, expected):
        raise InputError(
            f"{name} seems to have no header. Add one, or give --id and --label as places: "
            "0 is the first column, and -1 the last."
        )
    if len(tops[delimiter]) == at + 1 and head == content:
        return Table.of(name, pd.DataFrame(columns=header), str)

    def on_ragged(row: Any) -> str:
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    def check_rows() -> None:
        for line, _, cells in islice(_records(name, content, delimiter, True), at + 1, None):
            if len(cells) != len(header):
                raise InputError(
                    f"{name}, line {line}: {delimiter.join(cells)[:80]!r} has {len(cells)} cells, "
                    f"but the header has {len(header)}"
                )

    numbers = list(map(str, range(len(header))))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                skip_rows=last_line,
                column_names=numbers,
                block_size=MOST_ROW_BYTES,
                use_threads=False,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
        )
    except pa.ArrowInvalid:
        check_rows()
        raise
    if b'"' in content and _has_line_breaks(table):
        check_rows()  # a quote that is never closed swallows the lines after it

    def place(row: int) -> str:
        return f"line {next(islice(_records(name, content, delimiter), at + 1 + row, None))[0]}"

    return Table.of(name, _without_blank_rows(table.to_pandas()).set_axis(header, axis=1), place)


def _has_line_breaks(table: pa.Table) -> bool:
    chunks = [chunk for column in table.columns for chunk in column.chunks]
    cells = pa.chunked_array(chunks, pa.large_string())
    return bool(pc.any(pc.match_substring_regex(cells, "[\r\n]")).as_py())


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    is_kept = np.zeros(len(frame), bool)
    for _, cells in frame.items():
        is_kept |= is_filled(cells).to_numpy()
        if is_kept.all():
            return frame
    return frame[is_kept]
