"""A table's cells, which can say where in their file they are."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import InputError


def key(header: Any) -> str:
    """Headers match whatever their case and spaces."""
    return " ".join(normalize("NFC", str(header)).split()).casefold()


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, pd.Series]  # by `key`; text with "" for empty, or numbers with NaN
    place: Callable[[int], str]  # of a row, such as "line 7"
    header: tuple[str, ...]  # as written in a file, where it might be a first row instead

    @staticmethod
    def of(name: str, frame: pd.DataFrame, place: Callable[[int], str]) -> "Table":
        columns = {}
        for number, (header, cells) in enumerate(frame.items()):
            cells = _plain(cells.reset_index(drop=True))
            if not key(header) and not is_filled(cells).any():
                continue
            if (found := key(header) or f"unnamed: {number}") in columns:
                raise InputError(f"{name} has two columns called {header!r}")
            columns[found] = cells
        return Table(name, columns, place, tuple(map(str, frame)))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def find(self, header: str, flag: str) -> str:
        if key(header) not in self.columns:
            near = get_close_matches(key(header), self.columns, 30, 0)
            raise InputError(f"{self.name} has no column {header!r} for {flag}. It has {near}.")
        return key(header)

    def written(self, column: str) -> pd.Series:
        """As text. Whole floats lose their ".0", since a gap turns integers into floats."""
        cells = self.columns[column]
        if cells.dtype.kind != "f":
            return cells.astype("str").fillna("")
        is_whole = cells % 1 == 0
        self.refuse(column, is_whole & (cells.abs() >= 2**53), "has lost digits; store it as text")
        whole = cells.where(is_whole, 0).astype("int64").astype("str")
        return whole.where(is_whole, cells[~is_whole].astype("str")).fillna("")

    def text(self, column: str) -> pd.Series:
        """For matching. An accent is one character on Windows, and may be two on macOS."""
        text = self.written(column).str.strip()
        return text if text.str.isascii().all() else text.str.normalize("NFC")

    def refuse(self, column: str, is_wrong: Any, problem: str) -> None:
        if np.any(is_wrong):
            self.fail(column, int(np.argmax(is_wrong)), problem)

    def fail(self, column: str, row: int, problem: str) -> NoReturn:
        value = str(self.columns[column].iloc[row])[:80]
        raise InputError(f"{self.name}, {self.place(row)}, column {column!r}: {value!r} {problem}")


def is_filled(cells: pd.Series) -> pd.Series:
    return cells.notna() if cells.dtype.kind in "iuf" else cells.str.strip() != ""


def _plain(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "f":
        return cells.astype("float64")
    if cells.dtype.kind in "iu":  # perhaps with gaps, which must not turn them into floats
        return cells.astype(pd.ArrowDtype(pa.int64() if cells.dtype.kind == "i" else pa.uint64()))
    return cells.astype("str").fillna("")
