"""What a table's step implies: the networks' calendar inputs, and the length of a season."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
_MINUTE, _HOUR, _DAY, _WEEK, _YEAR = 60, 3600, 86400, 7 * 86400, 365.25 * 86400
# The shortest step of each published `freq`, in seconds.
_UNITS = {"m": 28 * _DAY, "w": _WEEK, "d": _DAY, "h": _HOUR, "t": _MINUTE}


class _Cycle(NamedTuple):
    seconds: float
    phase: Callable[[pd.DatetimeIndex], Any]  # from 0 to 1
    harmonics: int
    # Seen fewer times than this, a cycle only tells the network which training rows it is reading.
    fewest_repeats: float


_CYCLES = {
    "minute": _Cycle(_MINUTE, lambda t: t.second / 60, 1, 8),
    "hour": _Cycle(_HOUR, lambda t: t.minute / 60, 1, 8),
    "day": _Cycle(_DAY, lambda t: (t.hour + t.minute / 60) / 24, 4, 3),
    "week": _Cycle(_WEEK, lambda t: t.day_of_week / 7, 3, 3),
    "month": _Cycle(_YEAR / 12, lambda t: (t.day - 1) / t.days_in_month, 2, 18),
    "year": _Cycle(_YEAR, lambda t: (t.day_of_year - 1) / 365.25, 3, 1.9),
}


@cache
def _sample(step: str) -> pd.DatetimeIndex:
    """Enough rows to show an uneven step's pattern, and few enough to stay within pandas' years."""
    start = pd.Timestamp("1700-01-04")
    first, second = pd.date_range(start, periods=2, freq=step)
    is_long = (second - first).days > 100
    return pd.date_range(start, periods=5 if is_long else 241, freq=step)


def step_seconds(step: str) -> float:
    """The mean length of a step."""
    times = _sample(step)
    return (times[-1] - times[0]).total_seconds() / (len(times) - 1)


def freq_of(step: str | None) -> str:
    """The published one-letter `freq`. Rows without dates get that with the fewest features."""
    if step is None or step == "B":
        return "b" if step else "m"
    gap = (_sample(step)[1:] - _sample(step)[:-1]).min().total_seconds()
    return next((freq for freq, unit in _UNITS.items() if gap >= unit), "s")


def season_length(step: str | None) -> int:
    """Rows in a day, a week or a year, whichever is the shortest that is longer than a step."""
    if step is None:
        return 1
    if step_seconds(step) >= _WEEK:
        return max(round(_YEAR / step_seconds(step)), 1)
    # Counting rows serves business days and hours too. No whole cycle means no season.
    start, freq = _sample(step)[0], freq_of(step)
    end = start + pd.Timedelta(days=7 if freq in "db" else 1)
    if isinstance(pd.tseries.frequencies.to_offset(step), pd.offsets.Tick):
        rows, rest = divmod(end - start, _sample(step)[1] - start)
        return 1 if rest else rows
    times = pd.date_range(start, end, freq=step)
    return len(times) - 1 if times[-1] == end else 1


def learnable_cycles(step: str | None, training_rows: int) -> list[str]:
    """The calendar's cycles that the step resolves and that the training rows repeat."""
    if step is None:
        return []
    seconds = step_seconds(step)
    return [
        name
        for name, cycle in _CYCLES.items()
        if 2 * seconds <= cycle.seconds <= seconds * training_rows / cycle.fewest_repeats
    ]


def cycle_count(cycles: Sequence[str]) -> int:
    """The number of columns of `cycle_marks`."""
    return sum(2 * _CYCLES[name].harmonics for name in cycles)


def cycle_marks(times: pd.Index, cycles: Sequence[str]) -> np.ndarray:
    """The hybrid's calendar inputs, sines and cosines of each cycle: float32 `[rows, marks]`."""

    def waves() -> Iterator[np.ndarray]:
        for cycle in (_CYCLES[name] for name in cycles):
            angles = np.asarray(2 * np.pi * cycle.phase(pd.DatetimeIndex(times)), np.float32)
            for harmonic in range(1, cycle.harmonics + 1):
                yield from (np.sin(harmonic * angles), np.cos(harmonic * angles))

    return np.column_stack([np.empty((len(times), 0), np.float32), *waves()])


def time_marks(times: pd.Index, embed: str, freq: str) -> np.ndarray:
    """A published network's `x_mark` columns for these times: float32 `[rows, marks]`."""
    if not isinstance(times, pd.DatetimeIndex):
        times = pd.DatetimeIndex(np.zeros(len(times), "datetime64[s]"))
    if embed == "timeF":
        columns = [_FEATURES[name](times) - 0.5 for name in _FEATURES_BY_FREQ[freq]]
    else:
        columns = [times.month, times.day, times.day_of_week, times.hour]
        columns += [times.minute // 15] if freq == "t" else []
    return np.column_stack([np.asarray(column, dtype=np.float32) for column in columns])
