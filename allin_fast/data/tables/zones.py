"""The offset from UTC that is written after a time of day."""

import re
from collections.abc import Iterable
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

# The time zone database cannot be asked by abbreviation, and dateutil knows only the machine's own.
_NORTH_AMERICAN = {"NST": -3.5, "NDT": -2.5, "ADT": -3, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7}
_NORTH_AMERICAN |= {"MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9}
_HOURS = _NORTH_AMERICAN | {"": 0, "Z": 0, "UT": 0, "UTC": 0, "GMT": 0}
_HOURS |= {"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MET": 1, "MEST": 2, "MEZ": 1}
_HOURS |= {"MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3}
_HOURS |= {"IDT": 3, "PKT": 5, "NPT": 5.75, "ICT": 7, "WIB": 7, "WITA": 8, "WIT": 9, "HKT": 8}
_HOURS |= {"SGT": 8, "MYT": 8, "PHT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5}
_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "BRST": -2, "ART": -3}
# These are also China's and Arabia's, so they count only beside a North American zone.
_IF_AMERICAN = {"CST": -6, "AST": -4}
_REGIONS = {"ET": "AMERICA/NEW_YORK", "CT": "AMERICA/CHICAGO", "PT": "AMERICA/LOS_ANGELES"}

_OFFSET = re.compile(r"([A-Z]*) ?([-+])(\d\d??)(?::?(\d\d)(?::?(\d\d))?)?(?![\d:])")
_PLACE = re.compile(r"\[!?([^]=]+)\]|([A-Z]+/\S+)")
_MOST_OFFSET = 24 * 3600


def read_zones(written: Iterable[str]) -> dict[str, float | ZoneInfo | None]:
    """For each of a column's zones, in capitals: seconds ahead of UTC, a place, or None if unclear.

    No zone at all is UTC.
    """
    zones = list(written)
    is_american = any(zone.strip(" ()") in _NORTH_AMERICAN for zone in zones)
    hours = _HOURS | _IF_AMERICAN if is_american else _HOURS
    return {zone: _read(zone.strip(" ()"), hours) for zone in zones}


def _read(zone: str, hours: dict[str, float]) -> float | ZoneInfo | None:
    if offset := _OFFSET.match(zone):  # it settles the matter, whatever name comes with it
        name, sign, hour, minute, second = offset.groups()
        if hours.get(name) != 0 and minute is None:  # POSIX's CET-1 is ahead, and others' is behind
            return None
        seconds = 3600 * int(hour) + 60 * int(minute or 0) + int(second or 0)
        is_valid = seconds < _MOST_OFFSET and int(minute or 0) < 60
        return (-seconds if sign == "-" else seconds) if is_valid else None
    place = _PLACE.search(zone)
    name = (zone[: place.start()] if place else zone).strip().partition(" (")[0]
    if name in hours and (name or not place):
        return 3600 * hours[name]
    found = _places().get(place[1] or place[2] if place else _REGIONS.get(name, ""))
    return ZoneInfo(found) if found else None


@cache
def _places() -> dict[str, str]:
    return {name.upper(): name for name in available_timezones()}
