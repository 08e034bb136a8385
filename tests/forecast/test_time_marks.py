import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.data.marks import (
    cycle_count,
    cycle_marks,
    epoch_seconds,
    learnable_cycles,
    time_marks,
)
from informer_fast.forecast.time_marks import freq_of, season_length
from informer_fast.model.embedding import TIME_FEATURE_COUNTS

# A Thursday in ISO week 11, and day 74 of its year.
STAMP = epoch_seconds(pd.DatetimeIndex(["2024-03-14 17:46:09"]))
SIX = [9 / 59, 46 / 59, 17 / 23, 3 / 6, 13 / 30, 73 / 365]
FEATURES = {"s": SIX, "t": SIX[1:], "h": SIX[2:], "d": SIX[3:], "b": SIX[3:]}
FEATURES |= {"w": [13 / 30, 10 / 52], "m": [2 / 11]}


@pytest.mark.parametrize("freq", FEATURES)
def test_time_features_are_the_published_ones(freq):
    marks = time_marks(STAMP, "timeF", freq)
    assert marks.shape == (1, TIME_FEATURE_COUNTS[freq])
    np.testing.assert_allclose(marks[0] + 0.5, FEATURES[freq], atol=1e-7)


def test_the_calendar_is_that_of_pandas_for_four_centuries():
    t = pd.date_range("1800-01-01", "2201-01-01", freq="86399s")
    seconds = epoch_seconds(t)
    whole = [t.month, t.day, t.day_of_week, t.hour, t.minute // 15]
    np.testing.assert_array_equal(time_marks(seconds, "fixed", "t").T, whole)
    found = [time_marks(seconds, "timeF", freq)[:, -1] + 0.5 for freq in "dw"]
    found.append(cycle_marks(seconds, ["month"])[:, 0])
    expected = [(t.day_of_year - 1) / 365, (t.isocalendar().week.to_numpy(int) - 1) / 52]
    expected.append(np.sin(2 * np.pi * (t.day - 1) / t.days_in_month))
    np.testing.assert_allclose(np.stack(found), expected, atol=1e-6)


def test_calendar_marks():
    assert time_marks(STAMP, "fixed", "t").tolist() == [[3, 14, 3, 17, 3]]
    assert time_marks(STAMP, "learned", "d").tolist() == [[3, 14, 3, 17]]


@pytest.mark.parametrize(
    ("step", "freq", "season"),
    [
        ("10s", "s", 8640),
        ("bh", "h", 8),
        ("YS", "m", 1),
        (None, "m", 1),
        ("15min", "t", 96),
        ("h", "h", 24),
        ("7h", "h", 1),
        ("D", "d", 7),
        ("B", "b", 5),
        ("W", "w", 52),
        ("MS", "m", 12),
        ("QE", "m", 4),
    ],
)
def test_what_a_step_implies(step, freq, season):
    assert (freq_of(step), season_length(step)) == (freq, season)


@pytest.mark.parametrize(
    ("step", "rows", "cycles"),
    [
        ("h", 100, ["day"]),
        ("h", 8640, ["day", "week"]),
        ("15min", 3000, ["hour", "day", "week"]),
        ("D", 1000, ["week", "month", "year"]),
        ("MS", 100, ["year"]),
        ("MS", 20, []),
        (None, 10**6, []),
    ],
)
def test_the_hybrid_gets_only_cycles_that_the_training_rows_repeat(step, rows, cycles):
    assert learnable_cycles(step, rows) == cycles
    assert cycle_marks(STAMP, cycles).shape == (1, cycle_count(cycles))


def test_cycle_marks_repeat_with_their_cycle_and_tell_its_steps_apart():
    seconds = epoch_seconds(pd.date_range("2024-01-05", periods=336, freq="h"))
    marks = cycle_marks(seconds, ["day", "week"]).numpy()
    np.testing.assert_array_equal(marks[:168], marks[168:])
    assert len(np.unique(marks.round(3), axis=0)) == 168
