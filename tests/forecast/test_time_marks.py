import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.time_marks import check_freq, freq_of, season_length, time_marks
from informer_fast.model.embedding import TIME_FEATURE_COUNTS

# A Thursday in ISO week 11, and day 74 of its year.
STAMP = pd.DatetimeIndex(["2024-03-14 17:46:09"])
SIX = [9 / 59, 46 / 59, 17 / 23, 3 / 6, 13 / 30, 73 / 365]
FEATURES = {"s": SIX, "t": SIX[1:], "h": SIX[2:], "d": SIX[3:], "b": SIX[3:]}
FEATURES |= {"w": [13 / 30, 10 / 52], "m": [2 / 11]}


def grid(step):
    return pd.date_range("2024-01-05", periods=200, freq=step), step


@pytest.mark.parametrize("freq", FEATURES)
def test_time_features_are_the_published_ones(freq):
    marks = time_marks(STAMP, "timeF", freq)
    assert marks.shape == (1, TIME_FEATURE_COUNTS[freq])
    np.testing.assert_allclose(marks[0] + 0.5, FEATURES[freq], atol=1e-7)


def test_calendar_marks():
    assert time_marks(STAMP, "fixed", "t").tolist() == [[3, 14, 3, 17, 3]]
    assert time_marks(STAMP, "learned", "d").tolist() == [[3, 14, 3, 17]]


@pytest.mark.parametrize(
    ("step", "freq", "season"),
    [
        ("10s", "s", 1),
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
    assert (freq_of(*grid(step)), season_length(*grid(step))) == (freq, season)


@pytest.mark.parametrize(
    ("step", "right", "wrong"),
    [("15min", "t", "h"), ("15min", "15min", "5min"), ("h", "60t", "3h"), ("MS", "1m", "2m")],
)
def test_freq_must_describe_the_file(step, right, wrong):
    check_freq(right, *grid(step))
    with pytest.raises(UserError, match=f"--freq {wrong} contradicts"):
        check_freq(wrong, *grid(step))
