"""Splits and scales a table, and cuts windows from it by indexing, so that none is stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.forecast.datasets import DATASETS
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.table import Table
from informer_fast.forecast.time_marks import time_marks


class Split(NamedTuple):
    """The row at which each part ends. A window's *origin* is the first row that it forecasts."""

    train: int
    validation: int
    test: int

    def origins(self, settings: Settings) -> list[range]:
        """For each part, the origins of the windows whose forecast rows lie within it."""
        starts = (settings.seq_len, self.train, self.validation)
        return [range(a, b - settings.pred_len + 1) for a, b in zip(starts, self, strict=True)]


def split_rows(rows: int, settings: Settings) -> Split:
    lengths = f"--seq_len {settings.seq_len} and --pred_len {settings.pred_len}"
    if ends := DATASETS[settings.data].ends:
        split = Split(*ends)
        if rows < split.test:
            raise UserError(
                f"the split of --data {settings.data} needs {split.test} rows, and the file has "
                f"{rows}; use --data custom for other files"
            )
        if not all(split.origins(settings)):
            raise UserError(f"{lengths} do not fit the split of --data {settings.data}, {ends}")
        return split
    split = _split_by_shares(rows)
    if not all(split.origins(settings)):
        window = settings.seq_len + settings.pred_len
        at_least = max(rows, int(window / 0.7), 10 * settings.pred_len - 20)
        needed = next(n for n in count(at_least) if all(_split_by_shares(n).origins(settings)))
        raise UserError(
            f"the file has {rows} rows, too few: {lengths} need {needed}, so that the 70% for "
            "training, 10% for validation and 20% for testing each hold a window"
        )
    return split


def _split_by_shares(rows: int) -> Split:
    return Split(int(rows * 0.7), rows - int(rows * 0.2), rows)


@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "Scaler":
        """A constant column is only centred; its computed deviation would be rounding noise."""
        with np.errstate(all="ignore"):
            constant = np.ptp(values, axis=0) == 0
            return cls(values.mean(0), np.where(constant, 1.0, values.std(0)))

    def scale(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return ((values - self.mean) / self.deviation).astype(np.float32)

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """Back to the file's units, for as many of the last columns as `scaled` has."""
        width = scaled.shape[-1]
        return scaled * self.deviation[-width:] + self.mean[-width:]


class Windows:
    """One scaled series on a device. Each method cuts the windows at `origins`, int64 `[B]`."""

    def __init__(
        self, table: Table, scaler: Scaler, settings: Settings, freq: str, device: torch.device
    ) -> None:
        scaled = scaler.scale(table.values)
        usable = np.isfinite(scaled).all(0) & np.isfinite(scaler.deviation)
        if not usable.all():
            name = table.columns[usable.argmin()]
            raise UserError(f"column {name!r} has values too large or too small to scale")
        # Marks go on past the last row, for the window that forecasts beyond the file.
        future = pd.date_range(table.times[-1], periods=settings.pred_len + 1, freq=table.step)[1:]
        marks = [time_marks(times, settings.embed, freq) for times in (table.times, future)]
        self.values = torch.from_numpy(scaled).to(device)
        self.marks = torch.from_numpy(np.concatenate(marks)).to(device)
        self.targets = self.values[:, -len(table.targets) :]
        self.settings = settings
        self.device = device

    def batches(self, origins: range, size: int) -> Iterator[Tensor]:
        yield from torch.arange(origins.start, origins.stop, device=self.device).split(size)

    def model_inputs(self, origins: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        settings = self.settings
        past = self._rows(origins, -settings.seq_len, 0)
        history = self.values[past]
        known = history[:, settings.seq_len - settings.label_len :]
        x_dec = F.pad(known, (0, 0, 0, settings.pred_len), value=settings.padding)
        decoder_rows = self._rows(origins, -settings.label_len, settings.pred_len)
        return history, self.marks[past], x_dec, self.marks[decoder_rows]

    def target_history(self, origins: Tensor) -> Tensor:
        return self.targets[self._rows(origins, -self.settings.seq_len, 0)]

    def truth(self, origins: Tensor) -> Tensor:
        return self.targets[self._rows(origins, 0, self.settings.pred_len)]

    def _rows(self, origins: Tensor, start: int, stop: int) -> Tensor:
        return origins[:, None] + torch.arange(start, stop, device=self.device)
