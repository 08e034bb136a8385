"""Finds the column or columns that give each row's time."""

import re

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import find_name
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, as_text, distinct, is_filled
from informer_fast.forecast.reading.context import Context, hinted_columns
from informer_fast.forecast.reading.dates import Stamps
from informer_fast.forecast.reading.numeric_times import is_counter, parts_among
from informer_fast.forecast.reading.time_reader import TimeReader, Times
from informer_fast.forecast.reading.vocabulary import (
    CLOCK_NAMES,
    COUNTER_NAMES,
    PARTS,
    Kind,
    fold,
    is_only_time_name,
    is_time_name,
)

_FINER = 1.5  # a column refines the time if it multiplies the distinct times by this


def find_times(cells: Cells, context: Context) -> Times:
    given, hinted = context.options.time_col, context.hints.get("time_columns")
    if given == ("none",) and "none" not in cells.names:
        return Times([])
    reader = TimeReader(cells, context)
    if given:
        return reader.read([find_name(name, cells.names) for name in given])
    if hinted is not None and (found := hinted_columns(hinted, cells.names)) is not None:
        return reader.read(found) if found else Times([])

    names = [name for name in cells.names if reader.kinds[name] is not Kind.BLANK]
    dated = [n for n in names if reader.kinds[n] is Kind.DATE and not reader.is_clock(n)]
    parts = parts_among({name: reader.samples[name] for name in names})
    candidates = _candidates(reader, names, dated, list(parts.values()))
    for name in candidates:
        if (stamps := reader.stamps(name)) is not None:
            times = _refine(reader, [name], stamps, dated)
            _check_rivals(cells, times.columns, dated)
            return times
    if parts:
        times = reader.read(list(parts.values()))
        if times.stamps is not None and parts.keys() & {"day", "day_of_year"}:
            return _refine(reader, times.columns, times.stamps, [])
        return times
    if context.options.date_format and candidates:
        return reader.read(candidates[:1])
    return _without_dates(reader, names)


def _candidates(
    reader: TimeReader, names: list[str], dated: list[str], parts: list[str]
) -> list[str]:
    """The columns that may hold whole times, the likeliest first."""
    named = [name for name in names if is_time_name(name)]
    # Beside a year and a month, a short number is no time of its own.
    first = [name for name in names[:1] if not parts or len(reader.samples[name][0]) > 5]
    ranked = [
        *(name for name in named if fold(name) == "date"),
        *(n for n in first if n in dated or re.fullmatch(r"\d{8}", reader.samples[n][0])),
        *(name for name in named if is_only_time_name(name)),
        *(name for name in named if name in dated),
        *dated,
        *named,
        *first,
    ]
    ranked = [n for n in dict.fromkeys(ranked) if n not in parts and not reader.is_clock(n)]
    # A date that never changes is that of the export.
    return sorted(ranked, key=lambda name: len(set(reader.samples[name])) == 1)


def _refine(reader: TimeReader, columns: list[str], stamps: Stamps, dated: list[str]) -> Times:
    """Where dates repeat, other columns may give the time of day."""
    wall, count = stamps.wall[~np.isnat(stamps.wall)], _count(stamps)
    if count == len(wall) or (wall != wall.astype("datetime64[D]")).any():
        return Times(columns, stamps)
    names = [name for name in reader.cells.names if name not in columns]
    following = reader.cells.names[reader.cells.names.index(columns[-1]) + 1 :][:1]
    clocks = [n for n in names if reader.is_clock(n) and (is_time_name(n) or n in following)]
    hours = [name for name in names if fold(name) in PARTS["hour"] | CLOCK_NAMES]
    minutes = [name for name in names if fold(name) in PARTS["minute"] - {"min"}]
    for extra in [*([name] for name in clocks), *([name, *minutes[:1]] for name in hours)]:
        finer = reader.with_clock(stamps, extra)
        gain = _count(finer) / count
        # A clock recurs from day to day, and a measured time such as sunrise does not.
        recurs = extra[0] in hours or len(distinct(reader.cells[extra[0]])[1]) < 4 * gain
        if finer.are_mostly_read and gain > _FINER and (recurs or is_time_name(extra[0])):
            return Times([*columns, *extra], finer)
    for name in (name for name in dated if name in names and is_only_time_name(name)):
        if (whole := reader.stamps(name)) is not None and _count(whole) > _FINER * count:
            return Times([name], whole)
    return Times(columns, stamps)


def _count(stamps: Stamps) -> int:
    return len(pd.unique(stamps.wall[~np.isnat(stamps.wall)]))


def _check_rivals(cells: Cells, columns: list[str], dated: list[str]) -> None:
    """Refuses to choose where another column of dates has as good a claim."""
    name = columns[0]
    for other in (other for other in dated if other not in columns):
        ours, theirs = (as_text(cells[one]) for one in (name, other))
        if fold(re.sub(r"\.\d+$", "", other)) == fold(name):  # as of tables side by side
            differs = (ours.to_numpy() != theirs.to_numpy()) & is_filled(theirs)
            is_rival = differs.any() and re.search(r"\(column \d+\)$|\.\d+$", other)
        else:
            is_finer = len(distinct(theirs)[1]) > _FINER * len(distinct(ours)[1])
            is_rival = is_finer and len(columns) == 1 and not is_only_time_name(name)
        if is_rival:
            raise UserError(
                f"{name!r} and {other!r} both hold times, and they differ; choose one with "
                "--time_col, and the columns that belong to it with --cols"
            )


def _without_dates(reader: TimeReader, names: list[str]) -> Times:
    for name in names:
        if reader.kinds[name] is Kind.NUMBER:
            is_named = is_time_name(name) or not COUNTER_NAMES.isdisjoint(fold(name).split())
            if is_named and is_counter(counts := reader.numbers(name)):
                return Times([name], counts=counts)
        elif is_only_time_name(name) or reader.is_clock(name) or _may_be_dates(reader, name):
            return reader.read([name])  # which fails, and says on which line
    return Times([])


def _may_be_dates(reader: TimeReader, name: str) -> bool:
    """Rows must not pass for dateless only because their dates are spelled strangely."""
    if name != reader.cells.names[0] and not is_time_name(name):
        return False
    has_numbers = all(len(re.findall(r"\d+", text)) > 1 for text in reader.samples[name][:5])
    return has_numbers and 2 * len(distinct(reader.cells[name])[1]) > len(reader.cells)
