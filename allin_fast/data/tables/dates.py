"""From the text of dates to instants."""

from collections.abc import Callable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import pandas as pd

from .centuries import full_years
from .date_forms import MONTHS, is_iso, parts_of
from .zones import read_zones

_EPOCH, _YEAR_SECONDS = pd.Timestamp(0, unit="s", tz="UTC"), 365.2425 * 86400
_NUMBERS = {name: str(number) for number, name in enumerate(MONTHS, 1)}
_FIRST_MONTHS = {"1": "1", "2": "4", "3": "7", "4": "10"}  # of quarters


@dataclass(frozen=True)
class DateReader:
    require: Callable[[pd.Series, str], None]  # refuses the first cell that is False
    no_date: str  # what is said of a cell that is none
    order: str | None = None  # of day and month, as the user gave it
    saved_order: str | None = None  # settles what the column itself cannot
    near: float | None = None  # seconds since 1970, which settle the century

    def read(self, cells: pd.Series) -> tuple[pd.Series, str | None]:
        """Seconds since 1970 in any order of rows, and which of day and month comes first.

        A month, a quarter or a week is its first instant.
        """
        is_plain = is_iso(cells)
        plain = pd.to_datetime(cells[is_plain], "coerce", utc=True, format="ISO8601")
        seconds = self._seconds(plain)
        if is_plain.all():
            return seconds, None
        parts = parts_of(cells[~is_plain])
        self.require(parts["year"].str.len().isin([2, 4]), self.no_date)
        order = self._order(parts[parts["mark"] != ""])
        days = self._days(parts, order)
        # Left to guess, pandas would take 2024-13-01 for the 13th of January.
        self.require(pd.to_datetime(days, "coerce", format="%Y-%m-%d").notna(), self.no_date)
        local = pd.to_datetime(days + _clocks(parts["clock"]), "coerce", format="mixed")
        self.require(local.notna(), self.no_date)
        return pd.concat([seconds, *self._in_utc(local, parts["zone"])]), order

    def _order(self, parts: pd.DataFrame) -> str | None:
        if not len(parts):
            return None
        first, second = parts["first"].astype(int), parts["second"].astype(int)
        is_day = (first > 12).any() or (parts["mark"] == ".").all()
        shown = "day" if is_day else "month" if (second > 12).any() else None
        if not (order := self.order or shown or self.saved_order):
            self.require(first == second, "can be read two ways. Pass --date-order day or month.")
        months = second if order == "day" else first
        self.require(months <= 12, f"does not have the {order} first, as others do")
        return order

    def _days(self, parts: pd.DataFrame, order: str | None) -> pd.Series:
        """As in 2024-03-30. A cell has at most one of the parts that are added up here."""
        year = self._years(parts["year"])
        day, month = ("first", "second") if order == "day" else ("second", "first")
        months = parts["month"].str[:3].replace(_NUMBERS) + parts["quarter"].replace(_FIRST_MONTHS)
        months, days = months + parts[month], (parts["day"] + parts[day]).replace("", "1")
        text = year + "-" + _two_digits(months) + "-" + _two_digits(days)
        if (is_week := parts["week"] != "").any():
            weeks = (year + " " + parts["week"] + " " + days)[is_week]
            starts = pd.to_datetime(weeks, "coerce", format="%G %V %u")
            self.require(starts.notna(), self.no_date)
            text[is_week] = starts.dt.strftime("%Y-%m-%d")
        return text

    def _years(self, written: pd.Series) -> pd.Series:
        if not (is_short := written.str.len() == 2).any():
            return written
        near = None if self.near is None else 1969.5 + self.near / _YEAR_SECONDS
        if (years := full_years(written[is_short].astype(int).to_numpy(), near)) is None:
            self.require(~is_short, "could be in either century. Write the years with four digits.")
        return written.mask(is_short, pd.Series(years, written.index[is_short]).astype("str"))

    def _in_utc(self, local: pd.Series, written: pd.Series) -> list[pd.Series]:
        zones = read_zones(written.unique())
        self.require(
            written.isin([name for name, zone in zones.items() if zone is not None]),
            "has a time zone that is unknown, or whose name several share. Write its offset, "
            "such as +05:30, or its place, such as Asia/Kolkata.",
        )
        seconds = []
        for name, times in local.groupby(written):
            if isinstance(zone := zones[name], ZoneInfo):
                times = times.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
                problem = "is skipped or repeated as the clocks change. Add its offset, as +01:00."
                self.require(times.notna(), problem)
            else:
                times = times.dt.tz_localize("UTC") - pd.Timedelta(seconds=zone).as_unit("s")
            seconds.append(self._seconds(times))
        return seconds

    def _seconds(self, times: pd.Series) -> pd.Series:
        self.require(times.notna(), self.no_date)
        return (times - _EPOCH).dt.total_seconds()


def _two_digits(numbers: pd.Series) -> pd.Series:
    return ("0" + numbers).str[-2:]


def _clocks(written: pd.Series) -> pd.Series:
    """To follow a day. ISO's 093000 gets its colons, and P.M. loses its points."""
    text = written.str.replace(r"^(\d\d)$", r"\1:00", regex=True)
    text = text.str.replace(r"^(\d\d)(\d\d)$", r"\1:\2", regex=True)
    text = text.str.replace(r"^(\d\d)(\d\d)(\d\d)", r"\1:\2:\3", regex=True)
    text = text.str.replace(r"\.?M\.?$", "M", regex=True).str.replace(",", ".")
    return (" " + text).str.rstrip()
