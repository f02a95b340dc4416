"""Lists of numbers, such as embeddings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from .. import values
from ..options import TableOptions
from ..table import Table
from .column import Cells, Column

# How Python, JSON, NumPy, torch and PostgreSQL write a list of numbers. Without brackets, or in
# round ones, it must not pass for one number, such as 1,234.5 or an accountant's (1,234).
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan)"
_FRACTION = r"[-+]?\d*\.\d+(?:e[-+]?\d+)?"
_OPENING = rf"(?:\w+\()?[\[{{]+\s*(?:np\.\w+\()?{_NUMBER}[\s,;)\]}}]"
_START = rf"{_OPENING}|\({_NUMBER}, |(?:{_FRACTION}(?:\s*[,;|]\s*|\s+)){_FRACTION}(?:[\s,;|]|$)"
_WRAPPING = r"\w+=[^,)]*|[a-z_][\w.]*\(|[\[\](){},;|]"


@dataclass(frozen=True)
class Vector(Column):
    kind = "vector"

    size: int
    has_gaps: bool

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.name in cells.table.vectors:
            return True
        text = cells.table.columns[cells.name]
        if cells.forced or text.dtype.kind in "iuf" or not text.str.contains(r"[\[{,;|\s]").any():
            return False
        filled = cells.present[cells.present != "[]"]
        if not filled[:1000].str.match(_START, case=False).mean() > 0.9:
            return False
        # Whole numbers in lists of several lengths are keywords, such as the ids of tags.
        is_even = len(_entries(filled).value_lengths().unique()) == 1
        return is_even or bool(filled.str.contains(r"\d\.\d").any())

    @classmethod
    def fit(cls, cells: Cells) -> Column:
        matrix = _matrix(cells.table, cells.name, cells.options)
        return cls(cells.name, matrix.shape[1], bool(np.isnan(matrix).any()))

    @property
    def width(self) -> int:
        return self.size + self.has_gaps

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        found, matrix = np.full((len(out), self.size), np.nan), _matrix(table, self.name, options)
        if matrix.shape[1] not in (0, self.size):
            raise InputError(f"{table.name}: {self.name!r} must hold lists of {self.size} numbers")
        found[: len(table), : matrix.shape[1]] = matrix
        out[:, : self.size] = np.nan_to_num(found)
        out[:, self.size :] = np.isnan(found).any(1, keepdims=True)
        return not np.isnan(found).all()


def _entries(cells: pd.Series) -> pa.Array:
    bare = cells.str.replace(_WRAPPING, " ", regex=True).str.strip()
    return pc.utf8_split_whitespace(pa.chunked_array([bare]).combine_chunks())


def _matrix(table: Table, name: str, options: TableOptions) -> np.ndarray:
    """[rows, size], with NaN for gaps."""
    if name in table.vectors:
        return table.vectors[name]
    cells = values.present(table, name, options)
    if not len(cells := cells[cells != "[]"]):
        return np.zeros((len(table), 0))

    def refuse(is_wrong: np.ndarray, problem: str) -> None:
        if is_wrong.any():
            table.fail(name, cells.index[is_wrong.argmax()], f"{problem} Or use --ignore.")

    is_cut = cells.str.contains("...", regex=False).to_numpy()
    refuse(is_cut, "was cut short when it was saved. Save it as a list, or in Parquet.")
    entries = _entries(cells)
    sizes, flat = entries.value_lengths().to_numpy(), entries.flatten()
    refuse(sizes != sizes[0], f"does not have {sizes[0]} numbers, as the first list has.")
    flat = pc.replace_substring_regex(flat, "^(None|null|NULL)$", "nan")
    is_number = pc.match_substring_regex(flat, rf"^{_NUMBER}$", ignore_case=True)
    is_number = is_number.to_numpy(zero_copy_only=False).reshape(len(cells), -1)
    refuse(~is_number.all(1), "is not a list of finite numbers.")
    matrix = np.full((len(table), sizes[0]), np.nan)
    matrix[cells.index] = flat.cast(pa.float64()).to_numpy().reshape(len(cells), -1)
    return matrix
