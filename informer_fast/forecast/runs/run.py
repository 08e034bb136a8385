"""A finished run, opened from its folder, and what it can do with further data."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from informer_fast.forecast.data.repair import stray_cells
from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.data.splits import longest_gap, split_rows, without_future
from informer_fast.forecast.data.table import Table, listed
from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.models.linear import fit_ridge
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.reading import ReadOptions, read_table
from informer_fast.forecast.results.backtest import backtest_frame
from informer_fast.forecast.results.evaluation import Evaluation
from informer_fast.forecast.results.future import forecast_frame, forecast_future
from informer_fast.forecast.runs.export import describe, onnx_bytes
from informer_fast.forecast.runs.folder import check_output, checksums, write_file
from informer_fast.forecast.runs.record import Record, sort_options
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.training.devices import choose_device, isolated

Data = pd.DataFrame | pd.Series | str | os.PathLike[str]
Log = Callable[[str], None]


def name_of(data: Data) -> str:
    return Path(data).name if isinstance(data, str | os.PathLike) else type(data).__name__


def read(
    data: Data,
    options: dict[str, Any],
    hints: dict[str, Any] | None = None,
    **named: Sequence[str],
) -> Table:
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if not isinstance(data, pd.DataFrame | str | os.PathLike):
        raise UserError(f"the data must be a pandas DataFrame or a path, not {name_of(data)}")
    source = data if isinstance(data, pd.DataFrame) else Path(data)
    return read_table(source, ReadOptions(**options), hints, **named)


def own_scaler(table: Table, lengths: list[int], settings: Settings, schema: Schema) -> Scaler:
    """From so many rows of each series. The default model leaves their stray cells out."""
    rows = [series.values[:n] for series, n in zip(table.series, lengths, strict=True)]
    if schema.repairs(settings):
        rows = [
            np.where(stray_cells(torch.tensor(x), settings.season or 1), np.nan, x) for x in rows
        ]
    return Scaler.fit(rows)


def silent(_: str) -> None:
    pass


def print_notes(text: str) -> None:
    """Of all that the command prints, what a caller in Python must not miss."""
    for line in text.splitlines():
        if line.startswith("Note: "):
            print(line, file=sys.stderr)


class Run:
    """Opening one reads JSON and safetensors only, so it runs no code from the folder.

    Attributes:
        folder: where it is saved.
        metrics: the content of its metrics.json.
        record: its settings, schema, splits and scaler.
        network: the model that ships, in evaluation mode.
        scored: the model before it was refitted on the test rows, if it was; else the same.
    """

    def __init__(
        self, folder: str | os.PathLike[str], device: torch.device | str | None = None
    ) -> None:
        self.folder, self.device = Path(folder), choose_device(device)
        if not (self.folder / "run.json").is_file():
            is_unfinished = Path(f"{self.folder.resolve()}.unfinished").is_dir()
            hint = "; finish it by repeating its command with --resume" if is_unfinished else ""
            raise UserError(f"{folder} is not a run: it has no run.json{hint}")
        try:
            self.metrics = json.loads((self.folder / "metrics.json").read_bytes())
            content = json.loads((self.folder / "run.json").read_bytes())
            self.record = Record.from_json(content, self.metrics)
            found = checksums(self.folder)
            for name, checksum in content.get("checksums", {}).items():  # from format 3 on
                if found.get(name) != checksum:
                    raise ValueError(f"{name} is missing, or has changed since it was saved")
            # The kernel that trained it may not exist here.
            self.settings = replace(self.record.settings, backend="auto")
            self.network = self._load("model")
            is_refitted = self.record.schema.refitted_to is not None
            self.scored = self._load("scored") if is_refitted else self.network
        except UserError as error:
            raise UserError(f"the run {folder} cannot be opened: {error}") from None
        except (ValueError, LookupError, TypeError, RuntimeError, safetensors.SafetensorError) as e:
            raise UserError(f"the run {folder} is damaged: {type(e).__name__}: {e}") from None

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def predict(self, data: Data, *, say: Log | None = print_notes, **options: Any) -> pd.DataFrame:
        """The `pred_len` steps after the last target of each series, in the data's own units.

        Args:
            say: is given each line that the command would print; None for silence.
            options: those for reading, and `max_gap`.
        """
        say = say or silent
        table, settings = self._read(data, options, say)
        windows = self._windows(table, settings, [len(s.times) for s in table.series], say)
        with isolated(self.device):
            return forecast_frame(windows, *forecast_future(self.network, windows, say))

    def evaluate(
        self,
        data: Data,
        report: str | os.PathLike[str] | None = None,
        *,
        say: Log | None = print_notes,
        **options: Any,
    ) -> dict[str, Any]:
        """Scores, as in metrics.json, on every window outside the period that the run learned from.

        Args:
            report: where to write them as an HTML page too.
            say, options: as for `predict`, and `max_windows`.
        """
        if report is not None:
            self.check_output(Path(report), data)
        say = say or silent
        network, windows, origins, notes, is_unseen = self._past(data, options, say)
        if not (windows.repairs or (self.folder / "linear.safetensors").is_file()):
            network.baseline_ridge = self._refitted_ridge(windows)
            if network.baseline_ridge is None:
                notes.append(
                    "This run kept no linear baseline, which needs the rows it trained on."
                )
                say(f"Note: {notes[-1]}")
        with isolated(self.device):
            result = Evaluation.run(network, windows, origins, say is not silent)
            if report is not None:
                notes += windows.table.notes
                page = result.report(name_of(data), self.record.compute, notes, self.metrics)
                write_file(Path(report), page)
        return result.metrics() | {"unseen": is_unseen}

    def backtest(
        self, data: Data, *, stride: int = 1, say: Log | None = print_notes, **options: Any
    ) -> pd.DataFrame:
        """The forecasts that `evaluate` scores, beside the truth, in the data's own units.

        Args:
            stride: the rows from one forecast's origin to the next.
            say, options: as for `evaluate`.
        """
        say = say or silent
        network, windows, origins, *_ = self._past(data, options, say)
        with isolated(self.device):
            return backtest_frame(network, windows, origins, stride, say)

    def export(
        self, out: str | os.PathLike[str], *, say: Log | None = print_notes
    ) -> dict[str, str]:
        """Writes the forecast as an ONNX file, and returns what its inputs and output hold."""
        self.check_output(Path(out))
        if self.settings.use_amp:
            (say or silent)("Note: the file computes in float32, and predict in bfloat16")
        with isolated(self.device):
            write_file(Path(out), onnx_bytes(self.network, self.record))
        return describe(self.record)

    def check_output(self, path: Path, data: Data | None = None) -> None:
        """The training file is known by its rows, so it may have been moved, edited or extended."""
        check_output(path, data, self.folder)
        if not path.is_file():  # reading a pipe would empty it
            return
        try:
            table = self.read(path, asdict(self.record.reading))
        except (UserError, OSError):
            return
        schema, learned = self.record.schema, sum(s.validation for s in self.record.splits)
        each = zip(schema.known_series(table), table.series, strict=True)
        found = sum(len(schema.learned_rows(n, s.times)) for n, s in each if n is not None)
        if 2 * found >= learned:
            raise UserError(f"writing {path} would replace the data that the run was trained on")

    def read(self, data: Data, options: dict[str, Any]) -> Table:
        """`data` with the run's columns. How the run's own file was read settles any doubt."""
        schema = self.record.schema
        # Naming the columns keeps a fault in any other from mattering.
        cols = {"cols": tuple(schema.file_columns()), "repeats": self.record.reading.repeats}
        return schema.conform(
            read(data, cols | options, schema.conventions, targets=schema.targets)
        )

    def scaler_for(self, table: Table, own: Scaler) -> Scaler:
        """The run's scaler for the series that it knows, and their `own` for the others."""
        numbers, ours = self.record.schema.known_series(table), self.record.scaler
        rows = [number or 0 for number in numbers]
        is_known = np.array([number is not None for number in numbers])
        return Scaler(ours.mean[rows], ours.deviation[rows]).where(is_known[:, None], own)

    def _load(self, name: str) -> Network:
        with isolated(self.device):
            network = build_network(self.settings, self.record.schema)
        network.load_weights(self._tensors(name))
        if (self.folder / "linear.safetensors").is_file():
            network.baseline_ridge = self._tensors("linear")["ridge"].to(self.device)
        return network.to(self.device).eval()

    def _tensors(self, name: str) -> dict[str, torch.Tensor]:
        return safetensors.torch.load((self.folder / f"{name}.safetensors").read_bytes())

    def _read(self, data: Data, options: dict[str, Any], say: Log) -> tuple[Table, Settings]:
        changes, reading = sort_options(options)
        if fixed := (changes.keys() - {"max_gap", "max_windows"}) | (reading.keys() & {"cols"}):
            raise UserError(f"--{min(fixed)} was fixed when the run was trained")
        table = self.read(data, reading)
        say(table.summary())
        return table, replace(self.settings, **changes)

    def _windows(
        self, table: Table, settings: Settings, fitted_rows: list[int], say: Log
    ) -> Windows:
        series = list(zip(table.series, self.record.schema.known_series(table), strict=True))
        if new := [one.name or "unnamed" for one, number in series if number is None]:
            say(f"Note: new series are scaled by their own rows: {listed(new)}")
        scaler = self.scaler_for(
            table, own_scaler(table, fitted_rows, settings, self.record.schema)
        )
        windows = Windows(table, self.record.schema, scaler, settings, self.device)
        for note in windows.stray_note():
            say(f"Note: {note}")
        return windows

    def _past(
        self, data: Data, options: dict[str, Any], say: Log
    ) -> tuple[Network, Windows, torch.Tensor, list[str], bool]:
        """The weights and windows to test, notes on them, and whether they are new to the run."""
        table, settings = self._read(data, options, say)
        past = without_future(table, self.record.schema.targets).series
        fitted_rows = [split_rows(len(series.times)).train for series in past]
        windows, notes = self._windows(table, settings, fitted_rows, say), []
        network, origins = self.network, self._unseen_origins(windows, fitted_rows, refitted=True)
        if not len(origins) and self.scored is not network:
            network, origins = (
                self.scored,
                self._unseen_origins(windows, fitted_rows, refitted=False),
            )
            notes.append(
                "The weights that ship have learned these rows, so these are the forecasts of the "
                "weights from before that refit."
            )
        every = windows.origins([range(len(series.times)) for series in past])
        if not (is_unseen := len(origins) > 0):
            origins = every
            notes.append(
                "Every window lies in the period that the run learned from. If this is the same "
                "data, the scores are better than new data would give."
            )
        elif len(origins) < len(every):
            notes.append(
                f"{len(origins)} of the file's {len(every)} windows count. The others forecast "
                "times (or, without dates, row numbers) that the run learned from, that scale a "
                "new series, or that follow a published split."
            )
        if not len(origins):
            raise UserError(
                f"the file holds no window: the run needs {settings.seq_len + settings.pred_len} "
                f"rows in which no more than {longest_gap(settings)} in a row are missing"
            )
        for note in notes:
            say(f"Note: {note}")
        return network, windows, origins, notes, is_unseen

    def _unseen_origins(
        self, windows: Windows, fitted_rows: list[int], refitted: bool
    ) -> torch.Tensor:
        schema, table = self.record.schema, windows.table
        before, after = [], []
        each = zip(table.series, schema.known_series(table), fitted_rows, strict=True)
        for series, number, fitted in each:
            seen = (
                range(fitted)
                if number is None
                else schema.learned_rows(number, series.times, refitted)
            )
            end = len(series.times)
            if number is not None and self._is_own_file(number, end, seen):
                end = self.record.splits[number].test  # a published split leaves rows over
            before.append(range(seen.start))
            after.append(range(seen.stop, end))
        is_last_resort = self.scored is self.network or not refitted
        found = windows.origins(before, partial=False), windows.origins(after, is_last_resort)
        return torch.cat(found).sort().values

    def _is_own_file(self, number: int, rows: int, seen: range) -> bool:
        schema, split = self.record.schema, self.record.splits[number]
        return rows == schema.rows and seen == range(split.validation) and rows >= split.test

    def _refitted_ridge(self, windows: Windows) -> torch.Tensor | None:
        """Format 1 kept none, but its one series may start with the rows that gave it."""
        split, (series, *others) = self.record.splits[0], windows.table.series
        if others or self.record.schema.learned_rows(0, series.times) != range(split.validation):
            return None
        train, validation = (windows.origins([rows]) for rows in split.parts()[:2])
        return fit_ridge(windows, train, validation) if len(train) and len(validation) else None
