"""Settles what steps without a value mean: closed, zero or missing."""

from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import Clock, Closure, joined, wall_times
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.series.grid import Grid
from informer_fast.forecast.reading.times.spacing import DAY, MONDAY, SECOND, WEEK
from informer_fast.forecast.reading.times.steps import fixed_length

_RECENT_WEEKS = (8, 52)  # the longer view finds a closure among many other gaps
_RARE = 1 / 8  # a closed time may have been open this often, as for a special occasion
_CHANCE = 0.001  # the accepted probability that random gaps look like a closure


def settle_gaps(
    grid: Grid,
    values: np.ndarray,
    targets: list[int],
    has_target: np.ndarray,
    clock: Clock | None,
    context: Context,
) -> tuple[Closure | None, list[tuple[slice | np.ndarray, Closure | None]]]:
    """The closure of all series, and each one's open slots and own closure. Changes `values`."""
    absent, seen = np.ones(len(values), bool), np.zeros(len(values), bool)
    absent[grid.slots], seen[grid.slots[has_target]] = False, True
    meaning, wall = context.choice("gaps"), wall_times(grid.times, clock)
    length = DAY if grid.step == "B" else grid.step and fixed_length(grid.step)
    if meaning or not length or (context.hints and "closure" not in context.hints):
        length = 0  # seek no closure; the forecasts of runs before format 3 must not change
    if not context.hints or context.hints.get("step") != grid.step:
        closure = _find_closure(wall, seen, length, _CHANCE)
    else:  # a run's season must keep its number of rows
        closure = Closure(**hinted) if (hinted := context.hints.get("closure")) else None
    context.conventions["closure"] = closure and asdict(closure)
    is_open = ~closure.covers(wall) if closure else np.ones(len(values), bool)
    if closure:
        context.notes.append(
            f"Left out the closed times, where {counted(int((seen & ~is_open).sum()), 'row')} had "
            f"values: {_describe(closure)}. If it is not closed then, train with --gaps missing."
        )

    parts: list[tuple[slice | np.ndarray, Closure | None]] = []
    for start, end in pairwise(grid.bounds):
        rows = start + np.flatnonzero(is_open[start:end])
        if not len(rows):
            raise UserError(f"the series from {wall[start]} has only closed times; see --gaps")
        own = _find_closure(wall[rows], seen[rows], length, _CHANCE / len(grid.bounds))
        parts.append((rows if closure else slice(start, end), own))
    if count := sum(own is not None for _, own in parts):
        context.notes.append(f"Times at which {count} of the series are closed get no forecast.")

    if (gaps := absent & is_open).any():
        note = f"No row falls on {gaps.sum()} of the {is_open.sum()} steps."
        if meaning == "zero":
            values[np.ix_(gaps & (grid.times <= grid.times[seen].max()), targets)] = 0
            note += " They count as zero."
        elif gaps.mean() > 0.02 and any(_lacks_only_zero(values[:, i]) for i in targets):
            note += " If they mean zero, as days without a sale do, pass --gaps zero."
        context.notes.append(note)
    return closure, parts


def _lacks_only_zero(values: np.ndarray) -> bool:
    known = values[~np.isnan(values)]
    return len(known) > 0 and bool(known.min() == 1 or 0 < known.min() <= 2 * known.std())


def _find_closure(wall: np.ndarray, seen: np.ndarray, length: int, chance: float) -> Closure | None:
    """The steps that are empty too regularly for chance, if all others are usually filled."""
    if not length or DAY % length or length % SECOND or seen.all() or not seen.any():
        return None
    steps = (wall.astype("M8[us]").view(np.int64) - MONDAY) // length
    is_short = np.ptp(steps[seen]) * length < 2 * WEEK
    period, views = (DAY, (14,)) if is_short else (WEEK, _RECENT_WEEKS)
    width = period // length
    ages = (steps[seen].max() - steps) // width
    recent = (ages >= 0) & (ages < views[-1])
    due, filled = np.zeros((2, ages[recent].max() + 1, width), bool)  # [periods ago, steps]
    due[ages[recent], steps[recent] % width] = True
    filled[ages[recent & seen], steps[recent & seen] % width] = True
    active = filled.any(axis=1)  # an outage says nothing of opening hours
    for count in views:
        tries, hits = due[active][:count].sum(axis=0), filled[active][:count].sum(axis=0)
        closed = (tries > 0) & (hits <= _RARE * tries) & ~filled[0]
        hole_rate = ((tries - hits)[~closed].sum() + 1) / (tries[~closed].sum() + 2)
        odds = width * hole_rate ** (tries - hits) * tries.astype(float) ** hits
        if closed.any() and odds[closed].max() < chance and (2 * hits >= tries)[~closed].all():
            edges = np.flatnonzero(np.diff(closed, prepend=False, append=False))
            return Closure(period // SECOND, (edges * length // SECOND).tolist())
    return None


def _describe(closure: Closure) -> str:
    moments = pd.to_datetime(closure.edges, unit="s", origin=pd.Timestamp(MONDAY, unit="us"))
    texts = moments.strftime("%H:%M" if closure.period * SECOND == DAY else "%a %H:%M")
    return joined([f"{a} to {b}" for a, b in zip(texts[::2], texts[1::2], strict=True)], most=7)
