"""The one visible sheet of an xlsx workbook that holds the table."""

import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from ...core.limits import MOST_SHEET_ROWS, MOST_WORKBOOK_RATIO
from ...errors import InputError
from .headers import TOP_ROWS, find_header
from .packing import check_unpacked, require_room
from .table import Table

_STRICT = re.compile(rb"""(=["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_TRANSITIONAL = rb"\1http://schemas.openxmlformats.org/\2/2006/"
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_XML_COST, _CELL_COST, _CHECKED_CELLS = 4, 40, 2**20  # bytes for each, and how often to check
log = logging.getLogger(__name__)


def read_workbook(path: Path, expected: set[str]) -> Table:
    from openpyxl import load_workbook

    content = _as_transitional(path)
    book = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    sheet, header_row = _choose_sheet(path, book, expected)
    if _FORMULA.search(content):
        written = load_workbook(io.BytesIO(content), read_only=True, keep_links=False)[sheet.title]
        _require_values(path, sheet, written, header_row, bool(_UNCALCULATED.search(content)))
    rows, errors = {}, list[str]()
    for number, cells in _rows(path, sheet, header_row):
        errors += (cell.coordinate for cell in cells if cell.data_type == "e")
        if texts := _texts(cells):
            rows[number] = texts
    if errors:
        log.warning(
            "%s: %d cells, from %s!%s on, hold an error such as #DIV/0!. They count as missing.",
            *(path, len(errors), sheet.title, errors[0]),
        )
    width, numbers = max(map(len, rows.values())), list(rows)[1:]
    header, *body = (texts + [""] * (width - len(texts)) for texts in rows.values())
    frame = pd.DataFrame(body, columns=header, dtype="str")
    return Table.of(str(path), frame, lambda row: f"row {numbers[row]}")


def _as_transitional(path: Path) -> bytes:
    """The workbook unpacked, under the namespaces that openpyxl knows.

    Strict Open XML has the same cells under other namespaces. calamine reads both, but it cannot
    tell a formula without a value from an empty cell.
    """
    with ZipFile(path) as packed, ZipFile(content := io.BytesIO(), "w") as unpacked:
        size = sum(member.file_size for member in packed.infolist())
        check_unpacked(path, size, MOST_WORKBOOK_RATIO, "If that is meant, save the sheet as CSV.")
        require_room(path, _XML_COST * size)
        for member in packed.infolist():
            with packed.open(member) as file:
                part = file.read(member.file_size)  # and no more, even if that size is false
            unpacked.writestr(member.filename, _STRICT.sub(_TRANSITIONAL, part))
    return content.getvalue()


def _choose_sheet(path: Path, book: Any, expected: set[str]) -> tuple[Any, int]:
    """The sheet, and the number of its header's row."""
    found = []
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        filled = ((n, texts) for n, cells in _rows(path, sheet) if (texts := _texts(cells)))
        if top := dict(islice(filled, TOP_ROWS)):
            (is_named, _), at = find_header(list(top.values()), expected)
            found.append((is_named, sheet, list(top)[at]))
    found = [each for each in found if each[0]] or found
    if not found:
        raise InputError(f"{path} has no visible sheet with values. Hidden sheets are not read.")
    if len(found) > 1:
        titles = [each[1].title for each in found]
        raise InputError(f"{path} must have one sheet that fits, but these do: {titles}")
    return found[0][1:]


def _rows(path: Path, sheet: Any, first: int = 1) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """The rows that have cells, with their numbers."""
    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    count, width, checked = 0, 0, 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > MOST_SHEET_ROWS:
            raise InputError(f"{path} has more than Excel's limit of {MOST_SHEET_ROWS:,} rows")
        if number < first or not cells:
            continue
        count, width = count + 1, max(width, len(cells))
        if count * width > checked + _CHECKED_CELLS:
            require_room(path, _CELL_COST * (checked := count * width))
        yield number, cells


def _texts(cells: tuple[Any, ...]) -> list[str]:
    """Up to the last cell that is filled."""
    texts = [_text(cell.value) if cell.data_type != "e" else "" for cell in cells]
    while texts and not texts[-1].strip():
        texts.pop()
    return texts


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _require_values(path: Path, sheet: Any, written: Any, first: int, is_stale: bool) -> None:
    """Programs that write formulas without working them out store nothing, or 0 for them all."""
    formulas = [
        cell
        for (_, cells), (_, sources) in zip(
            _rows(path, sheet, first), _rows(path, written, first), strict=True
        )
        for cell, source in zip(cells, sources, strict=True)
        if source.data_type == "f"
    ]
    lost = [cell for cell in formulas if cell.value is None and cell.data_type != "str"]
    if is_stale and all(cell.value == 0 for cell in formulas):
        lost = formulas
    if lost:
        raise InputError(
            f"{path}: {len(lost)} cells, from {sheet.title}!{lost[0].coordinate} on, hold a "
            "formula with no stored value. Recalculate the workbook in a spreadsheet program, "
            "and save it."
        )
