"""Which rows train, validate and test, and which windows they hold.

A window's *origin* is the first row that it forecasts. Each series is split by its own rows.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from informer_fast.forecast.data.datasets import DATASETS
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings

PARTS = ("training", "validation", "test")


class Split(NamedTuple):
    """The row at which each part ends."""

    train: int
    validation: int
    test: int

    def parts(self) -> list[range]:
        return [range(a, b) for a, b in zip((0, *self), self, strict=False)]

    def holds(self, seq_len: int, pred_len: int) -> bool:
        return all(max(rows.start, seq_len) + pred_len <= rows.stop for rows in self.parts())


def split_rows(rows: int, data: str = "custom") -> Split:
    if not (ends := DATASETS[data].ends):
        return Split(int(rows * 0.7), rows - int(rows * 0.2), rows)
    if rows < ends[-1]:
        raise UserError(
            f"the split of --data {data} needs {ends[-1]} rows, and the file has {rows}; "
            "use --data custom for other files"
        )
    return Split(*ends)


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


def window_counts(
    splits: Sequence[Split], ages: Sequence[np.ndarray], settings: Settings
) -> np.ndarray:
    """`[series, parts]`."""
    each = zip(splits, ages, strict=True)
    return np.array([[len(usable_origins(a, r, settings)) for r in s.parts()] for s, a in each])


def explain_no_windows(part: str, splits: Sequence[Split], settings: Settings) -> str:
    seq_len, pred_len = settings.seq_len, settings.pred_len
    lengths = f"--seq_len {seq_len} and --pred_len {pred_len}"
    split = max(splits, key=lambda split: split.test)
    if split.holds(seq_len, pred_len):
        return (
            f"the {part} rows hold no window: {lengths} need {seq_len + pred_len} rows in which "
            f"no more than {longest_gap(settings)} in a row are missing. Lower those lengths, or "
            "raise --max_gap to fill longer gaps from the past"
        )
    most_ahead = min(pred_len, split.train // 2, *(len(rows) for rows in split.parts()[1:]))
    most_history = min(seq_len, split.train - most_ahead)
    if most_history < seq_len:  # leave more than one window to learn from
        most_history = (most_history + 1) // 2
    # Only what must change: naming a history that was chosen for the user would pin it.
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
