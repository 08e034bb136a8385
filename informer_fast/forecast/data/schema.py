"""What a run expects of a table: its columns and their roles, and its step."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.data.datasets import DATASETS
from informer_fast.forecast.data.marks import learnable_cycles
from informer_fast.forecast.data.splits import Split, without_future
from informer_fast.forecast.data.table import Series, Table, fold, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import HYBRID, Settings
from informer_fast.forecast.time_marks import freq_of, step_seconds

Time = str | float  # ISO 8601, or a number for rows without dates


@dataclass(frozen=True)
class Schema:
    time_column: str | None
    id_column: str | None
    start: Time
    end: Time
    step: str | None
    rows: int  # of the longest series
    columns: list[str]  # as the network reads them: the known ones first, the targets last
    targets: list[str]
    file_order: list[str]  # the targets in the order of the file
    rows_by_weekday: list[int] | None  # if some hours or days are closed
    zone: str | None  # the name of the times' zone, if it is known
    freq: str  # the published letter that chooses a published network's marks
    cycles: list[str]  # of the calendar, for the hybrid
    series: list[str | None]
    learned_from: list[list[Time]]  # for each series, the first training and last validation time
    conventions: dict[str, Any]  # the reader's hints for later files
    known: list[str] = field(default_factory=list)  # the columns whose future values are given
    categories: dict[str, list[str]] = field(default_factory=dict)  # each label is a column
    refitted_to: Time | None = None  # the last time that the shipped weights learned from
    is_legacy: bool = False  # whether the hybrid is that of format 2

    @classmethod
    def of(
        cls, table: Table, columns: list[str], targets: list[str], splits: list[Split]
    ) -> "Schema":
        facts, zone = table.describe(), table.clock and table.clock.zone
        each = zip(table.series, splits, strict=True)
        learned = [series.times[: split.validation] for series, split in each]
        if table.time_columns:  # the weights are shared, so any series' training times count
            learned = [learned[0].append(learned[1:])]
        periods = [[_plain(times.min()), _plain(times.max())] for times in learned]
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
            rows_by_weekday=table.rows_by_weekday(),
            zone=zone if isinstance(zone, str) else None,
            freq=freq_of(table.step),
            cycles=learnable_cycles(table.step, max(split.train for split in splits)),
            series=[series.name for series in table.series],
            learned_from=periods * (len(splits) // len(periods)),
            conventions=table.conventions,
        )

    def repairs(self, settings: Settings) -> bool:
        """Whether the model is today's default, which takes any history: short, gapped or wrong."""
        return settings.model == HYBRID and not self.is_legacy

    def file_columns(self) -> list[str]:
        """What a file must hold: the numeric columns, and the text ones."""
        indicators = set(indicator_names(self.categories))
        return [*(name for name in self.columns if name not in indicators), *self.categories]

    def conform(self, table: Table) -> Table:
        """`table` with this schema's columns, matched by name, if it has them and the same step."""
        if _step_kind(table.step) != _step_kind(self.step):
            theirs, ours = (f"step {s}" if s else "no dates" for s in (table.step, self.step))
            raise UserError(f"the file has {theirs}, but the run was trained on rows with {ours}")
        try:
            table = with_indicators(table, self.categories)
            found = [table.find_column(name) for name in self.columns]
        except UserError as error:
            raise UserError(f"the run needs {listed(self.file_columns())}, but {error}") from None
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
        # A differently spelled label matches only if the match is unique both ways.
        ours, theirs = (Counter(map(_label_key, side)) for side in (self.series, names))
        keys = enumerate(map(_label_key, self.series))
        alike = {key: number for number, key in keys if ours[key] == theirs[key] == 1}
        return [exact.get(name, alike.get(_label_key(name))) for name in names]

    def refitted_on(self, table: Table) -> "Schema":
        ends: list[Any] = [_plain(series.times[-1]) for series in table.series]
        return replace(self, refitted_to=max(ends + [last for _, last in self.learned_from]))

    def learned_period(self, number: int, refitted: bool) -> list[Time]:
        """For series `number`, that of the weights that ship or else of those that were scored."""
        first, last = self.learned_from[number]
        return [first, self.refitted_to if refitted and self.refitted_to is not None else last]

    def learned_rows(self, number: int, times: pd.Index, refitted: bool = False) -> range:
        period = self.learned_period(number, refitted)
        start, stop = (pd.Timestamp(time) if self.step else time for time in period)
        return range(int(times.searchsorted(start)), int(times.searchsorted(stop, side="right")))


def indicator_names(categories: Mapping[str, list[str]]) -> list[str]:
    return [f"{name}={label}" for name, labels in categories.items() for label in labels]


def with_indicators(table: Table, categories: Mapping[str, list[str]]) -> Table:
    """With a column of 0 and 1 for each label of these text columns, NaN where there is none."""
    if not categories:
        return table
    places = [list(table.categories).index(table.find_input(name)) for name in categories]
    sizes = [len(labels) for labels in categories.values()]
    labels = np.concatenate([np.arange(size) for size in sizes])

    def with_indicators(series: Series) -> Series:
        codes = series.codes[:, np.repeat(places, sizes)]
        indicators = np.where(np.isnan(codes), np.nan, codes == labels)
        return replace(series, values=np.hstack([series.values, indicators]))

    columns = table.columns + indicator_names(categories)
    return replace(
        table, series=[with_indicators(series) for series in table.series], columns=columns
    )


def choose_targets(table: Table, given: Mapping[str, Any], features: str) -> list[str]:
    """As published, the column that `--target` or `--data` names goes last."""
    named = list(dict.fromkeys(table.find_column(name) for name in given.get("target", ())))
    known = [table.find_input(name) for name in given.get("known", ())]
    if both := [name for name in named if name in known]:
        raise UserError(f"{listed(both)} cannot be both a --target and --known")
    rest = [name for name in table.columns if name not in named + known]
    if not named and (default := DATASETS[given.get("data", "custom")].target) in rest:
        named = [default]
    elif not named and features != "M" and len(rest) > 1:
        raise UserError(f"--features {features} needs --target, one of {listed(table.columns)}")
    if not (named or rest):
        raise UserError("every column is --known, so there is nothing to forecast")
    return named if named and features != "M" else [n for n in rest if n not in named] + named


def filled_in_future(table: Table, targets: list[str], pred_len: int) -> tuple[list[str], int]:
    """The columns that the rows after the file's last target mostly fill; and how many rows."""
    past = without_future(table, targets).series
    end = max(series.times[-1] for series in past)
    each = (
        (s, len(cut.times))
        for s, cut in zip(table.series, past, strict=True)
        if cut.times[-1] == end
    )
    futures = [np.hstack([s.values[n:], s.codes[n:]])[:pred_len] for s, n in each]
    is_filled = ~np.isnan(np.vstack(futures))
    counts = zip([*table.columns, *table.categories], is_filled.sum(0), strict=True)
    return [name for name, count in counts if 2 * count > len(is_filled)], max(map(len, futures))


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
