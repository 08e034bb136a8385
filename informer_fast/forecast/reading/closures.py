"""Finds the hours and days at which a series is regularly closed."""

from calendar import day_abbr

import numpy as np

from informer_fast.forecast.data.table import Closure, joined
from informer_fast.forecast.reading.spacing import DAY, MONDAY, SECOND, WEEK

_RECENT_WEEKS = (8, 52)  # the longer view finds a closure among many other gaps
_RARE = 1 / 8  # a closed time may have been open this often, as for a special occasion
_CHANCE = 0.001  # that holes at random pass for a closure


def find_closure(
    times: np.ndarray, seen: np.ndarray, length: int, tries: int = 1
) -> Closure | None:
    """`times` are a grid with steps of `length`, on the local clock; `seen` marks its values.

    `tries` is the number of series that are searched, each of which adds to the chance.
    """
    if seen.all() or not seen.any() or DAY % length or length % SECOND:
        return None
    steps = (times - MONDAY) // length
    is_short = np.ptp(times[seen]) < 2 * WEEK
    period, views = (DAY, (14,)) if is_short else (WEEK, _RECENT_WEEKS)
    width = period // length
    ages = (steps[seen].max() - steps) // width
    recent = (ages >= 0) & (ages < views[-1])
    due, filled = np.zeros((2, ages[recent].max() + 1, width), bool)  # [periods ago, steps]
    due[ages[recent], steps[recent] % width] = True
    filled[ages[recent & seen], steps[recent & seen] % width] = True
    active = filled.any(axis=1)  # an outage says nothing of opening hours
    for count in views:
        closed = _closed_steps(due[active][:count], filled[active][:count], _CHANCE / tries)
        if closed.any():
            edges = np.flatnonzero(np.diff(closed, prepend=False, append=False))
            return Closure(period // SECOND, (edges * length // SECOND).tolist())
    return None


def _closed_steps(due: np.ndarray, filled: np.ndarray, chance: float) -> np.ndarray:
    """The steps that are empty too regularly for chance, if all others are usually filled."""
    chances, hits = due.sum(axis=0), filled.sum(axis=0)
    closed = (chances > 0) & (hits <= _RARE * chances) & ~filled[0]
    hole_rate = ((chances - hits)[~closed].sum() + 1) / (chances[~closed].sum() + 2)
    odds = hole_rate ** (chances - hits) * chances.astype(float) ** np.minimum(hits, 1)
    is_clear = (2 * hits >= chances)[~closed].all() and len(hits) * odds[closed].max(initial=0)
    return closed & (0 < is_clear < chance)


def describe_closure(closure: Closure) -> str:
    def moment(seconds: int) -> str:
        day = f"{day_abbr[seconds // 86400 % 7]} " if closure.period > 86400 else ""
        return f"{day}{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}"

    spans = zip(closure.edges[::2], closure.edges[1::2], strict=True)
    return joined([f"{moment(start)} to {moment(end)}" for start, end in spans], most=8)
