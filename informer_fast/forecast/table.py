"""Reads a clean CSV: a header, evenly spaced times, and a number in every cell that is used.

Anything else is refused with its line and cause. Nothing is guessed or repaired.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.datasets import DATASETS
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings


@dataclass(frozen=True)
class Table:
    time_column: str
    times: pd.DatetimeIndex
    step: str  # a pandas frequency
    columns: list[str]
    targets: list[str]  # the columns to forecast, which are the last of `columns`
    values: np.ndarray  # float64 [rows, columns]

    def schema(self) -> dict[str, Any]:
        return {
            "time_column": self.time_column,
            "start": self.times[0].isoformat(),
            "end": self.times[-1].isoformat(),
            "step": self.step,
            "rows": len(self.times),
            "columns": self.columns,
            "targets": self.targets,
        }

    def summary(self) -> str:
        targets = "all of them" if self.targets == self.columns else _listed(self.targets)
        return (
            f"Data: {len(self.times)} rows from {self.times[0]} to {self.times[-1]}, "
            f"step {self.step}\nColumns: {_listed(self.columns)}; forecasting {targets}"
        )


def _listed(names: list[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def read_table(path: Path, settings: Settings) -> Table:
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    try:
        time_column, cells = _read_cells(path)
        times = _parse_times(cells.pop(time_column), settings.date_format)
        step = _find_step(times)
        columns, targets = _choose_columns(list(cells.columns), settings)
        values = np.column_stack([_parse_numbers(cells[name]) for name in columns])
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return Table(time_column, pd.DatetimeIndex(times), step, columns, targets, values)


def _read_csv(path: Path, **options: Any) -> pd.DataFrame:
    try:
        return pd.read_csv(path, compression=None, skipinitialspace=True, **options)
    except UnicodeDecodeError:
        raise UserError("it is not UTF-8 text; save it as CSV in UTF-8") from None
    except pd.errors.EmptyDataError:
        raise UserError("line 1 is empty, but must name the columns") from None
    except pd.errors.ParserError as error:
        raise UserError(
            f"its lines do not all fit the header on line 1 ({str(error).strip()}). "
            "Cells must be separated by commas, with a point for decimals"
        ) from None


def _read_cells(path: Path) -> tuple[str, pd.DataFrame]:
    """The time column's name, and the cells indexed by their line."""
    # Read as data, the header is not renamed, and a longer row below it is an error.
    top = _read_csv(path, header=None, nrows=2, dtype=str, na_filter=False, skip_blank_lines=False)
    names = [str(name).strip() for name in top.iloc[0]]
    if len(names) < 2:
        raise UserError(
            f"line 1 must name a time column and others, separated by commas, not {names[0]!r}"
        )
    if "" in names:
        raise UserError(f"column {names.index('') + 1} has no name on line 1; name or remove it")
    if repeated := _first_repeated(names):
        raise UserError(f"two columns are named {repeated!r}")
    time_column = next((name for name in names if name.lower() == "date"), names[0])
    if time_column[0].isdigit():
        raise UserError(f"line 1 must name the columns, but starts with {time_column!r}")

    options = {"skip_blank_lines": False, "low_memory": False}
    cells = _read_csv(path, header=0, names=names, dtype={time_column: str}, **options)
    cells.index += 2
    return time_column, cells.dropna(how="all")


def _first_repeated(names: Sequence[str]) -> str | None:
    index = pd.Index(names)
    return next(iter(index[index.duplicated()]), None)


def _parse_times(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Local times; if the file gives UTC offsets, all are taken at that of its first row."""
    if len(cells) < 3:
        raise UserError(f"it has {len(cells)} rows of data, too few to train on")
    cells = cells.str.strip()
    if cells.isna().any():
        raise UserError(f"line {_first_line(cells.isna())} has no time in column {cells.name!r}")
    if date_format is not None and "%" not in date_format:
        raise UserError(f"--date_format must look like '%d/%m/%Y %H:%M', not {date_format!r}")
    pattern = date_format or "ISO8601"
    try:
        times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(f"--date_format {date_format!r} is not valid: {error}") from None
    if times.isna().any():
        line = _first_line(times.isna())
        cause = (
            f"does not match --date_format {date_format!r}"
            if date_format
            else "is not an ISO time such as 2024-01-31 23:00. Times go in the first column or "
            "one named date. For another spelling, say whether the day or the month comes first, "
            "as in --date_format '%d/%m/%Y %H:%M'"
        )
        raise UserError(f"line {line}: {cells[line]!r} in column {cells.name!r} {cause}")
    offset = pd.to_datetime(cells.iloc[0], format=pattern).utcoffset()
    return times.dt.tz_localize(None) + (offset or timedelta(0))


def _find_step(times: pd.Series) -> str:
    if (repeats := times.duplicated()).any():
        line = _first_line(repeats)
        raise UserError(
            f"line {line} repeats the time {times[line]}; the file must hold one series, "
            "with one row for each time"
        )
    gaps = times.diff().iloc[1:]
    if (backwards := gaps < timedelta(0)).any():
        line = _first_line(backwards)
        raise UserError(
            f"line {line}: {times[line]} is earlier than the row above; sort the rows, oldest first"
        )
    if step := _regular_step(times):
        return step
    # Even steps may have uneven lengths, as months do, so look for where the pattern first breaks.
    last = bisect_left(range(len(times)), True, 2, key=lambda i: not _regular_step(times[: i + 1]))
    if last == 2 and gaps.iloc[0] != gaps.mode().iloc[0]:
        last = 1  # three rows are the fewest that show a pattern
    line = times.index[last]
    raise UserError(
        f"the times are not evenly spaced: line {line} ({times[line]}) comes {gaps[line]} after "
        f"the row above, and the usual step is {gaps.mode().iloc[0]}; fill the gaps or resample"
    )


def _regular_step(times: pd.Series) -> str | None:
    """pandas infers a step from a few statistics, so the grid that it implies is checked."""
    index = pd.DatetimeIndex(times, freq="infer")
    if index.freq is None:
        return None
    grid = pd.date_range(index[0], periods=len(index), freq=index.freq)
    return index.freqstr if (grid == index).all() else None


def _first_line(wrong: pd.Series) -> int:
    return wrong.index[int(wrong.argmax())]


def _choose_columns(names: list[str], settings: Settings) -> tuple[list[str], list[str]]:
    """The input columns and the targets. As published, the target column goes last."""
    target = settings.target or DATASETS[settings.data].target
    chosen = list(settings.cols or names)
    if repeated := _first_repeated(chosen):
        raise UserError(f"--cols names {repeated!r} twice")
    has_target = settings.target is not None or settings.features != "M" or target in chosen
    for flag, wanted in (("--cols", chosen), ("--target", [target] if has_target else [])):
        if unknown := [name for name in wanted if name not in names]:
            raise UserError(f"it has no column {unknown[0]!r}; {flag} may name {_listed(names)}")
    if settings.features == "S":
        return [target], [target]
    if has_target:
        chosen = [*(name for name in chosen if name != target), target]
    return chosen, chosen if settings.features == "M" else [target]


def _parse_numbers(cells: pd.Series) -> np.ndarray:
    is_numeric = cells.dtype.kind in "iuf"
    numbers = cells if is_numeric else pd.to_numeric(cells.astype(str).str.strip(), errors="coerce")
    values = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    wrong = np.flatnonzero(~np.isfinite(values))
    if len(wrong):
        cell, line = cells.iloc[wrong[0]], cells.index[wrong[0]]
        cause = "is missing" if pd.isna(cell) else f"is {str(cell)!r}, not a finite number"
        raise UserError(
            f"line {line}: the value of column {cells.name!r} {cause} ({len(wrong)} of its "
            f"{len(cells)} values cannot be used); correct it, or choose columns with --cols"
        )
    return values
