"""Closed hours and days, days without a sale, and rows of the future."""

import json

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.reading import ReadOptions, read_table
from tests.forecast.reading.samples import assert_holds, frame_of, noted

DAYS = pd.date_range("2023-01-02", periods=420)  # from a Monday
HOURS = pd.date_range("2023-01-02", periods=168 * 20, freq="h")
OPEN_HOURS = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour <= 17)]


def future(table, count):
    return table.as_written(table.future_times(table.series[0], count))


@pytest.mark.parametrize(
    ("times", "rows"),
    [
        (OPEN_HOURS, [9, 9, 9, 9, 9, 0, 0]),
        (OPEN_HOURS[OPEN_HOURS.hour != 13], [8, 8, 8, 8, 8, 0, 0]),
        (HOURS[(HOURS.hour < 3) | (HOURS.hour > 19)], [7] * 7),
        (HOURS[6:240][HOURS[6:240].hour >= 6], [18] * 7),
        (DAYS[DAYS.day_of_week != 6], [1, 1, 1, 1, 1, 1, 0]),
        (DAYS[~DAYS.day_of_week.isin([4, 5])], [1, 1, 1, 1, 0, 0, 1]),
        (DAYS[DAYS.day_of_week < 4], [1, 1, 1, 1, 0, 0, 0]),
    ],
)
def test_forecasts_go_on_at_the_next_open_time(times, rows):
    table = read_table(frame_of(times[:-20]))
    assert_holds(table, times[:-20])
    assert list(future(table, 20)) == list(times[-20:])
    assert table.rows_by_weekday() == rows
    assert noted(table, "closed")


def test_a_closure_may_be_recent():
    table = read_table(frame_of(DAYS[(DAYS.day_of_week < 5) | (DAYS[300] > DAYS)]))
    assert list(future(table, 6).day_of_week) == [0, 1, 2, 3, 4, 0]
    assert noted(table, "85 rows had values")


def test_a_closure_may_have_ended():
    assert read_table(frame_of(DAYS[(DAYS.day_of_week < 6) | (DAYS[-9] < DAYS)])).closure is None


def test_holidays_and_a_special_opening_hide_no_closure():
    is_open = (DAYS.day_of_week < 6) & (np.random.default_rng(0).random(420) > 0.15)
    is_open[-22] = True
    assert read_table(frame_of(DAYS[is_open])).rows_by_weekday() == [1, 1, 1, 1, 1, 1, 0]


def test_closed_days_may_have_rows_without_a_target():
    frame = frame_of(DAYS).assign(y=np.where(DAYS.day_of_week == 6, np.nan, 5))
    assert read_table(frame, targets=["y"]).rows_by_weekday() == [1, 1, 1, 1, 1, 1, 0]


def test_opening_hours_follow_the_local_clock():
    times = OPEN_HOURS.tz_localize("Europe/Paris")
    table = read_table(frame_of(times[:540]))  # the clocks change on the weekend after
    assert list(future(table, 20)) == list(times[540:560])


@pytest.mark.parametrize("times", [DAYS, DAYS[:30], HOURS[:900]], ids=len)
@pytest.mark.parametrize("share", [0.1, 0.4, 0.7])
def test_holes_at_random_are_no_closure(times, share):
    for seed in range(4):
        kept = np.random.default_rng(seed).random(len(times)) > share
        assert read_table(frame_of(times[kept])).closure is None


def test_an_outage_is_no_closure():
    assert read_table(frame_of(DAYS[:300].append(DAYS[-3:]))).closure is None


def test_a_later_file_has_the_closure_of_the_first_or_none():
    closed = frame_of(DAYS[DAYS.day_of_week != 6])
    hints = json.loads(json.dumps(read_table(closed).conventions))
    assert list(future(read_table(closed[:6], hints=hints), 1)) == [DAYS[7]]
    assert read_table(closed, hints=read_table(frame_of(DAYS)).conventions).closure is None
    assert read_table(closed, ReadOptions(gaps="missing")).closure is None
    old = read_table(closed, hints={"step": "D"})
    assert (old.closure, old.series[0].closure) == (None, None)


def test_one_series_may_be_closed_while_another_is_open():
    shops = [frame_of(DAYS).assign(shop="a"), frame_of(DAYS[DAYS.day_of_week < 6]).assign(shop="b")]
    table = read_table(pd.concat(shops))
    assert table.closure is None
    assert [table.is_open(one, DAYS[:7]).sum() for one in table.series] == [7, 6]


def test_days_without_a_sale_can_count_as_zero():
    sales = np.random.default_rng(0).poisson(1, 420)
    sales[[0, -1]] = 1
    frame = pd.DataFrame({"date": DAYS, "price": 2.5, "y": sales})[sales > 0]
    assert noted(read_table(frame, targets=["y"]), "pass --gaps zero")
    assert not noted(read_table(frame.assign(y=frame["y"] + 100), targets=["y"]), "--gaps zero")
    table = read_table(frame, ReadOptions(gaps="zero"), targets=["y"])
    expected = np.column_stack([np.where(sales > 0, 2.5, np.nan), sales])
    assert_holds(table, DAYS, expected)
    assert_holds(read_table(frame, hints=table.conventions, targets=["y"]), DAYS, expected)


def test_zeros_run_to_the_end_of_the_past_and_leave_blanks_alone(read):
    rows = ["a,01,1", "a,02,", "a,03,2", "a,04,1", "a,06,", "b,01,4", "b,02,5"]
    content = "item,date,y\n" + "\n".join(row.replace(",", ",2024-01-", 1) for row in rows)
    first, second = (one.values[:, 0] for one in read(content, gaps="zero").series)
    np.testing.assert_array_equal(first, [1, np.nan, 2, 1, np.nan, np.nan])
    np.testing.assert_array_equal(second, [4, 5, 0, 0])


def test_last_rows_without_a_target_keep_their_other_columns():
    frame = frame_of(DAYS).assign(y=[1.0] * 350 + [np.nan] * 70)
    assert_holds(read_table(frame, targets=["y"]), DAYS, frame[["x", "y"]])
