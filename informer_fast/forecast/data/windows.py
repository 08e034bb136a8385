"""A scaled table on a device, from which windows are cut by indexing, so that none is stored."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.data.datasets import PUBLISHED
from informer_fast.forecast.data.marks import cycle_marks, epoch_seconds, time_marks
from informer_fast.forecast.data.repair import filled, filled_forward, stray_cells
from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import (
    partial_origins,
    rows_since_value,
    usable_origins,
    without_future,
)
from informer_fast.forecast.data.table import Table, joined
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID, Settings

_MOST_SCORED_VALUES, _SCORED_WINDOWS = 2**28, (1000, 20_000)


class Window(NamedTuple):
    """What a model forecasts from, scaled."""

    history: Tensor  # [B,seq_len,columns]; for a model that repairs it, with NaN where missing
    marks: Tensor  # [B,seq_len+pred_len,marks]
    future: Tensor  # [B,pred_len,known]
    zero: Tensor  # [B,1,targets]: the file's 0


class Windows:
    """The series lie end to end, each followed by `pred_len` rows for its future.

    An origin is the row at which a window's forecast starts; methods take int64 `[B]` of them.
    `table` has the schema's columns, in its order.
    """

    def __init__(
        self, table: Table, schema: Schema, scaler: Scaler, settings: Settings, device: torch.device
    ) -> None:
        self.table, self.schema, self.scaler = without_future(table, schema.targets), schema, scaler
        self.settings, self.device = settings, device
        self.n_targets, self.repairs = len(schema.targets), schema.repairs(settings)
        lengths = np.array([len(series.times) for series in self.table.series])
        self.starts = np.concatenate([[0], np.cumsum(lengths + settings.pred_len)])
        self.ends = self.starts[:-1] + lengths

        values = torch.zeros(self.starts[-1], len(table.columns))
        is_present = torch.zeros_like(values, dtype=torch.bool)
        for i, (start, stop) in enumerate(zip(self.starts, self.starts[1:], strict=False)):
            scaled = self._scaled(table.series[i].values[: stop - start], i)
            rows = slice(start, start + len(scaled))
            is_present[rows] = ~scaled.isnan()
            values[rows] = scaled if is_present[rows].all() else filled_forward(scaled)
        self.values, self.is_present = values.to(device), is_present.to(device)
        self.observed = self.is_present[:, -self.n_targets :]
        self.marks = calendar_marks(self._seconds(), schema, settings).to(device)
        self._starts = torch.from_numpy(self.starts).to(device)
        self._units = torch.from_numpy(np.stack([scaler.mean, scaler.deviation])).to(device)

    def _scaled(self, values: np.ndarray, series: int) -> Tensor:
        scaled = self.scaler.scale(values, series)
        is_missing = np.isnan(values)
        usable = (np.isfinite(scaled) | is_missing).all(0)
        if not (usable := usable & np.isfinite(self.scaler.deviation[series])).all():
            name = self.table.columns[usable.argmin()]
            raise UserError(f"column {name!r} has values too large or too small to scale")
        return torch.from_numpy(scaled)

    def for_fitting(self, lengths: Sequence[int]) -> "Windows":
        """With only so many rows of each series, and their stray and missing cells filled in."""
        if not self.repairs:
            return self
        clean, season = copy.copy(self), self.settings.season or 1
        clean.values, clean.observed = (
            torch.zeros_like(self.values),
            torch.zeros_like(self.observed),
        )
        clean.is_present = torch.ones_like(self.is_present)
        for start, length in zip(self.starts, lengths, strict=False):
            rows = slice(start, start + length)
            values = self.values[rows].where(self.is_present[rows], torch.nan)
            values[stray_cells(values, season)] = torch.nan
            clean.observed[rows] = ~values[:, -self.n_targets :].isnan()
            clean.values[rows] = filled(values[None], season)[0] if values.isnan().any() else values
        return clean

    def stray_note(self) -> list[str]:
        """The note, if any, that names the cells which fitting and forecasting pass over."""
        cells, season = [], self.settings.season or 1
        for series in self.table.series if self.repairs else ():
            place = "" if series.name is None else f" of {series.name!r}"
            for row, column in stray_cells(torch.tensor(series.values), season).nonzero().tolist():
                name, time = self.table.columns[column], self.table.as_written(series.times[[row]])
                cells.append(f"{series.values[row, column]:g} in {name!r}{place} at {time[0]}")
        note = "The model passes over cells far outside the rest of their column; scores keep them"
        return [f"{note}: {joined(cells, most=5)}"] if cells else []

    def is_nonnegative(self) -> Tensor:
        """For each target, whether no observed value is below zero."""
        rows = torch.arange(len(self.values), device=self.device)
        is_negative = self.values[:, -self.n_targets :] < self._zero(rows)[:, 0]
        return ~(is_negative & self.observed).any(0)

    def _seconds(self) -> Tensor:
        times, clock = self.times, self.table.clock
        if self.settings.model == HYBRID and clock and isinstance(clock.zone, str):
            # Daily patterns follow local time. Bare UTC offsets give no rule for later files.
            times = clock.local(times).tz_localize(None)
        return epoch_seconds(times)

    @cached_property
    def times(self) -> pd.Index:
        """Of each row, as origins count them."""
        future, steps = self.table.future_times, self.settings.pred_len
        first, *rest = (one.times.append(future(one, steps)) for one in self.table.series)
        return first.append(rest)

    def times_of(self, rows: Tensor) -> pd.Index:
        """As the file would write them."""
        return self.table.as_written(self.times[rows.cpu().numpy()])

    def ids_of(self, rows: Tensor) -> dict[str, np.ndarray]:
        """The cells of the columns that name each row's series."""
        cells = np.array([series.ids for series in self.table.series], object)
        return dict(
            zip(self.table.id_columns, cells[self.series_of(rows).cpu().numpy()].T, strict=True)
        )

    @cached_property
    def ages(self) -> list[np.ndarray]:
        targets = (series.values[:, -self.n_targets :] for series in self.table.series)
        return [rows_since_value(values) for values in targets]

    def origins(self, rows: Sequence[range], partial: bool = True) -> Tensor:
        """Of every usable window that forecasts within the given rows of each series.

        With `partial`, a model that repairs its history takes partial windows if there is no other.
        """
        for find in (usable_origins, partial_origins)[: 1 + (partial and self.repairs)]:
            each = zip(self.starts, self.ages, rows, strict=False)
            found = np.concatenate(
                [start + find(ages, part, self.settings) for start, ages, part in each]
            )
            if len(found):
                break
        return torch.from_numpy(found).to(self.device)

    def is_whole(self, origins: Tensor) -> Tensor:
        """Whether each has `seq_len` rows behind it."""
        return origins - self._starts[self.series_of(origins)] >= self.settings.seq_len

    def sampled(self, origins: Tensor, most: int | None = None) -> Tensor:
        """At most `max_windows`, or else `most`: one from each equal stretch of the origins.

        Its place there is random, since every n-th window could fall on one time of day.
        """
        settings, count = self.settings, len(origins)
        if most is None:
            values = self.n_targets * (settings.seq_len + settings.pred_len)
            bound = int(np.clip(_MOST_SCORED_VALUES // values, *_SCORED_WINDOWS))
            most = count if settings.data in PUBLISHED else bound
        most = max(most, 1) if settings.max_windows is None else settings.max_windows
        if not 0 < most < count:
            return origins
        edges = np.arange(most + 1) * count // most
        return origins[np.random.RandomState(0).randint(edges[:-1], edges[1:]).tolist()]

    def batches(self, origins: Tensor) -> Sequence[Tensor]:
        """For evaluation. The hybrid is so small that larger batches save it much overhead."""
        factor = 4 if self.settings.model == HYBRID else 1
        return origins.split(factor * self.settings.batch_size) if len(origins) else ()

    def inputs(self, origins: Tensor) -> Window:
        seq_len, n_known = self.settings.seq_len, len(self.schema.known)
        rows = self.rows(origins, -seq_len, self.settings.pred_len)
        past, future = rows[:, :seq_len], rows[:, seq_len:]
        history, known = self._cut(self.values, past), self._cut(self.values[:, :n_known], future)
        if self.repairs:
            history = history.where(
                self._cut(self.is_present, past) & self._is_own(past, origins), torch.nan
            )
            known = known.where(self._cut(self.is_present[:, :n_known], future), torch.nan)
        return Window(history, self._cut(self.marks, rows), known, self._zero(origins))

    def at(self, origins: Tensor, offsets: Tensor) -> Tensor:
        """The targets at these offsets from each origin, or NaN before its series starts."""
        rows = origins[:, None] + offsets
        targets = self._cut(self.values[:, -self.n_targets :], rows)
        return targets.where(self._is_own(rows, origins), torch.nan)

    def truth(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """The values `[B,pred_len,targets]`, and whether the file has each."""
        rows = self.rows(origins, 0, self.settings.pred_len)
        return self._cut(self.values[:, -self.n_targets :], rows), self._cut(self.observed, rows)

    def future(self, origins: Tensor) -> Tensor:
        """The same values, with NaN for those that are missing."""
        return torch.where(*self.truth(origins)[::-1], torch.nan)

    def in_file(self, origin: int, start: int) -> np.ndarray:
        """The targets as the file has them, from `start` rows after `origin` to the horizon."""
        number, row = self.locate(origin)
        values, rows = (
            self.table.series[number].values,
            np.arange(row + start, row + self.settings.pred_len),
        )
        found = values[rows.clip(0, len(values) - 1), -self.n_targets :]
        return np.where(((rows >= 0) & (rows < len(values)))[:, None], found, np.nan)

    def rows(self, origins: Tensor, start: int, stop: int) -> Tensor:
        return origins[:, None] + torch.arange(start, stop, device=self.device)

    def _cut(self, columns: Tensor, rows: Tensor) -> Tensor:
        return columns.index_select(0, rows.flatten().clamp(min=0)).unflatten(0, rows.shape)

    def _is_own(self, rows: Tensor, origins: Tensor) -> Tensor:
        return (rows >= self._starts[self.series_of(origins), None])[..., None]

    def _zero(self, origins: Tensor) -> Tensor:
        mean, deviation = self.units(origins)
        return (-mean / deviation).float()

    def series_of(self, origins: Tensor) -> Tensor:
        return torch.bucketize(origins, self._starts, right=True) - 1

    def locate(self, origin: int) -> tuple[int, int]:
        """The series, and the row within it."""
        series = int(np.searchsorted(self.starts, origin, side="right")) - 1
        return series, origin - int(self.starts[series])

    def units(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' mean and deviation: float64 `[B,1,targets]`."""
        mean, deviation = self._units[:, self.series_of(origins), None, -self.n_targets :]
        return mean, deviation

    def unscaled(self, scaled: Tensor, origins: Tensor) -> np.ndarray:
        """`[B,steps,targets,...]` in the file's units."""
        return self.scaler.unscale(scaled.cpu().numpy(), self.series_of(origins).cpu().numpy())


def calendar_marks(seconds: Tensor, schema: Schema, settings: Settings) -> Tensor:
    if settings.model == HYBRID:
        return cycle_marks(seconds, schema.cycles)
    return time_marks(seconds, settings.embed, schema.freq)


def thinned(origins: Tensor, most: int) -> Tensor:
    """A fixed random choice, in order. Every n-th window could fall on one time of day."""
    if len(origins) <= most:
        return origins
    chosen = np.random.RandomState(0).permutation(len(origins))[:most]
    return origins[torch.from_numpy(np.sort(chosen)).to(origins.device)]
