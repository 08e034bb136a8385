"""A scaled table on a device, from which windows are cut by indexing, so that none is stored."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.forecast.data.datasets import PUBLISHED
from informer_fast.forecast.data.marks import cycle_marks, epoch_seconds, time_marks
from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import rows_since_value, usable_origins
from informer_fast.forecast.data.table import Table
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID, Settings

_MOST_SCORED_VALUES, _SCORED_WINDOWS = 2**28, (1000, 20_000)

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
        self.marks = calendar_marks(self._seconds(), schema, settings).to(device)
        self._starts = torch.from_numpy(self.starts).to(device)
        self._units = torch.from_numpy(np.stack([scaler.mean, scaler.deviation])).to(device)

    def _scaled(self, series: int) -> np.ndarray:
        values = self.table.series[series].values
        scaled = self.scaler.scale(values, series)
        is_missing = np.isnan(values)
        usable = (np.isfinite(scaled) | is_missing).all(0)
        if not (usable := usable & np.isfinite(self.scaler.deviation[series])).all():
            name = self.table.columns[usable.argmin()]
            raise UserError(f"column {name!r} has values too large or too small to scale")
        return filled_forward(torch.from_numpy(scaled)).numpy() if is_missing.any() else scaled

    def _seconds(self) -> Tensor:
        times, clock = self.times, self.table.clock
        if self.settings.model == HYBRID and clock and isinstance(clock.zone, str):
            # People keep to the local clock. Bare offsets give no rule for it in other files.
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

    def origins(self, rows: Sequence[range]) -> Tensor:
        """Of every usable window that forecasts within the given rows of each series."""
        each = zip(self.starts, self.ages, rows, strict=False)
        found = [start + usable_origins(ages, part, self.settings) for start, ages, part in each]
        return torch.from_numpy(np.concatenate(found)).to(self.device)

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


def calendar_marks(seconds: Tensor, schema: Schema, settings: Settings) -> Tensor:
    if settings.model == HYBRID:
        return cycle_marks(seconds, schema.cycles)
    return time_marks(seconds, settings.embed, schema.freq)


def filled_forward(scaled: Tensor) -> Tensor:
    """In `[..., rows, columns]`, a missing cell takes the last value before it, or else the mean.

    ONNX has no running maximum, so each column's n-th value goes to slot n, and is read from there.
    """
    is_known = ~scaled.isnan()
    counts, values = is_known.long().cumsum(-2), scaled.where(is_known, 0)
    slots = F.pad(torch.zeros_like(scaled), (0, 0, 0, 1))
    return slots.scatter(-2, counts.where(is_known, 0), values).gather(-2, counts)


def thinned(origins: Tensor, most: int) -> Tensor:
    """A fixed random choice, in order. Every n-th window could fall on one time of day."""
    if len(origins) <= most:
        return origins
    chosen = np.random.RandomState(0).permutation(len(origins))[:most]
    return origins[torch.from_numpy(np.sort(chosen)).to(origins.device)]
