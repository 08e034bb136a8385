"""Gives every row its place on the regular grid of its series."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.memory import require_memory
from informer_fast.forecast.reading.spacing import DAY, gaps_within, usual_gap
from informer_fast.forecast.reading.steps import fixed_length

_MOST_STEPS_PER_ROW = 100  # keeps memory in proportion to the file
_ALWAYS_ALLOWED = 100_000  # steps

# A series' times -> each one's count of steps from some origin, and the times of such counts.
Ruler = Callable[[np.ndarray], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]


@dataclass(frozen=True)
class Grid:
    """All series' grids, end to end."""

    times: np.ndarray
    bounds: np.ndarray  # series i has the slots from bounds[i] to bounds[i + 1]
    slots: np.ndarray  # of each row; they never decrease


def place_times(
    times: np.ndarray, codes: np.ndarray, step: str, width: int, context: Context
) -> Grid:
    """`times` are microseconds, sorted by series and then by time."""
    length = fixed_length(step)
    ruler = _fixed_ruler(length) if length else _calendar_ruler(times, step)
    grid = _place(times, codes, ruler, width, step)
    distances = np.abs(grid.times[grid.slots] - times)
    if moved := int(np.count_nonzero(distances)):
        context.notes.append(
            f"Moved {counted(moved, 'time')} onto the steps of {step}, by at most "
            f"{pd.Timedelta(microseconds=distances.max()).to_pytimedelta()}."
        )
    _note_gaps(grid, context)
    return Grid(grid.times.view("datetime64[us]"), grid.bounds, grid.slots)


def place_counts(counts: np.ndarray, codes: np.ndarray, width: int, context: Context) -> Grid:
    """The same for times that are mere numbers."""
    stride = usual_gap(gaps_within(counts, codes)) or 1

    def ruler(own: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        # Gap by gap, so that a stride that was rounded in the file, as 0.33, does not drift.
        steps = np.append(0, np.cumsum(np.rint(np.diff(own) / stride))).astype(np.int64)
        return steps, lambda k: own[0] + k * ((own[-1] - own[0]) / max(steps[-1], 1))

    grid = _place(counts, codes, ruler, width, f"{stride:g}")
    _note_gaps(grid, context)
    is_whole = (grid.times == np.rint(grid.times)).all()
    return Grid(grid.times.astype(np.int64) if is_whole else grid.times, grid.bounds, grid.slots)


def _place(times: np.ndarray, codes: np.ndarray, ruler: Ruler, width: int, step: str) -> Grid:
    starts = np.searchsorted(codes, np.arange(codes[-1] + 2))
    measured = [ruler(times[start:end]) for start, end in pairwise(starts)]
    bounds = np.cumsum([0, *(int(steps[-1] - steps[0]) + 1 for steps, _ in measured)])
    what = f"a grid of {bounds[-1]} steps of {step} for its {len(times)} rows"
    fix = "remove stray times, or pass --time_col none to take the rows as they come"
    if bounds[-1] > max(_MOST_STEPS_PER_ROW * len(times), _ALWAYS_ALLOWED):
        raise UserError(f"{what} would be nearly empty; {fix}")
    require_memory(8.0 * bounds[-1] * (width + 3), what, fix)
    return Grid(
        np.concatenate([at(np.arange(steps[0], steps[-1] + 1)) for steps, at in measured]),
        bounds,
        np.concatenate([s - s[0] + base for (s, _), base in zip(measured, bounds, strict=False)]),
    )


def _fixed_ruler(length: int) -> Ruler:
    def ruler(times: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        centre, label = _phase(times % length, length)
        return (times - centre + length // 2) // length, lambda steps: steps * length + label

    return ruler


def _phase(phases: np.ndarray, length: int) -> tuple[int, int]:
    """Where within a step the times cluster, and the point there that the grid shows."""
    values, counts = np.unique(phases, return_counts=True)
    if 2 * counts.max() >= len(phases) and (counts.max() > 1 or len(phases) == 1):
        return (int(values[counts.argmax()]),) * 2
    mean = np.exp(2j * np.pi * phases / length).mean()
    centre = int(np.angle(mean) / (2 * np.pi) * length)
    if abs(mean) < 0.5:  # scattered or drifting: days keep their dates, the rest go to the nearest
        return (DAY // 2 if length % DAY == 0 else 0), 0
    # Half an hour's grace keeps a reading that was due at midnight out of the day before.
    return centre, (centre + DAY // 48) // DAY * DAY if length % DAY == 0 else 0


def _calendar_ruler(times: np.ndarray, step: str) -> Ruler:
    offset = to_offset(step)
    is_dated = not isinstance(offset, pd.offsets.BusinessHour)
    keys = times // DAY * DAY if is_dated else times
    clock = _phase(times - keys, DAY)[1] if is_dated else 0
    first, last = (pd.Timestamp(np.datetime64(int(key), "us")) for key in (keys.min(), keys.max()))
    before, after = offset.rollback(first), offset.rollforward(first)
    # A day in the middle of a month belongs to that month, though the next may begin sooner.
    dates = pd.DatetimeIndex(np.unique(keys).view("datetime64[us]"))
    is_start = offset.rule_code.split("-")[0].endswith("S") and not step.startswith("SM")
    rounds_down = is_start and np.median(dates.day) > 5
    origin = before if rounds_down or first - before < after - first else after
    marks = pd.date_range(origin, last + offset, freq=offset).to_numpy("M8[us]").view(np.int64)
    edges = marks[1:] if rounds_down else marks[:-1] + np.diff(marks) // 2 + 1

    def ruler(own: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        steps = np.searchsorted(edges, own // DAY * DAY if is_dated else own, side="right")
        return steps, lambda steps: marks[steps] + max(clock, 0) % DAY

    return ruler


def _note_gaps(grid: Grid, context: Context) -> None:
    skipped = np.diff(grid.slots) - 1
    if len(skipped := skipped[skipped > 0]):
        note = (
            f"No row falls on {skipped.sum()} of the {len(grid.times)} steps, in "
            f"{counted(len(skipped), 'gap')} of up to {counted(skipped.max(), 'step')}."
        )
        if 2 * skipped.sum() > len(grid.times):
            note += " If nothing happens then, --time_col none takes the rows as they come."
        context.notes.append(note)
