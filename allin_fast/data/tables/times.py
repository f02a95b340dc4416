"""The column of --time."""

import numpy as np

from .columns import Column, kind_of
from .options import TableOptions
from .table import Table


def read_times(
    table: Table, options: TableOptions, saved: Column | None = None, may_be_empty: bool = False
) -> tuple[np.ndarray, Column]:
    """Numbers, or seconds since 1970; and how they were read, for later tables."""
    name = table.find(str(options.time), "--time")
    column = saved or Column(name, kind_of(table, name, options))
    if column.kind == "category":
        table.refuse(name, table.text(name) != "", "is neither a date nor a number, for --time")
    times, form = column.read(table, options)
    if not may_be_empty:
        table.refuse(name, np.isnan(times), "is no time, and with --time every edge needs one")
    return times, saved or Column(name, column.kind, form)
