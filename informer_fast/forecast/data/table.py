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
class Series:
    name: str | None  # its value in the id column
    times: pd.Index  # the regular grid: a DatetimeIndex, or numbers if the file has no dates
    values: np.ndarray  # float64 [rows, columns]; NaN for a missing cell and for the rows of a gap


@dataclass(frozen=True)
class Clock:
    """How the grid, which keeps one UTC offset so that its steps are even, relates to the file."""

    offset: timedelta  # of the grid
    zone: str | timedelta  # of the file: a name, or else the offset of its last row
    has_offsets: bool  # whether the file's times say where they are, or only what the clock showed


@dataclass(frozen=True)
class Table:
    series: list[Series]
    columns: list[str]
    step: str | None  # a pandas frequency, or None if the file has no dates
    time_columns: list[str]
    id_column: str | None
    notes: list[str]  # what the reader concluded and changed, a sentence each
    unused: dict[str, str] = field(default_factory=dict)  # the other columns, each with the reason
    conventions: dict[str, Any] = field(default_factory=dict)  # `hints` for a later, similar file
    clock: Clock | None = None  # set if the file has UTC offsets or daylight saving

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
        if missing := [f"{count} in {name!r}" for name, count in facts["missing"].items() if count]:
            lines.append(f"Missing values: {joined(missing)}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def future_times(self, series: Series, count: int) -> pd.Index:
        """The `count` steps after the last row of `series`."""
        last = series.times[-1]
        if self.step is None:
            stride = last - series.times[-2] if len(series.times) > 1 else 1
            return pd.Index(last + stride * np.arange(1, count + 1))
        return pd.date_range(last, periods=count + 1, freq=self.step)[1:]

    def as_written(self, times: pd.Index) -> pd.Index:
        """Times of the grid as the file would give them. Every time shown to a user needs this."""
        if self.clock is None:
            return times
        zone = self.clock.zone
        instants = pd.DatetimeIndex(times).tz_localize(timezone(self.clock.offset))
        local = instants.tz_convert(zone if isinstance(zone, str) else timezone(zone))
        return local if self.clock.has_offsets else local.tz_localize(None)

    def find_column(self, name: str) -> str:
        """The numeric column that `name` means."""
        return find_name(name, self.columns, self.unused)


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
