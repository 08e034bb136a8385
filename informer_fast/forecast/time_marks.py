"""What a table's step implies: its length, its published letter and the length of a season."""

from functools import cache

import pandas as pd

_MINUTE, _HOUR, _DAY, _WEEK, _YEAR = 60, 3600, 86400, 7 * 86400, 365.25 * 86400
# The shortest step of each published `freq`, in seconds.
_UNITS = {"m": 28 * _DAY, "w": _WEEK, "d": _DAY, "h": _HOUR, "t": _MINUTE}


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


def season_length(step: str | None, rows_by_weekday: list[int] | None = None) -> int:
    """Rows in a day, a week or a year, whichever is the shortest that is longer than a step."""
    if rows_by_weekday:
        day, *others = set(rows_by_weekday) - {0}
        return sum(rows_by_weekday) if others or day == 1 else day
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


def week_length(step: str | None, rows_by_weekday: list[int] | None = None) -> int:
    """Rows in a week, or 0 if that is no whole number."""
    rows = sum(rows_by_weekday or ()) or (_WEEK / step_seconds(step) if step else 0)
    return round(rows) if abs(rows - round(rows)) < 1e-6 else 0
