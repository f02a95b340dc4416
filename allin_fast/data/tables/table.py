"""A table's cells, which can say where in their file they are."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError


def key(header: Any) -> str:
    """Headers match whatever their case and spaces."""
    return " ".join(normalize("NFC", str(header)).split()).casefold()


def folded(text: pd.Series) -> pd.Series:
    """Categories match whatever their case and spaces, and 18.0 is 18."""
    codes, distinct = pd.factorize(without_point(text))
    return pd.Series(pd.array([key(each) for each in distinct], "str").take(codes), text.index)


def as_text(values: Any) -> pd.Series:
    """Ids or classes of any type, as they are matched and hashed: 7, 7.0 and "7" are one."""
    cells = pd.Series(values).infer_objects().reset_index(drop=True)
    return Table("the ids", {"id": _plain(cells)}, lambda row: f"row {row + 1}", ()).written("id")


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, pd.Series]  # by `key`; text with "" for empty, or numbers with NaN
    place: Callable[[int], str]  # of a row, such as "line 7"
    header: tuple[str, ...]  # as written in a file, where it might be a first row instead
    # Of a frame's columns: those of lists of numbers, as matrices; and what others held.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    lists: frozenset[str] = frozenset()  # of words, now joined by |
    binary: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()  # of pandas' type "category", and not text
    headers: dict[str, str] = field(default_factory=dict)  # as written, by `key`
    typed: dict[str, pd.Series] = field(default_factory=dict)  # a frame's own columns, by `key`

    @staticmethod
    def of(name: str, frame: pd.DataFrame, place: Callable[[int], str]) -> "Table":
        columns, vectors, held = {}, {}, {n: set[str]() for n in ("lists", "binary", "categorical")}
        headers = {key(header): str(header).strip() for header in frame}
        for number, (header, cells) in enumerate(frame.items()):
            cells, kind = _unnested(name, header, cells.reset_index(drop=True))
            if isinstance(kind, np.ndarray):
                vectors[key(header)] = kind
            elif kind is not None:
                held[kind].add(key(header))
            cells = _plain(cells)
            if not key(header) and not is_filled(cells).any():
                continue
            if (found := key(header) or f"unnamed: {number}") in columns:
                raise InputError(f"{name} has two columns called {header!r}")
            columns[found] = cells
        lists, binary, categorical = map(frozenset, held.values())
        header = tuple(map(str, frame))
        return Table(name, columns, place, header, vectors, lists, binary, categorical, headers)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def at(self, rows: np.ndarray) -> "Table":
        """These rows, which still know their places."""

        def taken(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
            return {n: cells.iloc[rows].reset_index(drop=True) for n, cells in columns.items()}

        return replace(
            self,
            columns=taken(self.columns),
            place=lambda row: self.place(int(rows[row])),
            vectors={name: matrix[rows] for name, matrix in self.vectors.items()},
            typed=taken(self.typed),
        )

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

    def given(self, column: str, rows: Any) -> pd.Series | None:
        """These filled cells in their own type. None if they are text, or are from a text file."""
        if column not in self.typed or column in {*self.vectors, *self.lists, *self.binary}:
            return None
        cells = self.typed[column].iloc[rows]
        if cells.dtype == object:
            cells = cells.map(_bare)
        cells = pd.Series(np.asarray(cells)).infer_objects()  # no categories, and no room for gaps
        return None if pd.api.types.is_string_dtype(cells) else cells

    def text(self, column: str) -> pd.Series:
        """For matching. An accent is one character on Windows, and may be two on macOS."""
        text = self.written(column).str.strip()
        return text if text.str.isascii().all() else text.str.normalize("NFC")

    def codes(self, column: str) -> pd.Series:
        """`text`, in which 18.0 is 18: one gap makes pandas write a column of integers so."""
        return without_point(self.text(column))

    def refuse(self, column: str, is_wrong: Any, problem: str) -> None:
        if np.any(is_wrong):
            self.fail(column, int(np.argmax(is_wrong)), problem)

    def fail(self, column: str, row: int, problem: str) -> NoReturn:
        value = str(self.columns[column].iloc[row])[:80]
        raise InputError(f"{self.name}, {self.place(row)}, column {column!r}: {value!r} {problem}")


def rows_of(wanted: pd.Series, keys: pd.Series) -> np.ndarray:
    """The first row of each among the keys, or −1."""
    return (
        pc.index_in(*(pa.array(each, pa.large_string()) for each in (wanted, keys)))
        .fill_null(-1)
        .to_numpy()
        .astype(np.int64)
    )


def is_filled(cells: pd.Series) -> pd.Series:
    return cells.notna() if cells.dtype.kind in "iuf" else cells.str.strip() != ""


def without_point(text: pd.Series) -> pd.Series:
    if not text.str.endswith("0").any() or not text.str.contains(".", regex=False).any():
        return text
    return text.str.replace(r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1", regex=True)


def _unnested(
    name: str, header: Any, cells: pd.Series
) -> tuple[pd.Series, np.ndarray | str | None]:
    """Lists and bytes as text; and what they were, or the matrix that lists of numbers make."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        has_numbers = cells.cat.categories.dtype.kind in "iuf"
        return cells.astype(object), "categorical" if has_numbers else None
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.StringDtype):
        return cells, None
    present = cells.dropna()
    first = next(iter(present), None)
    if (
        hasattr(first, "detach")
        or isinstance(first, set | frozenset)
        or getattr(first, "shape", 1) == ()
    ):
        present = pd.Series([_bare(cell) for cell in present], present.index)
        if present.dtype.kind != "O":
            return present.convert_dtypes().reindex(cells.index), None
        cells, first = present.reindex(cells.index), present.iloc[0]
    if isinstance(first, bytes):
        text = present.map(lambda cell: cell.decode(errors="backslashreplace"))
        return text.reindex(cells.index), "binary"
    if not isinstance(first, list | tuple | np.ndarray):
        return cells, None
    present = present.map(np.atleast_1d)
    present = present[present.map(len) > 0]
    kinds = {cell.dtype.kind for cell in present}
    if kinds <= set("iufb") and present.map(np.shape).nunique() == 1:
        matrix = np.full((len(cells), present.iloc[0].size), np.nan)
        matrix[present.index] = np.stack(present.tolist()).reshape(len(present), -1)
        if np.isinf(matrix).any():
            raise InputError(f"{name}, column {header!r}: a list holds an infinite number")
        return present.map(lambda _: "[…]").reindex(cells.index), matrix
    if "f" in kinds:
        raise InputError(f"{name}, column {header!r}: its lists of numbers differ in length")
    joined = present.map(lambda cell: "|".join(str(each).replace("|", " ") for each in cell))
    return joined.reindex(cells.index), "lists"


def _bare(cell: Any) -> Any:
    """A tensor as an array, an array of no dimensions as a number, and a set as a list."""
    cell = cell.detach().cpu().tolist() if hasattr(cell, "detach") else cell
    if isinstance(cell, set | frozenset):
        return sorted(map(str, cell))
    return cell.item() if getattr(cell, "shape", 1) == () else cell


def _plain(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "O" and isinstance(next(iter(cells.dropna()), None), Decimal):
        written = cells.astype(object).map(lambda cell: f"{Decimal(cell):f}", "ignore")  # not 0E-10
        return without_point(written.astype("str").fillna(""))
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind == "f":
        return cells.astype("float64")
    if cells.dtype.kind in "iu":  # perhaps with gaps, which must not turn them into floats
        return cells.astype(pd.ArrowDtype(pa.int64() if cells.dtype.kind == "i" else pa.uint64()))
    return cells.astype("str").fillna("")
