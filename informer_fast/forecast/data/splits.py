"""Which rows train, validate and test, and which windows they hold.

A window's *origin* is the first row that it forecasts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from informer_fast.forecast.data.datasets import DATASETS
from informer_fast.forecast.data.table import Series, Table
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings

PARTS = ("training", "validation", "test")
FEWEST_WINDOWS = 100  # from which the default model trains its network
SPLIT_FLAGS = ("validation_from", "test_from")


class Split(NamedTuple):
    """The row at which each part ends."""

    train: int
    validation: int
    test: int

    def parts(self) -> list[range]:
        return [range(a, b) for a, b in zip((0, *self), self, strict=False)]

    def holds(self, seq_len: int, pred_len: int) -> bool:
        return all(max(rows.start, seq_len) + pred_len <= rows.stop for rows in self.parts())


def without_future(table: Table, targets: Sequence[str]) -> Table:
    """Each series up to its last row with a target."""
    columns, cut = [table.columns.index(name) for name in targets], []
    for one in table.series:
        has_target = ~np.isnan(one.values[:, columns]).all(1)
        end = len(has_target) - int(has_target[::-1].argmax())
        cut.append(
            replace(one, times=one.times[:end], values=one.values[:end], codes=one.codes[:end])
        )
    return replace(table, series=cut)


def split_rows(rows: int, data: str = "custom") -> Split:
    if not (ends := DATASETS[data].ends):
        return Split(int(rows * 0.7), rows - int(rows * 0.2), rows)
    if rows < ends[-1]:
        raise UserError(
            f"the split of --data {data} needs {ends[-1]} rows, and the file has {rows}; "
            "use --data custom for other files"
        )
    return Split(*ends)


def split_table(table: Table, given: Mapping[str, Any]) -> list[Split]:
    """All series are cut at the same times, or one's training rows would reveal another's test."""
    data, flags = given.get("data", "custom"), [given.get(flag) for flag in SPLIT_FLAGS]
    if DATASETS[data].ends:
        if any(flags):
            raise UserError(f"--data {data} has its own split; use --data custom to move it")
        return [split_rows(len(series.times), data) for series in table.series]
    groups = [table.series] if table.time_columns else [[series] for series in table.series]
    return [split for group in groups for split in _split_together(table, group, *flags)]


def _split_together(
    table: Table, group: list[Series], validation_from: str | None, test_from: str | None
) -> list[Split]:
    times = group[0].times.append([series.times for series in group[1:]]).sort_values()
    train, validation, rows = split_rows(len(times))
    # With one cut given, the other keeps the default proportion of the remaining rows.
    if validation_from:
        train = _rows_before(table.as_written(times), validation_from, "--validation_from")
        validation = train + (rows - train) // 3
    if test_from:
        validation = _rows_before(table.as_written(times), test_from, "--test_from")
        train = train if validation_from else validation * 7 // 8
    if train > validation:
        raise UserError("--validation_from must come before --test_from")

    def end(series: Series, cut: int) -> int:
        return int(series.times.searchsorted(times[cut])) if cut < rows else len(series.times)

    return [Split(*(end(series, cut) for cut in (train, validation, rows))) for series in group]


def _rows_before(times: pd.Index, cut: str, flag: str) -> int:
    """`cut` is a share of the rows, or a time. One without a UTC offset is on the file's clock."""
    number = pd.to_numeric(cut, errors="coerce")
    if 0 < number < 1:
        rows = int(len(times) * number)
    elif isinstance(times, pd.DatetimeIndex):
        time: Any = pd.to_datetime(cut, format="ISO8601", errors="coerce")
        if not (times.tz and time.tzinfo):
            times, time = times.tz_localize(None), time.tz_localize(None)
        rows = int((times < time).sum())
    else:
        rows = int((times < number).sum())
    if not 0 < rows < len(times):
        raise UserError(
            f"{flag} must be a share between 0 and 1, or a time between {times[0]} and "
            f"{times[-1]} and written like them, not {cut!r}"
        )
    return rows


def rows_since_value(targets: np.ndarray) -> np.ndarray:
    """For each row of `[rows, targets]`, how far back the last row with a value lies.

    It looks only backwards, so later rows never decide which earlier windows are used.
    """
    rows = np.arange(len(targets))
    return rows - np.maximum.accumulate(np.where(np.isnan(targets).all(1), -(2**40), rows))


def longest_gap(settings: Settings) -> int:
    """The most missing rows in a row that a window may hold."""
    if settings.max_gap is not None:
        return settings.max_gap
    return min(settings.seq_len // 2, max(settings.season or 1, 12))


def usable_origins(ages: np.ndarray, rows: range, settings: Settings) -> np.ndarray:
    """The windows that forecast within `rows`, have a value to forecast and hold no long gap.

    `ages` is the result of `rows_since_value`.
    """
    seq_len, pred_len = settings.seq_len, settings.pred_len
    origins = np.arange(max(rows.start, seq_len), rows.stop - pred_len + 1)
    in_gaps = np.concatenate([[0], np.cumsum(ages > longest_gap(settings))])
    is_whole = in_gaps[origins + pred_len] == in_gaps[origins - seq_len]
    return origins[is_whole & (ages[origins + pred_len - 1] < pred_len)]


def partial_origins(ages: np.ndarray, rows: range, settings: Settings) -> np.ndarray:
    """The windows that start within `rows`, whose history or horizon may lie partly outside."""
    origins = np.arange(max(rows.start, rows.stop // 2, 1), rows.stop)
    return origins[(ages[origins] == 0) & (settings.pred_len <= len(ages))]


def window_counts(
    splits: Sequence[Split], ages: Sequence[np.ndarray], settings: Settings, partial: bool = False
) -> np.ndarray:
    """`[series, parts]`."""
    find, each = partial_origins if partial else usable_origins, zip(splits, ages, strict=True)
    return np.array([[len(find(a, rows, settings)) for rows in s.parts()] for s, a in each])


def explain_no_windows(part: str, splits: Sequence[Split], settings: Settings) -> str:
    seq_len, pred_len = settings.seq_len, settings.pred_len
    lengths = f"--seq_len {seq_len} and --pred_len {pred_len}"
    split = max(splits, key=lambda split: split.test)
    if any(split.holds(seq_len, pred_len) for split in splits):
        return (
            f"the {part} rows hold no window: {lengths} need {seq_len + pred_len} rows in which "
            f"no more than {longest_gap(settings)} in a row are missing. Lower those lengths, or "
            "raise --max_gap to fill longer gaps from the past"
        )
    if (split := split_rows(split.test, settings.data)).holds(seq_len, pred_len):
        return (
            f"the {part} rows are too few for {lengths}; lower those, or move the split with "
            "--validation_from and --test_from"
        )
    most_ahead = min(pred_len, split.train // 2, *(len(rows) for rows in split.parts()[1:]))
    most_history = min(seq_len, split.train - most_ahead)
    if most_history < seq_len:  # leave more than one window to learn from
        most_history = (most_history + 1) // 2
    # Suggest only flags that must change, so that an automatic --seq_len stays automatic.
    fits = [f"--seq_len {most_history}"] * (most_history < seq_len)
    fits += [f"--pred_len {most_ahead}"] * (most_ahead < pred_len)
    fits += [f"--label_len {most_history // 2}"] * (settings.label_len > most_history)
    advice = f"; {' '.join(fits)} would fit" if most_ahead else ""
    if DATASETS[settings.data].ends:
        return f"{lengths} do not fit the split of --data {settings.data}, {tuple(split)}{advice}"
    at_least = max(split.test, int((seq_len + pred_len) / 0.7), 10 * pred_len - 20)
    needed = next(rows for rows in count(at_least) if split_rows(rows).holds(seq_len, pred_len))
    return (
        f"{'the file' if len(splits) == 1 else 'the longest series'} has {split.test} rows, too "
        f"few: {lengths} need {needed}, so that the 70% for training, 10% for validation and 20% "
        f"for testing each hold a window{advice}"
    )
