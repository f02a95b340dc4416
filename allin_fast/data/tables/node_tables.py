"""Opening the table of nodes: one with no header, or several as one."""

import logging
import re
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate
from os import PathLike
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from .files import open_table
from .options import Tables
from .table import Table, is_filled, key

log = logging.getLogger(__name__)
KIND = "(kind)"  # the column that tells several tables apart


def lacks_header(source: Any, tables: Tables, encodings: list[str]) -> bool:
    """Whether --id and --label are places, and not names that the first row has."""
    names = [tables.id or "", *tables.label]
    if not isinstance(source, str | PathLike) or not all(re.fullmatch(r"-?\d+", n) for n in names):
        return False
    table = open_table(source, "nodes", set(), encodings, has_header=False)
    first = [table.text(column).iloc[0] for column in table.columns] if len(table) else []
    is_numbered = list(table.columns) == list(map(str, range(len(first))))
    return is_numbered and not (len(set(first)) == len(first) and set(names) <= set(first))


def by_place(table: Table, tables: Tables) -> Tables:
    """With negative places counted from the last column that has a value."""
    numbered = reversed(list(enumerate(table.columns.values(), 1)))
    end = next((i for i, cells in numbered if is_filled(cells).any()), 0)

    def place(name: str) -> str:
        return str(end + int(name)) if name[0] == "-" else name

    return replace(tables, id=place(str(tables.id)), label=tuple(map(place, tables.label)))


def joined(parts: list[Table], tables: Tables, known: list[str] | None) -> tuple[Table, list[str]]:
    """One table, and each part's kind: its file's name, or its place if a model knows no such."""
    kinds = [PurePath(part.name).name.partition(".")[0] for part in parts]
    if len(set(kinds)) < len(kinds):
        kinds = [f"table {number}" for number in range(1, len(parts) + 1)]
    if known is not None and not set(kinds) <= set(known):
        if len(known) != len(kinds):
            raise InputError(f"the model was fitted on a table of nodes for each of {known}")
        log.warning("The tables of nodes are taken, in their order, to be %s.", known)
        kinds = known
    for part in parts:
        part.find(tables.id or "id", "--id")
    starts = [0, *accumulate(map(len, parts))]
    columns = {KIND: pd.Series(np.repeat(kinds, np.diff(starts)), dtype="str")}
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        cells = [
            p.written(name) if name in p.columns else pd.Series([""] * len(p), dtype="str")
            for p in parts
        ]
        columns[name] = pd.concat(cells, ignore_index=True)
    if tables.type is not None and (name := key(tables.type)) in columns:
        columns[name] = columns[name].mask(columns[name] == "", columns.pop(KIND))
    vectors: dict[str, np.ndarray] = {}
    for part, start in zip(parts, starts, strict=False):
        for name, matrix in part.vectors.items():
            whole = vectors.setdefault(name, np.full((starts[-1], matrix.shape[1]), np.nan))
            if whole.shape[1] != matrix.shape[1]:
                raise InputError(f"the tables' lists in {name!r} differ in length: rename one")
            whole[start : start + len(part)] = matrix

    def place(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return f"{parts[part].place(row - starts[part])} of {parts[part].name}"

    held = {
        name: frozenset().union(*(getattr(part, name) for part in parts))
        for name in ("lists", "binary", "categorical")
    }
    headers = {name: header for part in parts for name, header in part.headers.items()}
    typed = {
        name: pd.concat([_typed(part, name) for part in parts], ignore_index=True)
        for name in (key(each) for each in (tables.id or "id", *tables.label, tables.graph_id))
        if name in columns and all(name in part.typed for part in parts if name in part.columns)
    }
    return Table(
        "the nodes", columns, place, (), vectors, **held, headers=headers, typed=typed
    ), kinds


def _typed(table: Table, column: str) -> pd.Series:
    """As objects, so that the other tables' gaps turn no integer into a float."""
    return table.typed.get(column, pd.Series([None] * len(table))).astype(object)
