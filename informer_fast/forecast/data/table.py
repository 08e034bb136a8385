"""What a file was understood to hold: one or more series of numbers on a regular grid of times."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta, timezone
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from informer_fast.forecast.errors import UserError


@dataclass(frozen=True)
class Closure:
    """The times of each week, or of each day, at which nothing is recorded."""

    period: int  # in seconds
    edges: list[int]  # seconds from Monday 00:00 at which it closes, opens, closes and so on

    def covers(self, local_times: np.ndarray) -> np.ndarray:
        seconds = (local_times - np.datetime64("1970-01-05")) // np.timedelta64(1, "s")
        return np.searchsorted(self.edges, seconds % self.period, side="right") % 2 == 1


@dataclass(frozen=True)
class Series:
    name: str | None  # its `ids`, joined by +
    times: pd.Index  # the grid's open times: a DatetimeIndex, or numbers if the file has no dates
    values: np.ndarray  # float64 [rows, columns]; NaN for a missing cell and for the rows of a gap
    codes: np.ndarray  # float64 [rows, categories]: the index of each cell's label, or NaN
    ids: tuple[str, ...] = ()  # its value in each id column
    closure: Closure | None = None  # its own; these times stay on the grid, as others are open


@dataclass(frozen=True)
class Clock:
    """How the grid, which keeps one UTC offset so that its steps are even, relates to the file."""

    offset: timedelta  # of the grid
    zone: str | timedelta  # of the file: a name, or else the offset of its last row
    has_offsets: bool  # whether the file's times say where they are, or only what the clock showed

    def local(self, times: pd.Index | np.ndarray) -> pd.DatetimeIndex:
        """Times of the grid in the file's zone."""
        instants = pd.DatetimeIndex(times).tz_localize(timezone(self.offset))
        return instants.tz_convert(self.zone if isinstance(self.zone, str) else timezone(self.zone))


def wall_times(times: pd.Index | np.ndarray, clock: Clock | None) -> np.ndarray:
    """Times of the grid as the local clock showed them."""
    return np.asarray(clock.local(times).tz_localize(None) if clock else times)


@dataclass(frozen=True)
class Table:
    series: list[Series]
    columns: list[str]
    step: str | None  # a pandas frequency, or None if the file has no dates
    time_columns: list[str]
    id_columns: list[str]
    notes: list[str]  # what the reader concluded and changed, a sentence each
    unused: dict[str, str] = field(default_factory=dict)  # the other columns, each with the reason
    conventions: dict[str, Any] = field(default_factory=dict)  # `hints` for a later, similar file
    clock: Clock | None = None  # set if the file has UTC offsets or daylight saving
    categories: dict[str, list[str]] = field(default_factory=dict)  # text columns, with labels
    closure: Closure | None = None  # of all series; the grid leaves these times out

    @property
    def id_column(self) -> str | None:
        """The id columns as `--id_col` names them."""
        return "+".join(self.id_columns) or None

    def describe(self) -> dict[str, Any]:
        """The content of `inspect --json`."""
        each = [self._describe(series) for series in self.series]
        return {
            "start": self._plain(min(series.times[0] for series in self.series)),
            "end": self._plain(max(series.times[-1] for series in self.series)),
            "step": self.step,
            "rows": max(one["rows"] for one in each),
            "series": len(self.series),
            "columns": self.columns,
            "missing": {name: sum(one["missing"][name] for one in each) for name in self.columns},
            "categories": self.categories,
            "time_columns": self.time_columns,
            "id_column": self.id_column,
            "per_series": each,
            "unused": self.unused,
            "conventions": self.conventions,
            "notes": self.notes,
        }

    def _describe(self, series: Series) -> dict[str, Any]:
        missing = np.isnan(series.values).sum(axis=0).tolist()
        return {
            "name": series.name,
            "start": self._plain(series.times[0]),
            "end": self._plain(series.times[-1]),
            "rows": len(series.times),
            "missing": dict(zip(self.columns, missing, strict=True)),
        }

    def _plain(self, time: Any) -> str | float:
        if not isinstance(time, pd.Timestamp):
            return np.asarray(time).item()
        if self.clock and not self.clock.has_offsets:
            time = self.as_written(pd.DatetimeIndex([time]))[0]
        return time.isoformat()

    def summary(self) -> str:
        facts = self.describe()
        rows = f"{facts['rows']} rows"
        if self.id_column is not None:
            fewest = min(len(series.times) for series in self.series)
            rows = rows if fewest == facts["rows"] else f"{fewest} to {rows}"
            rows = f"{len(self.series)} series (by {self.id_column!r}) of {rows}"
        span = f"from {facts['start']} to {facts['end']}".replace("T", " ")
        step = f"step {self.step}" if self.step else "without dates"
        lines = [f"Data: {rows} {span}, {step}", f"Columns: {listed(self.columns)}"]
        if self.categories:
            lines.append(f"Categories: {listed(self.categories)}")
        if missing := [f"{count} in {name!r}" for name, count in facts["missing"].items() if count]:
            lines.append(f"Missing values: {joined(missing)}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def future_times(self, series: Series, count: int) -> pd.Index:
        """The `count` steps of the grid after the last row of `series`."""
        last = series.times[-1]
        if self.step is None:
            stride = last - series.times[-2] if len(series.times) > 1 else 1
            return pd.Index(last + stride * np.arange(1, count + 1))
        future, steps = series.times[:0], count
        while len(future) < count:
            future = pd.date_range(last, periods=steps + 1, freq=self.step)[1:]
            future, steps = future[self._is_outside(self.closure, future)], 4 * steps
        return future[:count]

    def is_open(self, series: Series, times: pd.Index) -> np.ndarray:
        """Which times of the grid a forecast of `series` shows."""
        return self._is_outside(series.closure, times)

    def _is_outside(self, closure: Closure | None, times: pd.Index) -> np.ndarray:
        if closure is None:
            return np.ones(len(times), bool)
        return ~closure.covers(wall_times(times, self.clock))

    def rows_by_weekday(self) -> list[int] | None:
        """The grid's rows on each day from Monday, if a closure makes them differ from `step`'s."""
        if self.closure is None:
            return None
        week = pd.date_range("2024-01-01", "2024-01-08", freq=self.step, inclusive="left")
        days = week.day_of_week[~self.closure.covers(week.to_numpy())]
        return np.bincount(days, minlength=7).tolist()

    def as_written(self, times: pd.Index) -> pd.Index:
        """Times of the grid as the file would give them. Every time shown to a user needs this."""
        if self.clock is None:
            return times
        local = self.clock.local(times)
        return local if self.clock.has_offsets else local.tz_localize(None)

    def find_column(self, name: str) -> str:
        """The numeric column that `name` means."""
        texts = dict.fromkeys(self.categories, "it is text")
        return find_name(name, self.columns, self.unused | texts)

    def find_input(self, name: str) -> str:
        """The numeric column or the category that `name` means."""
        return find_name(name, [*self.columns, *self.categories], self.unused)


def find_name(name: str, names: Sequence[str], unused: Mapping[str, str] | None = None) -> str:
    """The exact name, or else the only one that differs by case and surrounding space alone."""
    unused = unused or {}
    known = [*names, *unused]
    alike = [name] if name in known else [one for one in known if fold(one) == fold(name)]
    if len(alike) > 1:
        raise UserError(f"{name!r} could be any of the columns {listed(alike)}; give it exactly")
    if alike and alike[0] in unused:
        raise UserError(f"column {alike[0]!r} cannot be used: {unused[alike[0]]}")
    if alike:
        return alike[0]
    close = get_close_matches(fold(name), [fold(one) for one in names])
    near = [one for one in names if fold(one) in close]
    guess = f" (did you mean {listed(near)}?)" if near else ""
    raise UserError(f"there is no column {name!r}{guess}; the columns are {listed(names)}")


def listed(names: Iterable[object]) -> str:
    return joined([repr(name) for name in names])


def joined(parts: Sequence[str], most: int = 20) -> str:
    more = f" and {len(parts) - most} more" if len(parts) > most else ""
    return ", ".join(parts[:most]) + more


def fold(name: str) -> str:
    return normalize("NFKC", name).strip().casefold()
