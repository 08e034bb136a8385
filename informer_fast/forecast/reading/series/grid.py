"""Gives every row its place on the regular grid of its series, and fills that with values."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.memory import require_memory
from informer_fast.forecast.reading.times.spacing import DAY, SECOND, WEEK, gaps_within, usual_gap
from informer_fast.forecast.reading.times.steps import fixed_length
from informer_fast.forecast.time_marks import step_seconds

_MOST_STEPS_PER_ROW = 100  # keeps memory in proportion to the file
_ALWAYS_ALLOWED = 100_000  # steps
_FEW = 0.02  # the share of steps whose rows may disagree by accident


class Grid(NamedTuple):
    """All series' grids, end to end."""

    times: np.ndarray
    bounds: np.ndarray  # series i has the slots from bounds[i] to bounds[i + 1]
    slots: np.ndarray  # of each row; they never decrease
    step: str | None


def make_grid(
    times: np.ndarray,
    codes: np.ndarray,
    has_target: np.ndarray,
    step: str | None,
    width: int,
    context: Context,
) -> Grid:
    """`times` are sorted by series and time: microseconds, or mere numbers if `step` is None."""
    each = np.split(times, np.flatnonzero(np.diff(codes)) + 1)
    # Where no row means zero, a series does not end with its last row.
    end = times[has_target].max() if context.choice("gaps") == "zero" else times.min()
    each = [np.append(own, max(own[-1], end)) for own in each]
    stride = step_seconds(step) * SECOND if step else usual_gap(gaps_within(times, codes)) or 1
    size = round(sum((own[-1] - own[0]) / stride + 1 for own in each))
    what = f"a grid of {size} steps of {step or stride} for its {len(times)} rows"
    fix = "remove stray times, or pass --time_col none to take the rows as they come"
    if size > max(_MOST_STEPS_PER_ROW * len(times), _ALWAYS_ALLOWED):
        raise UserError(f"{what} would be nearly empty; {fix}")
    require_memory(8.0 * size * (width + 3), what, fix)

    if step is None:
        placed = [_count_steps(own, stride) for own in each]
    elif length := fixed_length(step):
        placed = [_fixed_steps(own, length) for own in each]
        if "W-" in step and len({marks[0] % WEEK // DAY for marks, _ in placed}) > 1:
            step = f"{length // DAY}D"  # a weekly step names a weekday, which these do not share
    else:
        placed = _calendar_steps(each, step)
    bounds = np.cumsum([0, *(len(marks) for marks, _ in placed)])
    marks = np.concatenate([marks for marks, _ in placed])
    slots = np.concatenate([own[:-1] + at for (_, own), at in zip(placed, bounds, strict=False)])
    if step is None:
        return Grid(marks if (marks % 1).any() else marks.astype(np.int64), bounds, slots, None)
    if moved := int(np.count_nonzero(distances := np.abs(marks[slots] - times))):
        context.notes.append(
            f"Moved {counted(moved, 'time')} onto the steps of {step}, by at most "
            f"{pd.Timedelta(microseconds=distances.max()).to_pytimedelta()}."
        )
    context.conventions["step"] = step
    return Grid(marks.view("datetime64[us]"), bounds, slots, step)


def _count_steps(counts: np.ndarray, stride: float) -> tuple[np.ndarray, np.ndarray]:
    """A series' grid, and each row's place on it."""
    # Gap by gap, so that a stride that was rounded in the file, as 0.33, does not drift.
    steps = np.append(0, np.cumsum(np.rint(np.diff(counts) / stride))).astype(np.int64)
    return np.linspace(counts[0], counts[-1], steps[-1] + 1), steps


def _fixed_steps(times: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    centre, label = _phase(times[:-1] % length, length)
    steps = (times - centre + length // 2) // length
    return np.arange(steps[0], steps[-1] + 1) * length + label, steps - steps[0]


def _phase(phases: np.ndarray, length: int) -> tuple[int, int]:
    """Where within a step the times cluster, and the point there that the grid shows."""
    values, counts = np.unique(phases, return_counts=True)
    if 2 * counts.max() >= len(phases) and (counts.max() > 1 or len(phases) == 1):
        return (int(values[counts.argmax()]),) * 2
    mean = np.exp(2j * np.pi * phases / length).mean()
    centre = int(np.angle(mean) / (2 * np.pi) * length)
    if abs(mean) < 0.5:  # scattered or drifting: days keep their dates, the rest go to the nearest
        return (DAY // 2 if length % DAY == 0 else 0), 0
    # A midnight reading that comes up to half an hour early belongs to the new day.
    return centre, (centre + DAY // 48) // DAY * DAY if length % DAY == 0 else 0


def _calendar_steps(each: list[np.ndarray], step: str) -> list[tuple[np.ndarray, np.ndarray]]:
    offset, times = to_offset(step), np.concatenate(each)
    unit = 1 if isinstance(offset, pd.offsets.BusinessHour) else DAY
    clock = max(_phase(times % unit, DAY)[1], 0) % DAY
    dates = pd.DatetimeIndex(np.unique(times // unit * unit).view("datetime64[us]"))
    before, after = offset.rollback(dates[0]), offset.rollforward(dates[0])
    # A day in the middle of a month belongs to that month, though the next may begin sooner.
    is_start = offset.rule_code.split("-")[0].endswith("S") and not step.startswith("SM")
    rounds_down = is_start and np.median(dates.day) > 5
    origin = before if rounds_down or dates[0] - before < after - dates[0] else after
    marks = pd.date_range(origin, dates[-1] + offset, freq=offset).to_numpy("M8[us]").view(np.int64)
    edges = marks[1:] if rounds_down else marks[:-1] + np.diff(marks) // 2 + 1
    steps = [np.searchsorted(edges, own // unit * unit, side="right") for own in each]
    return [(marks[own[0] : own[-1] + 1] + clock, own - own[0]) for own in steps]


def fill_grid(
    grid: Grid,
    order: np.ndarray,
    numbers: list[np.ndarray],
    labels: list[np.ndarray],
    cells: Cells,
    context: Context,
) -> np.ndarray:
    """float64 [slots, columns]. Rows that share a step become one, with the last one's labels."""
    values = np.full((len(grid.times), len(numbers) + len(labels)), np.nan)
    for start in range(0, len(order), 1 << 13):  # in blocks that stay in the cache
        rows = slice(start, start + (1 << 13))
        # As one expression, this takes mypy two minutes.
        chosen: np.ndarray = order[rows]
        block: list[np.ndarray] = [column.take(chosen) for column in numbers + labels]
        stacked = np.column_stack(block)
        values[grid.slots[rows]] = stacked
    rule = context.choice("repeats")
    if not (again := np.diff(grid.slots) == 0).any():
        return values

    shared = np.append(again, False) | np.append(False, again)
    slots, shared_rows = grid.slots[shared], order[shared]
    groups = pd.DataFrame({i: c[shared_rows] for i, c in enumerate(numbers)}).groupby(slots)
    low, high = groups.min(), groups.max()
    disputed = low.index[(low < high).any(axis=1)]
    if rule is None and len(disputed) > max(1, _FEW * (len(order) - again.sum())):
        first, second = shared_rows[slots == disputed[0]][:2]
        raise UserError(
            f"{counted(len(disputed), 'step')} have several rows that differ, first "
            f"{cells.place(first)} and {cells.place(second)}. If they belong to different series, "
            "name the column with --id_col; if another column refines the time, give both to "
            "--time_col; otherwise pass --repeats mean, sum, first or last"
        )
    if rule == "sum":
        merged = groups.sum(min_count=1)
    else:
        merged = groups.agg(rule or "mean").mask(low == high, low)  # a mean of copies may round
    values[merged.index, : len(numbers)] = merged.to_numpy()
    context.notes.append(
        f"Kept the {rule or 'mean'} (see --repeats) of the rows that share a step: "
        f"{counted(len(merged), 'step')}, with different values on {len(disputed)}."
    )
    return values
