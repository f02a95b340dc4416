"""What every kind of column can do: recognise itself, learn from a table, and encode one."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from .. import values
from ..options import TableOptions
from ..table import Table, folded, key

_KEY_HEADER = re.compile(r"(^|[ _.-])(id|key|zip|phone)$")
FEW_VALUES = 20  # so many different values are never taken for ids


@dataclass(frozen=True)
class Cells:
    """One column of a table, before its kind is known."""

    table: Table
    name: str
    options: TableOptions
    is_fitted: np.ndarray  # the rows that categories, terms and medians may come from
    text_width: int = 0  # the most features that a text may become
    forced: str | None = None  # the kind that a flag asks for
    is_optional: bool = False  # no flag names it, so it may be left out as ids or row numbers

    @cached_property
    def present(self) -> pd.Series:
        """The cells that are not missing, as text, under their row numbers."""
        return values.present(self.table, self.name, self.options)

    @cached_property
    def counts(self) -> pd.Series:
        """How often each value, in any spelling, occurs in the fitted rows, in falling order."""
        counts = folded(self.table.text(self.name)[self.is_fitted]).value_counts()
        return counts.drop(["", *map(key, self.options.missing)], errors="ignore")

    @property
    def looks_like_key(self) -> bool:
        """By its header. Such a column holds no quantity, even if it holds numbers."""
        return self.is_optional and _KEY_HEADER.search(self.name) is not None


@dataclass(frozen=True)
class Column(ABC):
    """Its fields are stored with a model, so they are of JSON's types, or a dict of tensors."""

    kind: ClassVar[str]
    is_scaled: ClassVar[bool] = False  # its features need no further scaling

    name: str

    @classmethod
    @abstractmethod
    def recognises(cls, cells: Cells) -> bool:
        """Whether these cells are of this kind, given that they are of no earlier one."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells) -> "Column | str":
        """The column, or a few words on why it is left out."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features that it becomes."""

    @abstractmethod
    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        """Fills `out`, [rows, width] of zeros, and returns whether any cell had a value.

        Rows beyond the table's are nodes of which nothing is known.
        """
