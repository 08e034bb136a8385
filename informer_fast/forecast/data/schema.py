"""What a run expects of a table: its columns and their roles, and its step."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.data.datasets import DATASETS
from informer_fast.forecast.data.splits import Split
from informer_fast.forecast.data.table import Table, fold, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.time_marks import freq_of, learnable_cycles, step_seconds

Time = str | float  # ISO 8601, or a number for rows without dates


@dataclass(frozen=True)
class Schema:
    time_column: str | None
    id_column: str | None
    start: Time
    end: Time
    step: str | None
    rows: int  # of the longest series
    columns: list[str]  # as the network reads them: the targets come last
    targets: list[str]
    file_order: list[str]  # the targets in the order of the file
    freq: str  # the published letter for `step`
    cycles: list[str]  # of the calendar, for the hybrid
    series: list[str | None]
    learned_from: list[list[Time]]  # for each series, its first training and last validation time
    conventions: dict[str, Any]  # the reader's hints for later files

    @classmethod
    def of(
        cls, table: Table, columns: list[str], targets: list[str], splits: list[Split]
    ) -> "Schema":
        facts = table.describe()
        return cls(
            time_column=table.time_columns[0] if len(table.time_columns) == 1 else None,
            id_column=table.id_column,
            start=facts["start"],
            end=facts["end"],
            step=table.step,
            rows=facts["rows"],
            columns=columns,
            targets=targets,
            file_order=[name for name in table.columns if name in targets],
            freq=freq_of(table.step),
            cycles=learnable_cycles(table.step, max(split.train for split in splits)),
            series=[series.name for series in table.series],
            learned_from=[
                [_plain(series.times[0]), _plain(series.times[max(split.validation - 1, 0)])]
                for series, split in zip(table.series, splits, strict=True)
            ],
            conventions=table.conventions,
        )

    def conform(self, table: Table) -> Table:
        """`table` with this schema's columns, matched by name, if it has them and the same step."""
        if _step_kind(table.step) != _step_kind(self.step):
            theirs, ours = (f"step {s}" if s else "no dates" for s in (table.step, self.step))
            raise UserError(f"the file has {theirs}, but the run was trained on rows with {ours}")
        try:
            found = [table.find_column(name) for name in self.columns]
        except UserError as error:
            raise UserError(f"the run needs {listed(self.columns)}, but {error}") from None
        if len(set(found)) < len(found):
            raise UserError(f"the run needs {listed(self.columns)}, each as a column of its own")
        indices = [table.columns.index(name) for name in found]
        if indices != list(range(len(table.columns))):
            series = [replace(one, values=one.values[:, indices]) for one in table.series]
            table = replace(table, series=series)
        return replace(table, columns=self.columns)

    def known_series(self, table: Table) -> list[int | None]:
        """For each of the table's series, its number in the run, if it is there."""
        if len(self.series) == len(table.series) == 1 and None in (*self.series, table.id_column):
            return [0]
        exact = {name: number for number, name in enumerate(self.series)}
        names = [series.name for series in table.series]
        # Another spelling counts only if it is that of one series on each side.
        ours, theirs = (Counter(map(_label_key, side)) for side in (self.series, names))
        keys = enumerate(map(_label_key, self.series))
        alike = {key: number for number, key in keys if ours[key] == theirs[key] == 1}
        return [exact.get(name, alike.get(_label_key(name))) for name in names]

    def learned_rows(self, number: int, times: pd.Index) -> range:
        """Which of these times lie in the period that series `number` was learned from."""
        first, last = (pd.Timestamp(t) if self.step else t for t in self.learned_from[number])
        return range(int(times.searchsorted(first)), int(times.searchsorted(last, side="right")))


def choose_columns(
    table: Table, splits: list[Split], given: Mapping[str, Any], features: str
) -> tuple[list[str], list[str], list[str]]:
    """The inputs, the targets among them, and the columns that have nothing to learn from.

    As published, the target column goes last.
    """
    default_target = DATASETS[given.get("data", "custom")].target
    target = None
    if "target" in given:
        target = table.find_column(given["target"])
    elif default_target in table.columns:
        target = default_target
    elif len(table.columns) == 1:
        target = table.columns[0]
    elif features != "M":
        raise UserError(f"--features {features} needs --target, one of {listed(table.columns)}")

    training_rows = (s.values[: split.train] for s, split in zip(table.series, splits, strict=True))
    is_empty = np.all([np.isnan(values).all(0) for values in training_rows], axis=0)
    empty = [name for name, flag in zip(table.columns, is_empty, strict=True) if flag]
    if target in empty or is_empty.all():
        raise UserError(f"column {target or empty[0]!r} has no value in the training rows")
    last = [target] if target else []
    if features == "S":
        return last, last, []
    columns = [name for name in table.columns if name != target and name not in empty] + last
    return columns, columns if features == "M" else last, empty


def _label_key(name: str | None) -> str | None:
    """Exports differ in letter case, and write 7 as 7.0 or 007."""
    return name and re.sub(r"^0*(\d+)(\.0*)?$", r"\1", fold(name))


def _step_kind(step: str | None) -> tuple[str, float] | None:
    """Weeks that end on other days, or months stamped at their other end, are the same step."""
    if step is None:
        return None
    freq, seconds = freq_of(step), step_seconds(step)
    return freq, round(seconds / (30.44 * 86400)) if freq == "m" else seconds


def _plain(time: Any) -> Time:
    return time.isoformat() if isinstance(time, pd.Timestamp) else float(time)
