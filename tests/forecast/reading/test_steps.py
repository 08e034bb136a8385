"""Steps, gaps, drifting clocks, strays and repeats."""

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions, read_table
from tests.forecast.reading.samples import assert_holds, frame_of, noted, stamped

# Its name depends on the version of pandas.
QUARTERS = pd.DatetimeIndex(["2021-04", "2021-07", "2021-10"], freq="infer").freqstr
STEPS = ["250ms", "10s", "7min", "15min", "h", "6h", "D", "2D", "B", "W-SUN", "2W-WED", "4W-MON"]
STEPS += ["MS", "ME", "BMS", "BME", "2MS", QUARTERS, "QE-DEC", "YS-JAN", "YE-JUN"]


def grid(step, count=40, start="2021-01-04"):
    return pd.date_range(start, periods=count, freq=step)


def with_gaps(times, rows):
    values = np.arange(len(times)) / 2
    values[rows] = np.nan
    return values


@pytest.mark.parametrize("step", [*STEPS, "SMS-15"])
def test_the_step_is_found(step):
    table = read_table(frame_of(grid(step)))
    assert (table.step, table.notes) == (step, [])
    assert_holds(table, grid(step))
    assert list(table.future_times(table.series[0], 2)) == list(grid(step, 42)[40:])


@pytest.mark.parametrize("step", STEPS)
def test_gaps_and_order_change_nothing_else(step):
    missing = [1, 17, 18, 19, 30]
    table = read_table(frame_of(grid(step)).drop(missing).sample(frac=1, random_state=0))
    assert table.step == step
    assert_holds(table, grid(step), with_gaps(grid(step), missing))
    assert noted(table, "5 of the 40 steps")


@pytest.mark.parametrize("step", ["10s", "5min", "h", "D", "W-MON"])
@pytest.mark.parametrize("seed", range(3))
def test_jitter_is_taken_out(step, seed):
    times = grid(step, 200)
    most = min((times[1] - times[0]) / 6, pd.Timedelta("20min"))
    shaken = times + np.random.default_rng(seed).uniform(-1, 1, 200) * most
    table = read_table(frame_of(shaken.round("s")).drop([7, 8]))
    assert table.step == step
    assert_holds(table, times, with_gaps(times, [7, 8]))


def test_a_drifting_clock_loses_no_value():
    times = pd.date_range("2024-01-01", periods=500, freq="303s")
    table = read_table(frame_of(times.floor("min")))
    (values,) = table.series[0].values.T
    assert table.step == "5min"
    assert values[~np.isnan(values)].tolist() == (np.arange(500) / 2).tolist()


def test_readings_at_any_hour_keep_their_day():
    days = grid("D", 60)
    hours = pd.to_timedelta(np.random.default_rng(0).integers(10 * 60, 16 * 60, 60), "min")
    assert_holds(read_table(frame_of(days + hours)), days)


@pytest.mark.parametrize("day", [15, 20, 28])
def test_a_day_within_the_month_stands_for_its_month(day):
    months = grid("MS")
    table = read_table(frame_of(months + pd.Timedelta(days=day - 1)))
    assert list(table.series[0].times.to_period("M")) == list(months.to_period("M"))
    assert table.describe()["missing"] == {"x": 0}


def test_a_holiday_moves_a_row_within_its_week():
    fridays = grid("W-FRI")
    assert_holds(
        read_table(frame_of(fridays.where(fridays.day != 2, fridays.shift(-1, "D")))), fridays
    )


def test_days_of_the_week_that_are_kept_stay_where_they_are():
    days = grid("D", 61)
    kept = days.day_of_week.isin([0, 2, 4])
    assert_holds(read_table(frame_of(days)[kept]), days[kept], np.flatnonzero(kept) / 2)


def test_a_rate_that_changes_keeps_the_finer_step():
    times = grid("15min", 401)
    kept = (times.minute == 0) | (times > times[360])
    assert_holds(read_table(frame_of(times)[kept]), times, with_gaps(times, ~kept))


@pytest.mark.parametrize("stray", ["1970-01-01", "2020-01-04 05:00", "2099-12-31"])
def test_a_stray_time_is_left_out_and_named(read, stray):
    times = grid("min", 50)
    table = read(stamped([*times[:20], stray, *times[21:]]))
    assert_holds(table, times, with_gaps(times, [20]))
    assert noted(table, f"line 22: '{stray}'")


def test_a_stray_last_row_needs_a_decision(read):
    times = grid("min", 50)
    content = stamped([*times, "2099-12-31"])
    with pytest.raises(UserError, match=r"line 52: '2099-12-31'.*--na_values"):
        read(content)
    assert_holds(read(content, na_values=("2099-12-31",)), times)


def test_a_grid_out_of_all_proportion_is_refused():
    times = grid("s", 50, "2000-01-01").append(grid("s", 50))
    with pytest.raises(UserError, match="nearly empty"):
        read_table(frame_of(times))


def test_a_single_disagreement_is_averaged():
    times = grid("h")
    table = read_table(frame_of(times.insert(40, times[3])))
    assert table.series[0].values[3, 0] == (1.5 + 20) / 2
    assert noted(table, "mean")


def test_copies_of_rows_are_dropped():
    frame = frame_of(grid("h")).assign(x=0.1)
    assert_holds(read_table(pd.concat([frame] * 3)), grid("h"), [0.1] * 40)


@pytest.mark.parametrize(("rule", "first"), [("mean", 10), ("sum", 20), ("first", 0), ("last", 20)])
def test_many_disagreements_need_a_rule(rule, first):
    frame = frame_of(grid("D").append(grid("D")))
    with pytest.raises(UserError, match=r"row 0 and row 40.*--id_col.*--repeats"):
        read_table(frame)
    table = read_table(frame, ReadOptions(repeats=rule))
    assert read_table(frame, hints=table.conventions).series[0].values[0, 0] == first


def test_events_need_a_step():
    seconds = np.cumsum(np.random.default_rng(0).exponential(600, 500)).round()
    frame = frame_of(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))
    with pytest.raises(UserError, match=r"no step.*--freq"):
        read_table(frame)
    table = read_table(frame, ReadOptions(freq="6h", repeats="sum"))
    expected = frame.resample("6h", on="date")["x"].sum()
    assert_holds(table, expected.index, expected)


@pytest.mark.parametrize(
    ("step", "agree", "contradict"),
    [
        ("15min", ["t", "15min", "15T", "min", "900s"], ["h", "5min", "s"]),
        ("h", ["h", "1H", "60min"], ["t", "2h", "d"]),
        ("3h", ["h", "3h"], ["1h"]),
        ("D", ["d", "24h"], ["b", "w"]),
        ("B", ["b"], ["d", "1d"]),
        ("W-MON", ["w", "7d", "W-MON"], ["m"]),
        ("MS", ["m", "1m", "MS"], ["3m", "d", "ME"]),
        (QUARTERS, ["m", "3m", "QS"], ["2m"]),
    ],
)
def test_freq_is_checked(step, agree, contradict):
    frame = frame_of(grid(step))
    for claim in agree:
        assert read_table(frame, ReadOptions(freq=claim)).step == step
    for claim in contradict:
        with pytest.raises(UserError, match=f"--freq {claim} contradicts .* step is {step}"):
            read_table(frame, ReadOptions(freq=claim))
    with pytest.raises(UserError, match="--freq must be"):
        read_table(frame, ReadOptions(freq="often"))


def test_an_earlier_step_settles_a_short_file_but_hides_no_other_step():
    hints = read_table(frame_of(grid("B"))).conventions
    assert read_table(frame_of(grid("B", 5))).step == "D"
    assert read_table(frame_of(grid("B", 5)), hints=hints).step == "B"
    assert read_table(frame_of(grid("D")), hints=hints).step == "D"
    assert read_table(frame_of(grid("W-MON")), hints=hints).step == "W-MON"
    assert read_table(frame_of(grid("MS")), hints={"step": "D"}).step == "MS"
    assert read_table(frame_of(grid("W-TUE")), hints={"step": "W-MON"}).step == "W-TUE"


@pytest.mark.parametrize("step", ["bh", "WOM-3FRI"])
def test_a_stored_step_holds_though_it_is_never_chosen(step):
    table = read_table(frame_of(grid(step)), hints={"step": step})
    assert table.step == step
    assert_holds(table, grid(step))


@pytest.mark.parametrize("step", STEPS)
def test_a_few_rows_show_their_step(step):
    times = grid(step, 8 if step == "B" else 4, "2024-04-01")
    assert read_table(frame_of(times)).step == step


def test_an_earlier_step_settles_a_few_jittered_rows():
    hints = read_table(frame_of(grid("5min"))).conventions
    times = grid("5min", 4)
    shaken = times + pd.to_timedelta([-30, -5, 12, 40], "s")
    assert_holds(read_table(frame_of(shaken), hints=hints), times)
