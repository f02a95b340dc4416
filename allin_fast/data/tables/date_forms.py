"""The ways in which dates are written, and the parts of each.

No library serves here. dateutil, and pandas through it, takes codes and plain numbers for dates,
turns the sign of GMT+9 round, and picks a century by today's date. So these patterns find the
parts, and pandas reads the calendar and the clock. Arrow runs them, in linear time.
"""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MONTHS = "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"
_PARTS = "year", "month", "day", "first", "mark", "second", "quarter", "week", "clock", "zone"

_NAME = (
    "(?P<month>JAN(?:UARY)?|FEB(?:RUARY)?|MAR(?:CH)?|APR(?:IL)?|MAY|JUNE?|JULY?|AUG(?:UST)?"
    r"|SEP(?:T|TEMBER)?|OCT(?:OBER)?|NOV(?:EMBER)?|DEC(?:EMBER)?)\.?"
)
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]{0,6}\.?,? )?"
_YEAR, _ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{2,4})"
_NEAR_YEAR, _MONTH = r"(?P<year>(?:1[89]|2[01])\d\d)", "(?P<month>0[1-9]|1[0-2])"
_DAY = r"(?P<day>\d\d?)(?:ST|ND|RD|TH)?"
_HALF = r" ?[AP]\.?M\.?"
_CLOCK = rf"(?P<clock>\d\d?(?::\d\d?){{1,2}}(?:[.,]\d+)?(?:{_HALF})?|\d\d?{_HALF})"
_BARE_CLOCK = r"T(?P<clock>\d\d(?:\d\d(?:\d\d(?:[.,]\d+)?)?)?)"
_OFFSET, _PLACE = r"[-+]\d\d?(?::?\d\d){0,2}", r"[A-Z]+(?:/[-+\w]+)+"
_ZONE = (
    rf"(?P<zone>(?: ?[A-Z]{{1,5}})?(?: ?{_OFFSET}(?: [A-Z]{{1,5}}| {_OFFSET})?)?"
    rf"(?: {_PLACE}|(?: [A-Z]+){{1,3}} TIME| ?\(.*\)|(?: ?\[[^]]+\])+)?)"
)
_TIME = rf"(?:(?:T|:|,? |,? AT | - ){_CLOCK}{_ZONE})?"
_YEAR_FIRST = rf"{_YEAR}[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?)"

_DAYS = (
    rf"{_WEEKDAY}{_YEAR_FIRST}{_TIME}",
    rf"{_WEEKDAY}(?P<first>\d\d?)(?P<mark>[/.-])(?P<second>\d\d?)[/.-]{_ANY_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_DAY}(?:[ /-]|\. | OF ){_NAME}(?:[/-]|,? ){_ANY_YEAR}{_TIME}",  # as in e-mail
    rf"{_WEEKDAY}{_NAME}[ /-]{_DAY}(?:[/-]|,? ){_YEAR}{_TIME}",  # as in JavaScript
    rf"{_WEEKDAY}{_NAME} {_DAY} {_CLOCK}{_ZONE} {_YEAR}",  # as in Java and Unix
    rf"{_WEEKDAY}{_NAME} {_DAY} {_CLOCK} {_YEAR}{_ZONE}",  # as in git
    rf"{_YEAR}[ /-]{_NAME}[ /-]{_DAY}{_TIME}",
    rf"{_YEAR_FIRST}{_BARE_CLOCK}{_ZONE}",
    rf"{_YEAR_FIRST}(?P<zone>Z|[-+]\d\d:\d\d| UTC| GMT)",  # as in XML
    rf"{_YEAR_FIRST}/\d{{4}}-\d\d-\d\d",  # a week, as pandas writes it
)
# A code may have one of these forms by chance.
_TERSE = (
    rf"{_NEAR_YEAR}{_MONTH}(?P<day>[0-3]\d){_BARE_CLOCK}{_ZONE}",
    rf"{_NEAR_YEAR}{_MONTH}(?P<day>[0-3]\d)[T ]{_CLOCK}{_ZONE}",
    rf"(?P<day>\d\d){_NAME}{_NEAR_YEAR}{_TIME}",  # as in SAS
    rf"{_NEAR_YEAR}[-/M]{_MONTH}",
    rf"(?P<month>0?[1-9]|1[0-2])[-/]{_NEAR_YEAR}",
    rf"{_NAME}(?:[/-]|,? ){_NEAR_YEAR}",
    rf"{_NEAR_YEAR}[ /-]{_NAME}",
    rf"{_NEAR_YEAR}[ -]?Q(?P<quarter>[1-4])",
    rf"Q(?P<quarter>[1-4])[ /-]{_NEAR_YEAR}",
    rf"{_NEAR_YEAR}-?W(?P<week>[0-4]\d|5[0-3])(?:-?(?P<day>[1-7]))?",
)
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?)?"
_ANY_DATE = r"\d{4}|\d\D+\d\d"  # a quick test, which most columns of categories fail
_LONGEST = 200  # characters; JavaScript's dates have up to about 90


def is_iso(cells: pd.Series) -> pd.Series:
    """Whether each cell is written as programs write it, which pandas reads rightly by itself."""
    return cells.str.fullmatch(_ISO)


def looks_like_date(cells: pd.Series) -> pd.Series:
    """A terse form such as 2021-07 is no date in a column that also has 2021-48 or 2021-A7."""
    if (is_date := is_iso(cells)).all() or not cells.str.contains(_ANY_DATE).any():
        return is_date
    text = _plain(cells)
    is_date, is_terse = _has_form(text, _DAYS), _has_form(text, _TERSE)
    if not is_terse.any() or text[~(is_date | is_terse)].str.contains(r"\d").any():
        return is_date
    return is_date if _are_seasons(text[is_terse]) else is_date | is_terse


def parts_of(cells: pd.Series) -> pd.DataFrame:
    """In capitals, with "" for a part that a cell lacks. A cell that is no date has no year."""
    codes, distinct = pd.factorize(cells)
    rest, found = _plain(pd.Series(distinct)), []
    for form in *_DAYS, *_TERSE:
        if (fits := _has_form(rest, (form,))).any():
            parts = pc.extract_regex(pa.array(rest[fits]), f"^(?:{form})$")
            found.append(pa.table(parts).to_pandas().set_axis(rest.index[fits]))
            rest = rest[~fits]
    whole = pd.concat(found) if found else pd.DataFrame()
    return whole.reindex(index=codes, columns=_PARTS).astype("str").fillna("").set_axis(cells.index)


def _plain(cells: pd.Series) -> pd.Series:
    text = cells.where(cells.str.len() <= _LONGEST, "").str.upper()
    return text.str.replace("[ \u00a0\u202f]+", " ", regex=True).str.replace("−", "-")


def _has_form(text: pd.Series, forms: tuple[str, ...]) -> pd.Series:
    unnamed = re.sub(r"\?P<\w+>", "?:", "|".join(forms))
    fits = pc.match_substring_regex(pa.array(text, pa.large_string()), f"^(?:{unnamed})$")
    return pd.Series(fits.to_numpy(zero_copy_only=False), text.index, bool)


def _are_seasons(text: pd.Series) -> bool:
    """Such as 2009-10, 2010-11 and 2011-12."""
    distinct = text.unique()
    return len(distinct) > 1 and all(
        re.fullmatch(r"\d{4}[-/]\d\d", each) and int(each[5:]) == int(each[2:4]) + 1
        for each in distinct
    )
