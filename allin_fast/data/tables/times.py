"""The column of --time."""

from dataclasses import replace

import numpy as np

from .columns.column import Cells
from .columns.quantity import Date, Number, Quantity
from .options import TableOptions
from .table import Table


def read_times(
    table: Table, options: TableOptions, saved: Quantity | None = None, may_be_empty: bool = False
) -> tuple[np.ndarray, Quantity]:
    """Numbers, or seconds since 1970; and how they were read, for later tables."""
    name = table.find(str(options.time), "--time")
    if (column := saved) is None:
        cells = Cells(table, name, options, np.ones(len(table), bool))
        if not (is_number := Number.holds(cells)) and not Date.holds(cells):
            table.refuse(name, table.text(name) != "", "is neither a date nor a number, for --time")
        column = Number(name) if is_number else Date(name)
    times, form = column.read(table, options)
    if not may_be_empty:
        table.refuse(name, np.isnan(times), "is no time, and with --time every row needs one")
    known = times[~np.isnan(times)]
    return times, saved or replace(
        column, form=form, median=float(np.median(known)) if len(known) else 0.0
    )
