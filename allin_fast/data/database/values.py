"""A table's columns as a few numbers for each row, whose means make sense."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.memory import require_memory
from ..tables.columns.category import Category
from ..tables.columns.column import Cells, Column
from ..tables.columns.kinds import choose_columns, encode
from ..tables.columns.quantity import Date, Number, Quantity
from ..tables.columns.text import Keywords, Text
from ..tables.columns.vector import Vector
from ..tables.options import TableOptions
from ..tables.table import Table
from .names import is_key_like, is_overwritten

_MOST_FITTED, _BLOCK_ROWS = 50_000, 500_000
_TEXT_WIDTH, _MOST_OF_VECTOR = 8, 32
_MOST_CATEGORIES, _LEAST_SHARE, _USUAL_SHARE = 12, 0.02, 0.15
_SENTENCE = 4  # spaces in a cell. A text with fewer is a name
_LARGEST = 1e30  # sums must fit float32


class Value(NamedTuple):
    column: str
    detail: str = ""  # such as "is red" or "is empty"
    is_amount: bool = False  # its sum means something

    @property
    def averaged(self) -> str:
        is_share = self.detail.startswith(("is ", "has "))
        return f"{'share where' if is_share else 'mean'} {self.column} {self.detail}".strip()


@dataclass(frozen=True)
class Encoding:
    columns: list[Column]
    usual: dict[str, float]  # a number that many rows share, such as a status of 1 or a price of 0

    @staticmethod
    def fit(table: Table, taken: set[str], options: TableOptions) -> "Encoding":
        """From the rows of the training period, and for all columns but those `taken`."""
        table = table.at(np.arange(0, len(table), 1 + len(table) // _MOST_FITTED))
        keys = [
            name for name in table.columns if is_key_like(table, name) and name not in options.text
        ]
        options = replace(options, categorical=(*options.categorical, *keys))
        taken = taken | _labels_of_rows(table, taken, options)
        columns, usual, everything = list[Column](), {}, np.ones(len(table), bool)
        for column in choose_columns(table, taken, options, _TEXT_WIDTH) if len(table) else ():
            if isinstance(column, Category):
                counts = Cells(table, column.name, options, everything).counts
                counts = counts.sort_index().sort_values(ascending=False, kind="stable")
                common = counts[counts >= max(2, _LEAST_SHARE * len(table))][:_MOST_CATEGORIES]
                columns += [Category(column.name, sorted(common.index))] * bool(len(common))
            elif not (isinstance(column, Date) and is_overwritten(table, column.name)):
                columns.append(column)
            if isinstance(column, Number):
                found = encode(table, [column], options, len(table))
                values, times = np.unique(found[~found[:, 1:].any(1), 0], return_counts=True)
                if len(values) > 2 and times.max() > _USUAL_SHARE * len(table):
                    usual[column.name] = float(values[times.argmax()])
        return Encoding(columns, usual)

    @property
    def values(self) -> list[Value]:
        return [value for column in self.columns for value in self._values(column)]

    def numbers(self, table: Table, options: TableOptions) -> np.ndarray:
        """[rows, values] in float32, by columns."""
        shape = len(table), len(self.values)
        advice = "Leave columns out with --ignore."
        require_memory(16 * shape[0] * shape[1], f"encoding {table.name}", advice)
        out, start = np.empty(shape, np.float32, order="F"), 0
        for column in self.columns:
            width, name = len(list(self._values(column))), table.find(column.name, "the model")
            typed = {n: each for n, each in table.typed.items() if n == name}
            alone = replace(table, columns={name: table.columns[name]}, typed=typed)
            step = (
                _BLOCK_ROWS if column.width > 2 and not isinstance(column, Category) else len(table)
            )
            for first in range(0, len(table) * bool(width), max(1, step)):
                rows = np.arange(first, min(first + step, len(table)))
                part = alone if len(rows) == len(table) else alone.at(rows)
                out[first : first + step, start : start + width] = self._encoded(
                    column, part, options
                )
            start += width
        return out

    def dates(self, table: Table, options: TableOptions) -> dict[str, np.ndarray]:
        dates = [each for each in self.columns if isinstance(each, Date)]
        return {table.find(c.name, "the model"): c.read(table, options)[0] for c in dates}

    def _values(self, column: Column) -> Iterator[Value]:
        name = column.name
        if isinstance(column, Category):
            yield from (Value(name, f"is {each}") for each in column.categories)
        elif isinstance(column, Quantity) and not isinstance(column, Date):
            yield Value(name, is_amount=True)
            yield from [Value(name, "is empty")] * column.has_gaps
            yield from [Value(name, "has its usual value")] * (name in self.usual)
        elif not isinstance(column, Date):
            yield from (
                Value(name, f"in part {i + 1}") for i in range(min(column.width, _MOST_OF_VECTOR))
            )

    def _encoded(self, column: Column, table: Table, options: TableOptions) -> np.ndarray:
        if isinstance(column, Category):
            return column.codes(table)[:, None] == np.arange(column.width)
        found = encode(table, [column], options, len(table))[:, :_MOST_OF_VECTOR]
        if column.name in self.usual:
            is_usual = (found[:, 0] == self.usual[column.name]) & ~found[:, 1:].any(1)
            found = np.column_stack([found, is_usual])
        return found.clip(-_LARGEST, _LARGEST)


def _labels_of_rows(table: Table, taken: set[str], options: TableOptions) -> set[str]:
    """Columns of names and ids, by which trees would only learn the rows by heart."""
    found, everything = set(), np.ones(len(table), bool)
    for name in table.columns.keys() - taken - {*options.features, *options.text, *table.vectors}:
        cells = Cells(table, name, options, everything)
        is_text = not any(kind.recognises(cells) for kind in (Vector, Number, Date, Keywords))
        if (is_text or name in options.categorical) and Text.recognises(cells):
            found |= {name} if cells.present.str.count(" ").mean() < _SENTENCE else set()
    return found
