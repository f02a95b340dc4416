"""Lists of numbers, such as embeddings."""

from dataclasses import dataclass

import numpy as np

from ....errors import InputError
from ..options import TableOptions
from ..table import Table, is_filled
from .column import Cells, Column


@dataclass(frozen=True)
class Vector(Column):
    kind = "vector"

    size: int
    has_gaps: bool

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        return cells.name in cells.table.vectors

    @classmethod
    def fit(cls, cells: Cells) -> Column:
        matrix = cells.table.vectors[cells.name]
        return cls(cells.name, matrix.shape[1], bool(np.isnan(matrix).any()))

    @property
    def width(self) -> int:
        return self.size + self.has_gaps

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        found = np.full((len(out), self.size), np.nan)
        if is_filled(table.columns[self.name]).any():
            if (matrix := table.vectors.get(self.name)) is None or matrix.shape[1] != self.size:
                problem = f"must hold lists of {self.size} numbers"
                raise InputError(f"{table.name}: {self.name!r} {problem}")
            found[: len(table)] = matrix
        out[:, : self.size] = np.nan_to_num(found)
        out[:, self.size :] = np.isnan(found).any(1, keepdims=True)
        return not np.isnan(found).all()
