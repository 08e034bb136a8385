"""Settles what steps without a value mean: closed, zero or missing."""

from calendar import day_abbr
from dataclasses import asdict
from itertools import pairwise

import numpy as np

from informer_fast.forecast.data.table import Clock, Closure, joined, wall_times
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.series.grid import Grid
from informer_fast.forecast.reading.times.spacing import DAY, MONDAY, SECOND, WEEK
from informer_fast.forecast.reading.times.steps import fixed_length

_RECENT_WEEKS = (8, 52)  # the longer view finds a closure among many other gaps
_RARE = 1 / 8  # a closed time may have been open this often, as for a special occasion
_CHANCE = 0.001  # that holes at random pass for a closure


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
    length = 0 if meaning or not length else length
    if grid.step and context.hints.get("step") == grid.step:  # a run's season must stay the same
        closure = Closure(**context.hints["closure"]) if "closure" in context.hints else None
    else:
        closure = _find_closure(wall, seen, length, _CHANCE)
    is_open = ~closure.covers(wall) if closure else np.ones(len(values), bool)
    if closure:
        context.conventions["closure"] = asdict(closure)
        context.notes.append(
            f"Left out the times at which it is closed ({_describe(closure)}), with "
            f"{counted(int((seen & ~is_open).sum()), 'row')} that had values. If it is not closed "
            "then, train with --gaps missing or --gaps zero."
        )

    parts: list[tuple[slice | np.ndarray, Closure | None]] = []
    is_panel = len(grid.bounds) > 2
    for start, end in pairwise(grid.bounds):
        rows = start + np.flatnonzero(is_open[start:end])
        if not len(rows):
            raise UserError(f"a series has rows only at closed times, from {wall[start]}")
        own = _find_closure(wall[rows], seen[rows], length * is_panel, _CHANCE / len(grid.bounds))
        parts.append((rows if closure else slice(start, end), own))
    if count := sum(own is not None for _, own in parts):
        context.notes.append(f"Closed times of their own are not forecast for {count} series.")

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
    return bool(len(known) and 0 < known.min() <= max(2 * known.std(), known.min() == 1))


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
    days = [f"{day_abbr[s // 86400 % 7]} " if closure.period > 86400 else "" for s in closure.edges]
    clocks = [f"{s // 3600 % 24:02}:{s // 60 % 60:02}" for s in closure.edges]
    moments = [day + clock for day, clock in zip(days, clocks, strict=True)]
    return joined([" to ".join(moments[i : i + 2]) for i in range(0, len(moments), 2)], most=7)
