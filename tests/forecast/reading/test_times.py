"""Spellings of dates, and the columns that hold them."""

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from tests.forecast.reading.samples import CLEAN, assert_clean, assert_holds, noted, stamped

HOURS = pd.date_range("2023-12-30", periods=96, freq="h")
DAYS = pd.date_range("2024-02-25", periods=40)
MONTHS = pd.date_range("1961-03-01", periods=130, freq="MS")
DOUBTFUL = pd.date_range("2024-02-01", periods=5)


def spelled(times, pattern, header="date"):
    return stamped(times.strftime(pattern), header)


@pytest.mark.parametrize(
    ("times", "pattern"),
    [
        *((HOURS, f"%Y-%m-%d{clock}") for clock in (" %H:%M", "T%H:%M:%S.000", "T%H", " %I:%M %p")),
        *((HOURS, f"%d{m}%m{m}%Y %H:%M") for m in "/.-"),
        (HOURS, "%Y%m%dT%H%M%S"),
        (HOURS, "%Y%m%d%H"),
        (HOURS, "%Y%m%d%H%M"),
        (HOURS, "%Y%m%d %H:%M"),
        (HOURS, "%Y%m%d:%H%M"),
        (HOURS, "%Y.%m.%d %H:%M"),
        (HOURS, "%m/%d/%y %I:%M:%S %p"),
        (HOURS, "%m/%d/%Y %I %p"),
        (HOURS, '"%d.%m.%Y, %H:%M Uhr"'),
        (HOURS, "%d/%m/%Y %Hh%M"),
        (HOURS, "%d/%b/%Y:%H:%M:%S"),
        (HOURS, "%a %b %d %H:%M:%S %Y"),
        (HOURS, "%H:%M %d/%m/%Y"),
        (HOURS, "%d.%m.%Y %H:%M - %d.%m.%Y %H:59"),
        (HOURS, "%Y-%m-%d %H:00-%H:59"),
        (HOURS[::6], "%Y-%m-%d %H:00-%H:30"),
        (HOURS, "%d.%m.%Y %H.%M"),
        (HOURS[13:24], "%Y-%m-%d 오후 %I:%M:%S"),
        (HOURS, "%Y-%m-%d %H:%M CET"),
        (DAYS, "%Y%m%d"),
        (pd.bdate_range("2024-01-26", periods=7), "%Y%m%d"),
        (DAYS, "%Y/%m/%d"),
        (DAYS, "%d/%m/%y"),
        (DAYS, "%y-%m-%d"),
        (DAYS, "%d-%b-%y"),
        (DAYS, "%d%b%Y"),
        (DAYS, '"%A, %B %d, %Y"'),
        (DAYS, "%Y年%m月%d日"),
        (DAYS, "%Y. %m. %d."),
        (DOUBTFUL, "%d.%m.%Y"),
        *((MONTHS, p) for p in ("%Y-%m", "%Y%m", "%YM%m", "%m/%Y", "%b %Y", "%b-%y", "%Y %B")),
        *((MONTHS, p) for p in ("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y")),
        (pd.date_range("2020-11-30", periods=9, freq="W-MON"), "%G-W%V"),
        (pd.date_range("1949", periods=144, freq="MS"), "%b-%y"),
        (pd.date_range("1995", periods=540, freq="MS"), "%b-%y"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("header", ["date", "x0"])
def test_spellings_of_times(read, times, pattern, header):
    assert_holds(read(spelled(times, pattern, header)), times)


@pytest.mark.parametrize(
    ("cells", "start", "step"),
    [
        (["2023-Q4", "2024-Q1", "2024-Q2"], "2023-10-01", "QS"),
        (["Q4 2023", "Q1 2024", "Q2 2024"], "2023-10-01", "QS"),
        (["Mär 2024", "Apr 2024", "Mai 2024"], "2024-03-01", "MS"),
        (["31 janv. 2024", "1 févr. 2024", "2 févr. 2024"], "2024-01-31", "D"),
        (["March 1st 2024", "March 2nd 2024", "March 3rd 2024"], "2024-03-01", "D"),
        (["2024-01-01 23:00", "2024-01-01 24:00", "2024-01-02 01:00"], "2024-01-01 23:00", "h"),
        (["1704067200", "1704070800", "1704074400"], "2024-01-01", "h"),
        (["1704067200000", "1704067200100", "1704067200200"], "2024-01-01", "100ms"),
        (["1704067200000000000", "1704067260000000000", "1704067320000000000"], "2024", "min"),
        (["45292", "45292.0416667", "45292.0833333"], "2024-01-01", "h"),
    ],
)
def test_more_spellings(read, cells, start, step):
    assert_holds(read(stamped(cells)), pd.date_range(start, periods=3, freq=step))


@pytest.mark.parametrize(
    ("times", "header", "pattern"),
    [
        (HOURS, "Date,Time", "%d/%m/%Y,%H:%M:%S"),
        (HOURS, "Date,Time", "%d/%m/%Y,%H.%M.%S"),
        (HOURS, "Time,Date", "%I:%M %p,%Y-%m-%d"),
        (HOURS, "Datum,von", "%d.%m.%Y,%H:%M"),
        (HOURS, "date,hour", "%Y-%m-%d,%H"),
        (HOURS, "DATE,TIME", "%Y%m%d,%H%M"),
        (HOURS, "Year,Month,Day,Hour,Minute", "%Y,%m,%d,%H,%M"),
        (HOURS, "#YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M"),
        (HOURS, "YEAR,DOY,HR", "%Y,%j,%H"),
        (HOURS, "day,month,year,time", "%d,%m,%Y,%H:%M"),
        (MONTHS, "Jahr,Monat", "%Y,%B"),
        (pd.date_range("2020-11-30", periods=9, freq="W-MON"), "year,week", "%G,%V"),
        (pd.date_range("2020-11-30", periods=9, freq="W-MON"), "week", "%G%V"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_in_several_columns(read, times, header, pattern):
    table = read(spelled(times, pattern, header))
    assert_holds(table, times)
    assert sorted(table.time_columns) == sorted(header.split(","))
    last = read(spelled(times[-1:], pattern, header), table.conventions)
    assert_holds(last, times[-1:])


def test_calendar_columns_beside_full_times_are_data(read):
    table = read(spelled(HOURS, "%Y,%m,%H,%Y-%m-%d %H:%M", "year,month,hour,date"))
    assert (table.time_columns, table.columns) == (["date"], ["year", "month", "hour", "x"])


@pytest.mark.parametrize(
    ("header", "pattern"),
    [("date,datetime", "%Y-%m-%d,%Y-%m-%d %H:%M"), ("exported,valid", "2024-05-01,%Y-%m-%d %H:%M")],
)
def test_the_column_that_tells_rows_apart_is_the_time(read, header, pattern):
    assert_holds(read(spelled(HOURS, pattern, header)), HOURS)


@pytest.mark.parametrize(
    ("header", "pattern", "options"),
    [
        ("a,b,c,d", "%Y,%m,%d,%H", {"time_col": ("A", "b", "c", "d")}),
        ("a,b", "%Y-%m-%d,%H", {"time_col": ("a", "b")}),
        ("a,b", "%j/%Y,%Hx", {"time_col": ("a", "b"), "date_format": "%j/%Y %Hx"}),
        ("date,time", "%m/%d/%Y,%H:%M", {"date_format": "%m/%d/%Y"}),
        ("date,time", "%m/%d/%Y,%H:%M", {"date_format": "%m/%d/%Y %H:%M"}),
        ("when", "day %j of %Y at %H", {"date_format": "day %j of %Y at %H"}),
        ("date", "%d%m%Y%H", {"date_format": "%d%m%Y%H"}),
    ],
)
def test_flags_say_how_to_read_the_times(read, header, pattern, options):
    content = spelled(HOURS, pattern, header)
    table = read(content, **options)
    assert_holds(table, HOURS)
    assert_holds(read(content, table.conventions), HOURS)


def test_a_spelling_of_its_own_beside_a_numbered_column(read):
    content = spelled(HOURS, "%j %y %H%M", "when").replace(",x", ",0")
    assert_holds(read(content, date_format="%j %y %H%M"), HOURS)


def test_dates_in_the_first_column_outrank_years_in_another(read):
    days = pd.date_range("2024-01-01", periods=5)
    table = read(stamped([f"{day:%Y%m%d},{2000 + day.day}" for day in days], "when,year"))
    assert (table.step, table.columns) == ("D", ["year", "x"])


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y"])
def test_an_order_that_nothing_shows_is_asked_for_or_remembered(read, pattern):
    content = spelled(DOUBTFUL, pattern)
    with pytest.raises(UserError, match=r"line 2: .*day first or month first.*--date_format"):
        read(content)
    assert_holds(read(content, date_format=pattern), DOUBTFUL)
    earlier = read(spelled(DAYS, pattern))
    assert noted(earlier, "first")
    assert_holds(read(content, earlier.conventions), DOUBTFUL)


def test_hours_show_that_days_follow_each_other(read):
    times = pd.date_range("2024-02-01", periods=72, freq="h")
    assert_holds(read(spelled(times, "%d/%m/%Y %H:%M")), times)


def test_the_file_outranks_a_hint(read):
    earlier = read(spelled(DAYS, "%d/%m/%Y"), date_format="%d/%m/%Y")
    assert_holds(read(spelled(DAYS, "%m/%d/%Y"), earlier.conventions), DAYS)
    assert_clean(read(CLEAN.replace("date", "day"), earlier.conventions))


def test_dates_that_a_spreadsheet_half_converted_are_refused(read):
    cells = [day.strftime("%Y-%d-%m" if day.day <= 12 else "%d/%m/%Y") for day in DAYS]
    with pytest.raises(UserError, match="line 2: '25/02/2024'"):
        read(stamped(cells))


@pytest.mark.parametrize(
    ("header", "cells", "times"),
    [
        ("t", [0, 0.5, 1], [0, 0.5, 1]),
        ("time_idx", [7, 8, 9], [7, 8, 9]),
        ("Time (s)", [0.33, 0.67, 1], [0.33, 0.665, 1]),
    ],
)
def test_a_counter_orders_rows_without_dates(read, header, cells, times):
    table = read(stamped(cells, header))
    assert (table.step, table.columns) == (None, ["x"])
    np.testing.assert_allclose(table.series[0].times, times)


@pytest.mark.parametrize("header", ["x0", "time"])
def test_a_counter_that_may_be_years_needs_a_flag(read, header):
    years = pd.date_range("1950", "1999", freq="YS")
    with pytest.raises(UserError, match=r"1000 to 1999.*--date_format %Y.*--time_col none"):
        read(stamped(range(1000, 2000), header))
    assert_holds(read(stamped(years.year, header), time_col=("none",)), range(50))
    assert_holds(read(stamped(years.year, header), date_format="%Y"), years)
    assert_holds(read(stamped(years.year, "Fiscal year")), years)
    assert_holds(read(stamped(years.year, "step")), years.year)


def test_a_later_part_of_a_counter_is_not_taken_for_years(read):
    earlier = read(stamped(range(5), "step"))
    assert_holds(read(stamped(range(2000, 2005), "step"), earlier.conventions), range(2000, 2005))


@pytest.mark.parametrize("header", ["count", "time"])
def test_measurements_are_not_taken_for_times(read, header):
    table = read(stamped([4932, 8100, 1207, 2011], header))
    assert (table.step, table.columns) == (None, [header, "x"])
    assert list(table.future_times(table.series[0], 2)) == [4, 5]


def test_dates_can_be_ignored(read):
    table = read(CLEAN, time_col=("none",))
    assert (table.step, table.columns) == (None, ["OT", "load"])
    assert read(CLEAN, table.conventions).step is None


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.replace("02-03", "02-30"), {}, "line 4: '2024-02-30'.*--date_format"),
        (CLEAN.replace("02-05", "02-0x"), {}, "line 6: '2024-02-0x'"),
        (CLEAN.replace("02-01", "02-0x"), {}, "line 2: '2024-02-0x'"),
        (CLEAN.replace("2024-02-02", "").replace("2024-02-04", ""), {}, "line 3 has no time"),
        (stamped(["13/01/2024", "14/01/2024", "01/15/2024"]), {}, "line 4: '01/15/2024'"),
        (stamped(["10:00", "11:00", "12:00"], "clock"), {}, "'10:00'.*--time_col none"),
        (stamped(["Jan 05", "Jan 06", "Jan 07"]), {}, "'Jan 05'.*--date_format"),
        (stamped(["1_17", "2_17", "3_17"], "a"), {}, "--date_format"),
        (stamped(["2023,2,28", "2023,2,29", "2023,3,1"], "year,month,day"), {}, "line 3: .*'29'"),
        (stamped(["2024-01-01,2023-01-01", "2024-01-02,2023-01-02"], "date,date"), {}, "differ"),
        (stamped([f"2020-01-0{d // 3},2024-01-0{d}" for d in range(3, 9)], "a,b"), {}, "differ"),
        (
            stamped([f"2024-01-01,{n}" for n in range(1, 49)], "a,b"),
            {"time_col": ("a", "b")},
            "'26'",
        ),
        (stamped(["2024-01-01T00:00+99:00", "2024-01-01T01:00+01:00"]), {}, "line 2: .*offset"),
        (CLEAN, {"date_format": "mixed"}, "--date_format must look like"),
        (CLEAN, {"date_format": "%Q"}, "--date_format '%Q' is not valid"),
        (CLEAN, {"date_format": "%d%d"}, "--date_format '%d%d' is not valid"),
        (CLEAN, {"date_format": "%d/%m/%Y"}, "line 2: .* does not match"),
        (CLEAN, {"time_col": ("day",)}, "no column 'day'"),
    ],
)
def test_times_that_cannot_be_read_are_refused(read, content, options, cause):
    with pytest.raises(UserError, match=cause):
        read(content, **options)
