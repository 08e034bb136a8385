"""A scaled table on a device, from which windows are cut by indexing, so that none is stored."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import rows_since_value, usable_origins
from informer_fast.forecast.data.table import Table
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.time_marks import cycle_marks, time_marks

# From origins `[B]` to a scaled forecast `[B,pred_len,targets]`.
Forecaster = Callable[[Tensor], Tensor]


class Windows:
    """The series lie end to end, each followed by `pred_len` empty rows for its future.

    An origin is the row at which a window's forecast starts; methods take int64 `[B]` of them.
    `table` has the schema's columns, in its order.
    """

    def __init__(
        self, table: Table, schema: Schema, scaler: Scaler, settings: Settings, device: torch.device
    ) -> None:
        self.table, self.schema, self.scaler = table, schema, scaler
        self.settings, self.device = settings, device
        self.n_targets = len(schema.targets)
        lengths = np.array([len(series.times) for series in table.series])
        self.starts = np.concatenate([[0], np.cumsum(lengths + settings.pred_len)])
        self.ends = self.starts[:-1] + lengths

        values = np.zeros((self.starts[-1], len(table.columns)), np.float32)
        observed = np.zeros((self.starts[-1], self.n_targets), bool)
        for i, series in enumerate(table.series):
            rows = slice(self.starts[i], self.ends[i])
            values[rows] = self._scaled(i)
            observed[rows] = ~np.isnan(series.values[:, -self.n_targets :])
        self.values = torch.from_numpy(values).to(device)
        self.targets = self.values[:, -self.n_targets :]
        self.observed = torch.from_numpy(observed).to(device)
        self.marks = torch.from_numpy(self._marks()).to(device)
        self._starts = torch.from_numpy(self.starts).to(device)
        self._units = torch.from_numpy(np.stack([scaler.mean, scaler.deviation])).to(device)

    def _scaled(self, series: int) -> np.ndarray:
        """A missing cell takes the last value before it, or else the column's mean."""
        values = self.table.series[series].values
        scaled = self.scaler.scale(values, series)
        is_missing = np.isnan(values)
        usable = (np.isfinite(scaled) | is_missing).all(0)
        if not (usable := usable & np.isfinite(self.scaler.deviation[series])).all():
            name = self.table.columns[usable.argmin()]
            raise UserError(f"column {name!r} has values too large or too small to scale")
        return pd.DataFrame(scaled).ffill().fillna(0).to_numpy() if is_missing.any() else scaled

    def _marks(self) -> np.ndarray:
        times = self.all_times()
        if self.settings.model != HYBRID:
            return time_marks(times, self.settings.embed, self.schema.freq)
        if self.table.clock and isinstance(self.table.clock.zone, str):
            # People keep to the local clock. Bare offsets give no rule for it in other files.
            times = pd.DatetimeIndex(self.table.as_written(times)).tz_localize(None)
        return cycle_marks(times, self.schema.cycles)

    @cached_property
    def times(self) -> list[pd.Index]:
        """Of each series, with its future."""
        future, steps = self.table.future_times, self.settings.pred_len
        return [series.times.append(future(series, steps)) for series in self.table.series]

    def all_times(self) -> pd.Index:
        """The time of each row, as origins count them."""
        return self.times[0].append(self.times[1:])

    @cached_property
    def ages(self) -> list[np.ndarray]:
        targets = (series.values[:, -self.n_targets :] for series in self.table.series)
        return [rows_since_value(values) for values in targets]

    def origins(self, rows: Sequence[range]) -> Tensor:
        """Of every usable window that forecasts within the given rows of each series."""
        each = zip(self.starts, self.ages, rows, strict=False)
        found = [start + usable_origins(ages, part, self.settings) for start, ages, part in each]
        return torch.from_numpy(np.concatenate(found)).to(self.device)

    def batches(self, origins: Tensor) -> Sequence[Tensor]:
        """For evaluation. The hybrid is so small that larger batches save it much overhead."""
        factor = 4 if self.settings.model == HYBRID else 1
        return origins.split(factor * self.settings.batch_size) if len(origins) else ()

    def history(self, origins: Tensor) -> Tensor:
        return self.values[self.rows(origins, -self.settings.seq_len, 0)]

    def inputs(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """The history `[B,seq_len,columns]`, and the marks of the history and of the future."""
        rows = self.rows(origins, -self.settings.seq_len, self.settings.pred_len)
        return self.history(origins), self.marks[rows]

    def truth(self, origins: Tensor) -> tuple[Tensor, Tensor]:
        """The values `[B,pred_len,targets]`, and whether the file has each."""
        rows = self.rows(origins, 0, self.settings.pred_len)
        return self.targets[rows], self.observed[rows]

    def rows(self, origins: Tensor, start: int, stop: int) -> Tensor:
        return origins[:, None] + torch.arange(start, stop, device=self.device)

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


def thinned(origins: Tensor, most: int) -> Tensor:
    """A fixed random choice, in order. Every n-th window could fall on one time of day."""
    if len(origins) <= most:
        return origins
    chosen = np.random.RandomState(0).permutation(len(origins))[:most]
    return origins[torch.from_numpy(np.sort(chosen)).to(origins.device)]
