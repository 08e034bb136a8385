"""Round ticks for the charts' axes."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

Ticks = dict[int, str]  # position -> label

_MOST_TICKS = 5  # as many labels as fit across a phone
_TIME_FORMATS = ("%Y", "%b %Y", "%d %b", "%H:00", "%H:%M", "%H:%M:%S")


@dataclass(frozen=True)
class ValueAxis:
    """`labels` are evenly spaced, from `low` to `high`."""

    low: float
    high: float
    labels: list[str]


def value_axis(values: np.ndarray) -> ValueAxis:
    """The round range that holds every finite value."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if math.isclose(low, high, rel_tol=1e-12):
        margin = abs(low) / 10 or 1.0
        low, high = low - margin, high + margin
    step = _round_step(high - low)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    size, last_digit = _exponent(max(-ticks[0], ticks[-1])), _exponent(step)
    style = f",.{max(-last_digit, 0)}f" if -4 <= size < 7 else f".{size - last_digit}e"
    labels = [format(tick, style) if tick else "0" for tick in ticks]
    return ValueAxis(ticks[0], ticks[-1], labels)


def count_ticks(counts: pd.Index) -> Ticks:
    """Ticks at the round numbers among consecutive integers."""
    step = int(_round_step(max(len(counts), _MOST_TICKS)))
    return {position: f"{n:,}" for position, n in enumerate(counts) if n % step == 0}


def time_ticks(times: pd.Index) -> Ticks:
    """Ticks where the coarsest unit that changes at least twice, such as the day, does so."""
    if not isinstance(times, pd.DatetimeIndex):
        return count_ticks(times)
    for time_format in _TIME_FORMATS:
        labels = times.strftime(time_format)
        changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        if len(changes) >= 2:
            every = math.ceil(len(changes) / _MOST_TICKS)
            return {position: labels[position] for position in changes[::every].tolist()}
    return {0: str(times[0])}


def _round_step(span: float) -> float:
    """The least of 1, 2 or 5 times a power of ten that crosses `span` in few enough steps."""
    least = span / _MOST_TICKS
    steps = (float(f"{digit}e{_exponent(least)}") for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def _exponent(value: float) -> int:
    return int(f"{value:.14e}".partition("e")[2])
