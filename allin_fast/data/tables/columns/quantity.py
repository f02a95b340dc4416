"""Numbers, dates and booleans: each becomes one number, and a flag if it has gaps."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from .. import values
from ..options import TableOptions
from ..table import Table
from .column import FEW_VALUES, Cells, Column


@dataclass(frozen=True)
class Quantity(Column):
    """Most of its cells decide its kind, so that one stray word is an error and not a new kind."""

    form: str | None = None  # the decimal mark, or the order of day and month
    median: float = 0.0  # fills gaps
    reach: float = 0.0  # values further than this from the median are drawn in
    has_gaps: bool = False

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        is_other = cells.forced or cells.name in cells.table.lists or cells.looks_like_key
        return not is_other and cls.holds(cells)

    @classmethod
    @abstractmethod
    def holds(cls, cells: Cells) -> bool: ...

    @abstractmethod
    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        """A value for each row, with NaN for missing, and the form that they were written in."""

    @classmethod
    def fit(cls, cells: Cells) -> Column | str:
        found, form = cls(cells.name).read(cells.table, cells.options)
        known = np.sort(found[cells.is_fitted & ~np.isnan(found)])
        has_gaps = len(known) < int(cells.is_fitted.sum())
        if not len(known) or (known[0] == known[-1] and not has_gaps):
            return "constant"
        is_counter = len(known) > FEW_VALUES and (np.diff(known) == 1).all()
        if is_counter and cells.is_optional and cls is Number:
            return "row numbers"
        low, median, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
        has_outliers = known[-1] - known[0] > 20 * (high - low)  # they would flatten the z-scores
        return cls(cells.name, form, median, high - low if has_outliers else 0.0, has_gaps)

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        return self.fill(self.read(table, options)[0], out)

    def fill(self, values: np.ndarray, out: np.ndarray) -> bool:
        """As `encode`, for values that are read already."""
        found = np.full((len(out), 1), np.nan)
        found[: len(values), 0] = values
        if self.reach:
            with np.errstate(over="ignore"):
                found = self.median + self.reach * np.arcsinh((found - self.median) / self.reach)
        is_gap, largest = np.isnan(found), np.finfo(float).max
        out[:, :1], out[:, 1:] = (
            np.where(is_gap, self.median, found.clip(-largest, largest)),
            is_gap,
        )
        return not is_gap.all()


class Number(Quantity):
    kind = "number"

    @classmethod
    def holds(cls, cells: Cells) -> bool:
        if values.plain_numbers(cells.table, cells.name, cells.options) is not None:
            return True
        is_number = values.looks_like_number(cells.present)
        has_codes = cells.present[~is_number].nunique() > FEW_VALUES  # as in 320, 737 and CR2
        return is_number.mean() >= 0.9 if has_codes else is_number.mean() > 0.5

    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        return values.numbers(table, self.name, options, self.form)


class Date(Quantity):
    kind = "date"

    @classmethod
    def holds(cls, cells: Cells) -> bool:
        return values.looks_like_date(cells.present).mean() > 0.5

    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        near = self.median or None  # the median is 0 until it is fitted
        return values.dates(table, self.name, options, self.form, near)


class Boolean(Quantity):
    kind = "boolean"

    @classmethod
    def holds(cls, cells: Cells) -> bool:
        return cells.present.str.lower().isin(values.TRUTHS).all()

    def read(self, table: Table, options: TableOptions) -> tuple[np.ndarray, str | None]:
        return values.booleans(table, self.name, options), None
