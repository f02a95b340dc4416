"""Each table's column of times, which says from when on a row can be seen."""

import logging
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ..tables.columns.column import Cells
from ..tables.columns.quantity import Date, Number, Quantity
from ..tables.options import TableOptions
from ..tables.table import Table, key
from ..tables.times import read_times
from .names import is_overwritten, stems, words

_SAMPLE = 1000
_OF_BIRTH = {
    "dob",
    "birth",
    "birthday",
    "birthdate",
    "dateofbirth",
    "born",
    "founded",
    "established",
}
_OF_TIME = {"time", "timestamp", "ts", "date", "datetime", "t", "at", "on", "when"}
_OF_STEPS = {"day", "week", "month", "year", "step", "period"}
_OF_CREATION = {
    "created",
    "creation",
    "create",
    "inserted",
    "logged",
    "signup",
    "joined",
    "registered",
}
_OF_LATER = {"end", "ended", "until", "due", "closed", "deleted", "cancelled", "canceled", "cancel"}
_OF_LATER |= {
    "expires",
    "expiry",
    "expiration",
    "shipped",
    "ship",
    "delivered",
    "delivery",
    "returned",
}
_OF_LATER |= {"churn", "churned", "resolved", "paid", "approved", "estimated", "death", "left"}
log = logging.getLogger(__name__)


def find_clock(
    name: str, table: Table, options: TableOptions, asked: Quantity, is_referred_to: bool
) -> str | None:
    """`asked` is the questions' own clock. None for a table whose rows have no time."""
    if key(options.time) in table.columns:
        return key(options.time)
    found = [each for each in sorted(table.columns) if _could_be_time(table, each, options, asked)]
    said = {each: set(words(table, each)) for each in found}
    found = [each for each in found if not said[each] & _OF_BIRTH]
    likely = [each for each in found if not (said[each] & _OF_LATER or is_overwritten(table, each))]
    if found and not likely and is_referred_to:
        log.warning(
            "The table %r is taken to have no time, since %s come after a row began. If one is its "
            "rows' time, pass --table-time %s.COLUMN.",
            *(name, found, name),
        )
        return None
    # An event's only date is safe to go by, even if it is a late one.
    for choices in (
        likely or found,
        [each for each in likely if said[each] & _OF_CREATION],
        [each for each in likely if said[each] <= _OF_TIME | stems(name) | {"event"}],
    ):
        if len(choices) == 1:
            return choices[0]
    if found:
        choices = [f"--table-time {name}.{each}" for each in likely or found]
        raise InputError(
            f"{table.name} has several columns that could be its rows' time. Pass "
            f"{' or '.join(choices)}; or --timeless {name}."
        )
    return None


def _could_be_time(table: Table, column: str, options: TableOptions, asked: Quantity) -> bool:
    if column in table.vectors or column in table.lists:
        return False
    cells = table.columns[column]
    filled = np.flatnonzero(cells.notna() if cells.dtype.kind in "iuf" else cells != "")
    if not len(filled):
        return False
    sample = replace(table, columns={column: cells}, typed={}, vectors={}).at(filled[:_SAMPLE])
    found, said = Cells(sample, column, options, np.ones(len(sample), bool)), words(table, column)
    if not Number.holds(found):
        return Date.holds(found)
    if not isinstance(asked, Date):
        return bool(set(said[-1:]) & (_OF_TIME | _OF_STEPS))
    return (
        bool(set(said) & (_OF_TIME | _OF_CREATION))
        and _as_seconds(Number(column).read(sample, options)[0]) is not None
    )


def times_in(
    table: Table, column: str, options: TableOptions, asked: Quantity, saved: Quantity | None = None
) -> tuple[np.ndarray, Quantity]:
    """In the unit of the questions' times, with NaN for none; and how they were read."""
    times, clock = read_times(table, replace(options, time=column), saved, may_be_empty=True)
    if clock.kind == asked.kind or np.isnan(times).all():
        return times, clock
    if isinstance(asked, Date) and (seconds := _as_seconds(times)) is not None:
        return seconds, clock
    raise InputError(
        f"{table.name}: {column!r} has {clock.kind}s, but the questions' times are {asked.kind}s. "
        "Write both alike, or name another column with --table-time."
    )


def _as_seconds(numbers: np.ndarray) -> np.ndarray | None:
    """SQLite has no dates, and often holds Unix times or numbers such as 20240131."""
    if not len(known := numbers[~np.isnan(numbers)]):
        return None
    if known.min() >= 1900_01_01 and known.max() <= 2199_12_31:
        years, rest = np.divmod(np.nan_to_num(numbers).astype(np.int64), 10_000)
        months = (12 * (years - 1970) + rest // 100 - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]").astype(np.int64) + rest % 100 - 1
        return np.where(np.isnan(numbers), np.nan, 86400.0 * days)
    units = [each for each in (1, 1e3, 1e6, 1e9) if 1e8 < np.median(known) / each < 1e10]
    return numbers / units[0] if units else None
