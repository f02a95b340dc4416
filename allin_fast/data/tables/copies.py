"""The columns of tables that give the label away."""

import numpy as np
import pandas as pd

from ...errors import InputError
from ..labels import Labels
from ..leaks import copies, notice_left_out
from . import values
from .node_tables import KIND
from .options import TableOptions
from .table import Table, folded, key


def copies_in(
    table: Table,
    taken: set[str],
    options: TableOptions,
    labels: Labels,
    owners: list[np.ndarray],
    may_be_cut: bool = False,
) -> set[str]:
    """Each of `owners` gives, for every row, the row of the label that it might copy, or −1.

    A column that a flag asks for by name is kept.
    """
    asked = (*options.keep, options.type, options.edge_type, *options.ignore)
    names = sorted(table.columns.keys() - taken - {KIND, *(key(name) for name in asked if name)})
    found: set[str] = set()
    for each in owners if names and not options.features else ():
        known = np.flatnonzero(each >= 0)

        def read(
            rows: np.ndarray, columns: np.ndarray | slice, known: np.ndarray = known
        ) -> np.ndarray:
            chosen = np.array(names, object)[columns]
            return np.stack([_numbers(table, n, known[rows], options, labels) for n in chosen], 1)

        found |= {names[i] for i in copies(read, labels, each[known], may_be_cut)}
    notice_left_out([repr(table.headers.get(name, name)) for name in sorted(found)])
    return found


def _numbers(
    table: Table, name: str, rows: np.ndarray, options: TableOptions, labels: Labels
) -> np.ndarray:
    """These cells as numbers, or else as the numbers of their distinct values."""
    if name in table.vectors:
        vectors = table.vectors[name][rows]
        return (vectors * np.random.RandomState(0).rand(vectors.shape[1])).sum(1)
    cells = table.columns[name].iloc[rows].reset_index(drop=True)
    if cells.dtype.kind in "iuf":
        return cells.to_numpy("float64", na_value=np.nan)
    part = Table(table.name, {name: cells}, str, ())
    try:
        return values.numbers(part, name, options)[0]
    except InputError:  # it holds other things than numbers
        found, present = np.full(len(rows), np.nan), values.present(part, name, options)
    if labels.task != "regression":
        found[present.index] = pd.factorize(folded(present), sort=True)[0]
    return found
