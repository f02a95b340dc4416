"""Dates as people and programs write them give the true instant, and codes stay codes."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from allin_fast import Tables, Transfer
from allin_fast.data.tables import values
from allin_fast.data.tables.files import open_table
from allin_fast.data.tables.options import TableOptions
from allin_fast.errors import InputError


def instant(text):
    return datetime.fromisoformat(f"{text}+00:00" if " " in text else f"{text} 00:00Z").timestamp()


def read(cells, near=None, **options):
    table = open_table(pd.DataFrame({"when": cells}), "nodes", set(), [])
    return values.dates(table, "when", TableOptions(**options), near=near)[0].tolist()


def are_dates(cells):
    return values.looks_like_date(pd.Series(cells, dtype="str")).tolist()


MIDNIGHT = [  # each is 2024-03-30 00:00 in UTC
    "2024-03-30",
    "2024-03-30 09:00:00 GMT+0900",
    "2024-03-30 09:00 UTC+9",
    "2024-03-30 05:30 UTC +5:30",
    "2024-03-30 05:30 GMT+530",
    "2024-03-29 20:00:00 GMT-04:00",
    "2024-03-29 20:00:00 utc−4",
    "2024-03-30 09:00 (UTC+09:00)",
    "2024-03-30 09:00:00 +0900 JST",
    "2024-03-30 05:30:00 IST+0530",
    "2024-03-30 01:00:00+01",
    "Sat, 30 Mar 2024 01:00:00 +0100",
    "Fri, 29 Mar 2024 17:00:00 -0700 (PDT)",
    "Sat, 30 Mar 2024 00:00:00 GMT",
    "Saturday, 30-Mar-24 00:00:00 GMT",
    "Sat Mar 30 2024 09:00:00 GMT+0900 (Japan Standard Time)",
    "Sat Mar 30 2024 09:00:00 GMT+0900 (日本標準時)",
    "Sat Mar 30 2024",
    "3/29/2024, 5:00:00\u202fPM PDT",
    "March 29th, 2024 at 8 p.m. ET",
    "Sat Mar 30 01:00:00 CET 2024",
    "Sat Mar 30 00:00:00 +0000 2024",
    "Sat Mar 30 01:00:00 2024 +0100",
    "Sat Mar 30 00:00:00 2024",
    "30/Mar/2024:01:00:00 +0100",
    "30MAR2024:00:00:00",
    "30.03.2024 01:00 MEZ",
    "2024-03-30T01:00:00+01:00[Europe/Paris]",
    "2024-03-30T00:00Z[Europe/Paris]",
    "2024-03-30T01:00[Europe/Paris]",
    "2024-03-30 09:00:00 Asia/Tokyo",
    "2024-03-29 15:00:00 Etc/GMT+9",
    "2024-03-30 00:00:00,000",
    "2024-03-30 12:00 AM",
    "20240330T000000Z",
    "20240330T0100+0100",
    "2024-03-30T00Z",
    "2024-W13-6",
]


@pytest.mark.parametrize("cell", MIDNIGHT)
def test_each_spelling_gives_the_instant(cell):
    assert are_dates([cell]) == [True] and read([cell]) == [instant("2024-03-30")]


def test_one_column_may_mix_them_and_have_gaps():
    cells = ["2024-03-30T09:00+09:00", "", *MIDNIGHT]
    found = read([cell for cell in cells if not cell.startswith("30.")])
    assert np.isnan(found.pop(1)) and set(found) == {instant("2024-03-30")}


@pytest.mark.parametrize(
    ("cell", "start"),
    [
        *((cell, "2021-07-01") for cell in ("2021-07", "07/2021", "Jul 2021", "July, 2021")),
        *((cell, "2021-07-01") for cell in ("2021M07", "2021Q3", "2021-Q3", "Q3 2021")),
        ("2021-07-05/2021-07-11", "2021-07-05"),
        ("2021-W01", "2021-01-04"),
    ],
)
def test_a_period_is_its_start(cell, start):
    assert are_dates([cell]) == [True] and read([cell]) == [instant(start)]


@pytest.mark.parametrize("unit", ["Q", "M", "W", "D", "h"])
def test_periods_of_pandas(unit):
    periods = pd.period_range("2009-11-30", periods=30, freq=unit)
    assert all(are_dates(periods.astype(str)))
    assert read(periods) == [each.timestamp() for each in periods.start_time]


@pytest.mark.parametrize(
    "cells",
    [
        ["20240330", "2021", "2021.07", "1711756800", "12-34", "1/2", "10:30"],
        ["2021-07", "2021-48"],
        ["2021-07", "4410-03"],
        ["2021Q3", "2021X3"],
        ["2009-10", "2010-11", "2011-12"],
        ["May", "March 5", "Marketing 2020", "12 Marines 2020", "10.0.0.1"],
        ["Mon, 4 Mar 2024 10:00 meeting with the board"],
    ],
)
def test_codes_and_numbers_are_no_dates(cells):
    assert not any(are_dates(cells))


def test_a_shared_abbreviation_is_settled_by_the_others():
    found = read(["2024-01-01 00:00 CST", "2024-07-01 00:00 CDT"])
    assert found == [instant("2024-01-01 06:00"), instant("2024-07-01 05:00")]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *((f"2024-03-30 09:00 {zone}", "Write its offset") for zone in ("IST", "CST", "CET-1")),
        ("2024-03-30 09:00[Europe/Atlantis]", "unknown"),
        ("2024-10-27 02:30[Europe/Paris]", "clocks change"),
        ("2024-03-31 02:30[Europe/Paris]", "clocks change"),
        *((cell, "not a date") for cell in ("2024-13-01", "2024/13/01", "31 Feb 2024", "soon")),
        *((cell, "not a date") for cell in ("30 Mar 2024 25:00", "2021-W53", "30 Mar 202")),
    ],
)
def test_doubtful_times_are_refused(cell, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        read(["2024-01-01", cell])


def short(years):
    return [f"01/15/{year % 100:02}" for year in years]


@pytest.mark.parametrize(
    ("years", "near"),
    [
        (range(1945, 2000), None),
        (range(2019, 2032), None),
        (range(1928, 2011), None),
        (range(2024, 2045), None),
        ([1945, 1999], None),
        ([1970, 2024], None),
        ([1950], 1972),
        ([2050], 2040),
        ([1935, 1980], 1965),
        (range(1905, 1921), 1900),
    ],
)
def test_years_of_two_digits(years, near):
    expected = [instant(f"{year}-01-15") for year in years]
    assert read(short(years), near and instant(f"{near}-01-01")) == expected


@pytest.mark.slow
def test_a_model_reads_the_years_that_it_was_fitted_on_as_it_did_then():
    rng, count = np.random.default_rng(0), 0
    for _ in range(40):
        cells = short(rng.integers(100) + rng.integers(80, size=rng.integers(1, 8)))
        try:
            fitted = read(cells)
        except InputError:
            continue
        assert read(cells, float(np.median(fitted))) == fitted
        count += 1
    assert count > 25


@pytest.mark.parametrize(("years", "near"), [(range(100), None), ([40], None), ([22], 1972)])
def test_an_unclear_century_is_refused(years, near):
    with pytest.raises(InputError, match="four digits"):
        read(short(years), near and instant(f"{near}-01-01"))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M GMT%z", "%a, %d %b %Y %H:%M:%S %z", "%Y-%m"])
def test_the_split_follows_the_true_time(tmp_path, form):
    step, rng = "MS" if form == "%Y-%m" else "10min", np.random.default_rng(0)
    times = pd.date_range("2001-03-01", periods=200, freq=step, tz="UTC") + pd.Timedelta(hours=12)
    zones = ["Asia/Tokyo", "America/New_York"] * 100
    edges = pd.DataFrame(rng.integers(20, size=(200, 2)), columns=["source", "target"])
    edges["when"] = [t.tz_convert(z).strftime(form) for t, z in zip(times, zones, strict=True)]
    edges["kind"] = rng.choice(["a", "b"], 200)
    Transfer().run(Tables(edges=edges, edge_label="kind", time="when"), out=tmp_path)
    split = pd.read_csv(tmp_path / "predictions.csv").split
    assert split[split != split.shift()].tolist() == ["train", "valid", "test"]


def test_numbers_are_told_from_dates_at_any_width():
    cells = ["１２３４．５", "－２", "2024.03", "30.03.2024"]
    assert values.looks_like_number(pd.Series(cells)).tolist() == [True, True, True, False]
    table = open_table(pd.DataFrame({"n": cells[:3]}), "nodes", set(), [])
    assert values.numbers(table, "n", TableOptions())[0].tolist() == [1234.5, -2, 2024.03]
