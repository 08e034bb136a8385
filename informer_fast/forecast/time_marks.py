"""What a table's step implies: the published time features, and the length of a season."""

import re

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from informer_fast.forecast.errors import UserError

_FEATURES = {
    "second": lambda times: times.second / 59,
    "minute": lambda times: times.minute / 59,
    "hour": lambda times: times.hour / 23,
    "weekday": lambda times: times.day_of_week / 6,
    "day": lambda times: (times.day - 1) / 30,
    "day_of_year": lambda times: (times.day_of_year - 1) / 365,
    "week": lambda times: (times.isocalendar().week - 1) / 52,
    "month": lambda times: (times.month - 1) / 11,
}
_DAILY = ("weekday", "day", "day_of_year")
_FEATURES_BY_FREQ = {
    "s": ("second", "minute", "hour", *_DAILY),
    "t": ("minute", "hour", *_DAILY),
    "h": ("hour", *_DAILY),
    "d": _DAILY,
    "b": _DAILY,
    "w": ("day", "week"),
    "m": ("month",),
}
_DAY, _WEEK, _YEAR = (pd.Timedelta(days=days) for days in (1, 7, 365))
# The shortest step of each `freq`, which is also the step that the bare letter means.
_UNITS = {
    "m": 28 * _DAY,
    "w": _WEEK,
    "d": _DAY,
    "h": pd.Timedelta(hours=1),
    "t": pd.Timedelta(minutes=1),
    "s": pd.Timedelta(seconds=1),
}


def _shortest_gap(times: pd.DatetimeIndex) -> pd.Timedelta:
    return (times[1:] - times[:-1]).min()


def freq_of(times: pd.DatetimeIndex, step: str) -> str:
    """The published one-letter `freq` for evenly spaced times."""
    gap = _shortest_gap(times)
    return "b" if step == "B" else next((f for f, unit in _UNITS.items() if gap >= unit), "s")


def check_freq(claim: str, times: pd.DatetimeIndex, step: str) -> None:
    """`--freq` is a letter, or a count and a letter; either must describe the table."""
    match = re.fullmatch(r"(\d{0,6})(min|[sthdbwm])", claim.lower())
    if not match:
        raise UserError(f"--freq must be s, t, h, d, b, w, m or a step like 15min, not {claim!r}")
    count, letter = match[1], match[2].replace("min", "t")
    actual = freq_of(times, step)
    if count and letter in "sthdw":
        agrees = actual != "b" and _shortest_gap(times) / _UNITS[letter] == int(count)
    else:
        agrees = letter == actual and (not count or int(count) == to_offset(step).n)
    if not agrees:
        raise UserError(
            f"--freq {claim} contradicts the file, whose step is {step}; "
            f"leave it out or pass --freq {actual}"
        )


def time_marks(times: pd.DatetimeIndex, embed: str, freq: str) -> np.ndarray:
    """The model's `x_mark` columns for these times: float32 `[rows, marks]`."""
    if embed == "timeF":
        columns = [_FEATURES[name](times) - 0.5 for name in _FEATURES_BY_FREQ[freq]]
    else:
        columns = [times.month, times.day, times.day_of_week, times.hour]
        columns += [times.minute // 15] if freq == "t" else []
    return np.column_stack([np.asarray(column, dtype=np.float32) for column in columns])


def season_length(times: pd.DatetimeIndex, step: str) -> int:
    """Rows in the shortest natural cycle that is longer than a step: a day, a week or a year."""
    gap = _shortest_gap(times)
    if gap >= _WEEK:
        return max(round(_YEAR / ((times[-1] - times[0]) / (len(times) - 1))), 1)
    cycle = _DAY if gap < _DAY else _WEEK
    # Counting rows serves business days and hours too. No whole cycle means no season.
    rows = int(times.searchsorted(times[0] + cycle))
    return rows if rows < len(times) and times[rows] == times[0] + cycle else 1
