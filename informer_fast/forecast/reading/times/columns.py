"""Finds the column or columns that give each row's time, and reads them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.data.table import find_name, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, distinct, is_filled
from informer_fast.forecast.reading.context import Context, hinted_columns
from informer_fast.forecast.reading.numbers import read_numbers
from informer_fast.forecast.reading.times import numeric
from informer_fast.forecast.reading.times.text import Times, parse_clocks, parse_format, parse_text
from informer_fast.forecast.reading.vocabulary import (
    CLOCK_NAMES,
    COUNTER_NAMES,
    PARTS,
    Kind,
    is_only_time_name,
    is_time_name,
    plain_words,
)

_FINER = 1.5  # a column refines the time if it multiplies the distinct times by this
_CLOCK = re.compile(r"(1899-12-3\d )?\d\d?([:h]\d\d(?!\S*\s+\S*\d{4})| ?[ap]m$)", re.IGNORECASE)
_DOTTED_CLOCK = re.compile(r"\d\d?\.[0-5]\d\.[0-5]\d")  # only beside a date, which it resembles


def find_times(cells: Cells, context: Context) -> tuple[list[str], Times]:
    given, hinted = context.options.time_col, context.hints.get("time_columns")
    if given == ("none",) and "none" not in cells.names:
        names: list[str] | None = []
    elif given:
        names = [find_name(name, cells.names) for name in given]
    else:
        names = None if hinted is None else hinted_columns(hinted, cells.names)
    names, times = _search(cells, context) if names is None else (names, None)
    times = times or _read(cells, names, context)

    context.conventions["time_columns"] = names
    context.unused.update(dict.fromkeys(names, "it gives the time"))
    if context.options.freq and not times.are_dates:
        raise UserError(
            f"--freq {context.options.freq} needs dates; leave it out, or see --time_col"
        )
    if not names:
        context.notes.append("Without a time column (see --time_col), rows count as even steps.")
    elif not times.are_dates:
        context.conventions["counts"] = names[0]
        context.notes.append(f"{names[0]!r} orders the rows, but holds no dates.")
    elif len(names) > 1:
        context.notes.append(f"The time is put together from {listed(names)}.")
    return names, times


def _search(cells: Cells, context: Context) -> tuple[list[str], Times | None]:
    """The time columns, and their times if these had to be read to tell."""
    samples = {n: texts for n, texts in cells.samples.items() if cells.kinds[n] is not Kind.BLANK}
    dated = [n for n in samples if cells.kinds[n] is Kind.DATE and not _is_clock(cells, n)]
    named = [name for name in samples if is_time_name(name)]
    parts = numeric.parts_among(samples)
    # Beside a year and a month, a short number is no time of its own.
    first = [name for name in list(samples)[:1] if not parts or len(samples[name][0]) > 5]
    ranked = [
        *(name for name in named if plain_words(name) == "date"),
        *(n for n in first if n in dated or re.fullmatch(r"\d{8}", samples[n][0])),
        *filter(is_only_time_name, named),
        *sorted(dated, key=lambda name: name not in named),
        *named,
        *first,
    ]
    ranked = [n for n in dict.fromkeys(ranked) if not (n in parts.values() or _is_clock(cells, n))]
    # A date that never changes is that of the export.
    for name in sorted(ranked, key=lambda name: len(set(samples[name])) == 1):
        if times := _dates(cells, name, context):
            columns, times = _refine(cells, [name], times, dated, context)
            _check_rivals(cells, columns, dated)
            return columns, times
    if parts.keys() & {"day", "day_of_year"}:
        columns = list(parts.values())
        return _refine(cells, columns, _read(cells, columns, context), [], context)
    if parts or (context.options.date_format and ranked):
        return list(parts.values()) or ranked[:1], None
    for name, texts in samples.items():
        if cells.kinds[name] is Kind.NUMBER:
            is_named = name in named or not COUNTER_NAMES.isdisjoint(plain_words(name).split())
            if is_named and numeric.is_counter(counts := read_numbers(cells, name, context).values):
                return [name], Times(counts)
            continue
        # Rows must not pass for dateless only because their dates are spelled strangely.
        has_numbers = all(re.search(r"\d\D+\d", text) for text in texts[:5])
        is_strange = name in first + named and has_numbers and 2 * len(set(texts)) > len(texts)
        if is_strange or is_only_time_name(name) or _is_clock(cells, name):
            return [name], None
    return [], None


def _refine(
    cells: Cells, columns: list[str], times: Times, dated: list[str], context: Context
) -> tuple[list[str], Times]:
    """Where dates repeat, other columns may give the time of day."""
    wall, count = times.wall[~np.isnat(times.wall)], _count(times)
    if count == len(wall) or (wall != wall.astype("datetime64[D]")).any():
        return columns, times
    names = [name for name in cells.names if name not in columns]
    following = cells.names[cells.names.index(columns[-1]) + 1 :][:1]
    clocks = [n for n in names if _is_clock(cells, n) and (is_time_name(n) or n in following)]
    hours = [name for name in names if plain_words(name) in PARTS["hour"] | CLOCK_NAMES]
    minutes = [name for name in names if plain_words(name) in PARTS["minute"] - {"min"}]
    for extra in [*([name] for name in clocks), *([name, *minutes[:1]] for name in hours)]:
        finer = _with_clock(cells, times, extra, context)
        gain = _count(finer) / count
        # A clock recurs from day to day, and a measured time such as sunrise does not.
        recurs = extra[0] in hours or len(distinct(cells[extra[0]])[1]) < 4 * gain
        if finer.are_mostly_read and gain > _FINER and (recurs or is_time_name(extra[0])):
            return [*columns, *extra], finer
    for name in (name for name in dated if name in names and is_only_time_name(name)):
        if (whole := _dates(cells, name, context)) and _count(whole) > _FINER * count:
            return [name], whole
    return columns, times


def _count(times: Times) -> int:
    return len(pd.unique(times.wall[~np.isnat(times.wall)]))


def _check_rivals(cells: Cells, columns: list[str], dated: list[str]) -> None:
    """Refuses to choose where another column of dates has as good a claim."""
    name = columns[0]
    for other in (other for other in dated if other not in columns):
        ours, theirs = cells.text(name), cells.text(other)
        stem = re.sub(r" \(column \d+\)$|\.\d+$", "", other)
        if stem != other and name.startswith(stem):  # as of tables side by side
            is_rival = ((ours.to_numpy() != theirs.to_numpy()) & is_filled(theirs)).any()
        else:
            is_finer = len(distinct(theirs)[1]) > _FINER * len(distinct(ours)[1])
            is_rival = is_finer and len(columns) == 1 and not is_only_time_name(name)
        if is_rival:
            raise UserError(
                f"{name!r} and {other!r} both hold times, and they differ; choose one with "
                "--time_col, and the columns that belong to it with --cols"
            )


def _read(cells: Cells, names: list[str], context: Context) -> Times:
    """Whole times; or a date or its parts, followed by a clock or by its parts."""
    if not names:
        return Times(np.zeros(len(cells)))
    first, *rest = names
    if rest and (times := _formatted(cells, names, context)):
        return times
    parts = numeric.parts_among({name: cells.samples[name] for name in names})
    if not parts and rest and all(re.fullmatch(r"\d{4}", t) for t in cells.samples[first][:3]):
        parts = dict(zip(PARTS, names, strict=False))
    if parts:
        times = Times(numeric.from_parts({part: cells[name] for part, name in parts.items()}))
        rest = [name for name in names if name not in parts.values()]
    else:
        times = _dates(cells, first, context, is_sure=True, has_clock=bool(rest))
    if len(rest) > (3 if times else 0):
        raise UserError(f"{listed(names)} do not make a time; give --time_col the date first")
    if times is None:
        return Times(read_numbers(cells, first, context).values)
    return _with_clock(cells, times, rest, context)


def _dates(
    cells: Cells, name: str, context: Context, is_sure: bool = False, has_clock: bool = False
) -> Times | None:
    """None if the column has no dates, which is never said of text that `is_sure`."""
    if pa.types.is_timestamp(cells.columns[name].type):
        index = pd.DatetimeIndex(cells[name].to_pandas())
        wall = index.tz_localize(None).to_numpy("M8[us]")
        offsets = wall - index.tz_convert(None).to_numpy("M8[us]") if index.tz else None
        return Times(wall, offsets, getattr(index.tz, "key", getattr(index.tz, "zone", None)))
    if times := _formatted(cells, [name], context):
        return times
    if date_format := context.options.date_format:
        return parse_format(cells.text(name), date_format) if is_sure else None
    if cells.kinds[name] is Kind.NUMBER:
        values = read_numbers(cells, name, context).values
        return numeric.from_number(name, values, is_sure, context)
    has_clock = has_clock or any(_is_clock(cells, other) for other in cells.names)
    times = parse_text(cells.text(name), lambda row: cells.quote(name, row), context, has_clock)
    return times if is_sure or cells.kinds[name] is Kind.DATE or times.are_mostly_read else None


def _formatted(cells: Cells, names: list[str], context: Context) -> Times | None:
    """The columns read as one text, if a format is known and fits."""
    if date_format := context.options.date_format or context.hints.get("date_format"):
        text = pc.binary_join_element_wise(*map(cells.text, names), " ")
        # The format's end may be for a clock, which has a column of its own.
        for pattern in (date_format, re.split(r"\s+%[HI]", date_format)[0]):
            if (times := parse_format(text, pattern)).are_mostly_read:
                context.conventions["date_format"] = date_format
                return times
    return None


def _with_clock(cells: Cells, times: Times, names: list[str], context: Context) -> Times:
    """Adds a clock, or hours, minutes and seconds."""
    wall = times.wall
    for name, per_hour in zip(names, (1, 60, 3600), strict=False):
        if _is_clock(cells, name) or _is_clock(cells, name, _DOTTED_CLOCK):
            wall = wall + parse_clocks(cells.text(name))
        else:
            wall = wall + numeric.hours_of(read_numbers(cells, name, context).values, per_hour)
    return Times(wall, times.offsets, times.zone)


def _is_clock(cells: Cells, name: str, pattern: re.Pattern[str] = _CLOCK) -> bool:
    texts = cells.samples[name]
    return 2 * sum(bool(pattern.match(text)) for text in texts) > len(texts)
