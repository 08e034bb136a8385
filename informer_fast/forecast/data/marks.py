"""The networks' calendar inputs, from seconds since 1970. They are in torch, to be exported."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.time_marks import step_seconds

_MINUTE, _HOUR, _DAY, _WEEK, _YEAR = 60, 3600, 86400, 7 * 86400, 365.25 * 86400
_DAYS_BEFORE_1970 = 719468


def epoch_seconds(times: pd.Index) -> Tensor:
    """Rows without dates all get 0."""
    if not isinstance(times, pd.DatetimeIndex):
        return torch.zeros(len(times), dtype=torch.int64)
    return torch.from_numpy(times.to_numpy().astype("datetime64[s]").astype(np.int64))


class _Calendar:
    """Days and months count from 1 March of year 0, so that a leap day ends its year."""

    def __init__(self, seconds: Tensor) -> None:
        self.seconds, self.days = seconds, seconds // _DAY + _DAYS_BEFORE_1970
        self.second, self.minute = seconds % 60, seconds // _MINUTE % 60
        self.hour, self.weekday = seconds // _HOUR % 24, (self.days + 2) % 7
        nearest = (self.days + 15) * 4800 // 146097  # the months and the days of 400 years
        self.months = nearest - (_first_day(nearest) > self.days).long()
        self.month, self.day = (self.months + 2) % 12 + 1, self.days - _first_day(self.months) + 1

    def days_in_month(self) -> Tensor:
        return _first_day(self.months + 1) - self.days + self.day - 1

    def day_of_year(self) -> Tensor:
        return self.days - _first_day(self.months - self.month + 1) + 1

    def week(self) -> Tensor:
        """An ISO week belongs to the year of its Thursday."""
        return (_Calendar(self.seconds + (3 - self.weekday) * _DAY).day_of_year() + 6) // 7


def _first_day(months: Tensor) -> Tensor:
    years = months // 12
    return 365 * years + years // 4 - years // 100 + years // 400 + (153 * (months % 12) + 2) // 5


# Each counts from 0 to the number beside it.
_FEATURES = {
    "second": (lambda t: t.second, 59),
    "minute": (lambda t: t.minute, 59),
    "hour": (lambda t: t.hour, 23),
    "weekday": (lambda t: t.weekday, 6),
    "day": (lambda t: t.day - 1, 30),
    "day_of_year": (lambda t: t.day_of_year() - 1, 365),
    "week": (lambda t: t.week() - 1, 52),
    "month": (lambda t: t.month - 1, 11),
}
_DAILY = ("weekday", "day", "day_of_year")
FEATURES_BY_FREQ = {
    "s": ("second", "minute", "hour", *_DAILY),
    "t": ("minute", "hour", *_DAILY),
    "h": ("hour", *_DAILY),
    "d": _DAILY,
    "b": _DAILY,
    "w": ("day", "week"),
    "m": ("month",),
}


def time_marks(seconds: Tensor, embed: str, freq: str) -> Tensor:
    """A published network's `x_mark` columns: float32 `[..., marks]`."""
    t = _Calendar(seconds)
    if embed == "timeF":
        features = (_FEATURES[name] for name in FEATURES_BY_FREQ[freq])
        columns = [count(t).double() / most - 0.5 for count, most in features]
    else:
        columns = [t.month, t.day, t.weekday, t.hour] + [t.minute // 15] * (freq == "t")
    return torch.stack([column.float() for column in columns], dim=-1)


class _Cycle(NamedTuple):
    seconds: float
    phase: Callable[[_Calendar], Tensor]  # from 0 to 1
    harmonics: int
    # With fewer repeats in the training rows, the network would use the cycle to memorise them.
    fewest_repeats: float


_CYCLES = {
    "minute": _Cycle(_MINUTE, lambda t: t.second / 60, 1, 8),
    "hour": _Cycle(_HOUR, lambda t: t.minute / 60, 1, 8),
    "day": _Cycle(_DAY, lambda t: (t.hour + t.minute / 60) / 24, 4, 3),
    "week": _Cycle(_WEEK, lambda t: t.weekday / 7, 3, 3),
    "month": _Cycle(_YEAR / 12, lambda t: (t.day - 1) / t.days_in_month(), 2, 18),
    "year": _Cycle(_YEAR, lambda t: (t.day_of_year() - 1) / 365.25, 3, 1.9),
}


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


def cycle_marks(seconds: Tensor, cycles: Sequence[str]) -> Tensor:
    """The hybrid's calendar inputs, sines and cosines of each cycle: float32 `[..., marks]`."""
    calendar, waves = _Calendar(seconds), [torch.zeros(*seconds.shape, 0)]
    for cycle in (_CYCLES[name] for name in cycles):
        angles = 2 * math.pi * cycle.phase(calendar)[..., None].float()
        angles = angles * torch.arange(1, cycle.harmonics + 1)
        waves.append(torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2))
    return torch.cat(waves, dim=-1)
