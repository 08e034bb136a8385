"""Finds the column or columns that give each row's time, and reads them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, as_text, distinct, is_text, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.dates import Stamps, parse_clocks, parse_format, parse_text
from informer_fast.forecast.reading.numbers import NumberReader
from informer_fast.forecast.reading.numeric_times import (
    from_number,
    from_parts,
    hours_of,
    is_counter,
    parts_among,
)
from informer_fast.forecast.reading.vocabulary import (
    CLOCK_NAMES,
    COUNTER_NAMES,
    PARTS,
    Kind,
    fold,
    is_only_time_name,
    is_time_name,
    usual_kind,
)
from informer_fast.forecast.table import find_name, listed


@dataclass(frozen=True)
class Times:
    columns: list[str]  # none if the rows simply follow each other
    stamps: Stamps | None = None
    counts: np.ndarray | None = None  # float64, for a column that counts and has no dates

    def __getitem__(self, rows: np.ndarray) -> "Times":
        stamps = None if self.stamps is None else self.stamps[rows]
        return Times(self.columns, stamps, None if self.counts is None else self.counts[rows])


def read_times(cells: Cells, context: Context) -> Times:
    given, hinted = context.options.time_col, context.hints.get("time_columns")
    if given == ("none",) and "none" not in cells.names:
        return Times([])
    finder = _Finder(cells, context)
    if given:
        return finder.read([find_name(name, cells.names) for name in given])
    if hinted is not None and set(hinted) <= set(cells.names):
        return finder.read(hinted) if hinted else Times([])
    return finder.find()


class _Finder:
    def __init__(self, cells: Cells, context: Context) -> None:
        self._cells, self._context = cells, context
        self._numbers = NumberReader(cells, context)
        self._samples = {name: sample(cells[name], 15) for name in cells.names}
        self._kinds = {name: usual_kind(texts) for name, texts in self._samples.items()}

    def find(self) -> Times:
        names = [name for name in self._cells.names if self._kinds[name] is not Kind.BLANK]
        dated = [n for n in names if self._kinds[n] is Kind.DATE and not self._is_clock(n)]
        named = sorted(
            (name for name in names if is_time_name(name)),
            key=lambda name: (fold(name) != "date", not is_only_time_name(name)),
        )
        parts = parts_among({name: self._samples[name] for name in names})
        if self._context.options.date_format:
            candidates = [*named, *names[:1], *dated]
        else:
            # Numbers in the first column may be years, if nothing else gives the time.
            candidates = [*(n for n in named if n in dated or is_only_time_name(n)), *dated]
            candidates += [] if parts else [*named, *names[:1]]
        candidates = [name for name in dict.fromkeys(candidates) if not self._is_clock(name)]
        candidates.sort(key=lambda name: len(set(self._samples[name])) == 1)  # an export's date

        for name in candidates:
            if (stamps := self._stamps(name, is_sure=False)) is not None:
                return self._refine(Times([name], stamps), dated)
        if parts:
            times = Times(list(parts.values()), self._from_parts(parts))
            return self._refine(times, []) if parts.keys() & {"day", "day_of_year"} else times
        if self._context.options.date_format and candidates:
            return self.read(candidates[:1])
        return self._without_dates(names)

    def read(self, names: list[str]) -> Times:
        """Columns that are known to give the time."""
        first, *rest = names
        if rest and (stamps := self._joined(names)) is not None:
            return Times(names, stamps)
        parts = parts_among({name: self._samples[name] for name in names})
        if not parts and rest and all(re.fullmatch(r"\d{4}", t) for t in self._samples[first][:3]):
            parts = dict(zip(PARTS, names, strict=False))
        if parts and len(names) > 1:
            stamps = self._from_parts(parts)
            rest = [name for name in names if name not in parts.values()]
        elif (found := self._stamps(first, is_sure=True, has_clock=bool(rest))) is not None:
            stamps = found
        elif not rest:
            return Times(names, counts=self._numbers.read(first).values)
        else:
            raise UserError(f"column {first!r} holds no dates; give --time_col the date first")
        if len(rest) > 3:
            raise UserError(f"the columns {listed(names)} do not make a time; see --date_format")
        return Times(names, self._with_clock(stamps, rest))

    def _stamps(self, name: str, is_sure: bool, has_clock: bool = False) -> Stamps | None:
        """None if the column has no dates, which is never said of text that `is_sure`."""
        column, context = self._cells[name], self._context
        if pa.types.is_timestamp(column.type):
            return _from_typed(pd.DatetimeIndex(column.to_pandas()))
        if date_format := context.options.date_format or context.hints.get("date_format"):
            stamps = self._formatted(name, date_format)
            if _mostly_read(stamps) or (is_sure and context.options.date_format):
                context.conventions["date_format"] = date_format
                return stamps
            if context.options.date_format:
                return None
        if self._kinds[name] is Kind.NUMBER:
            return from_number(name, self._numbers.read(name).values, is_sure, context)
        has_clock = has_clock or any(map(self._is_clock, self._cells.names))
        stamps = parse_text(
            as_text(column), lambda r: self._cells.quote(name, r), context, has_clock
        )
        return stamps if is_sure or self._kinds[name] is Kind.DATE or _mostly_read(stamps) else None

    def _joined(self, names: list[str]) -> Stamps | None:
        """The columns read as one text, if there is a format that covers them all."""
        date_format = self._context.options.date_format or self._context.hints.get("date_format")
        if not date_format or (self._is_clock(names[1]) and _lacks_clock(date_format)):
            return None
        texts = [as_text(self._cells[name]) for name in names]
        stamps = parse_format(pc.binary_join_element_wise(*texts, " "), date_format)
        if not _mostly_read(stamps):
            return None
        self._context.conventions["date_format"] = date_format
        return stamps

    def _formatted(self, name: str, date_format: str) -> Stamps:
        stamps = parse_format(as_text(self._cells[name]), date_format)
        clocks = [other for other in self._cells.names if self._is_clock(other)]
        if _mostly_read(stamps) or not clocks or _lacks_clock(date_format):
            return stamps
        # The format covers the clock's column too, which is added later as for any date.
        return parse_format(as_text(self._cells[name]), re.split(r"\s*%[HI]", date_format)[0])

    def _from_parts(self, parts: dict[str, str]) -> Stamps:
        return Stamps(from_parts({part: self._cells[name] for part, name in parts.items()}))

    def _refine(self, times: Times, dated: list[str]) -> Times:
        """Where dates repeat, other columns may give the time of day."""
        assert times.stamps is not None
        wall = times.stamps.wall[~np.isnat(times.stamps.wall)]
        if (wall != wall.astype("datetime64[D]")).any() or (count := len(pd.unique(wall))) == len(
            wall
        ):
            return times
        names = [name for name in self._cells.names if name not in times.columns]
        for name in (name for name in dated if name in names and is_only_time_name(name)):
            finer = self._stamps(name, is_sure=True)
            if finer is not None and len(pd.unique(finer.wall)) > 1.5 * count:
                return Times([name], finer)

        following = self._cells.names[self._cells.names.index(times.columns[-1]) + 1 :][:1]
        clocks = [n for n in names if self._is_clock(n) and (is_time_name(n) or n in following)]
        hours = [name for name in names if fold(name) in PARTS["hour"] | CLOCK_NAMES]
        minutes = [name for name in names if fold(name) in PARTS["minute"] - {"min"}]
        for extra in [*([name] for name in clocks), *([name, *minutes[:1]] for name in hours)]:
            finer = self._with_clock(times.stamps, extra)
            if _mostly_read(finer) and len(pd.unique(finer.wall)) > 1.5 * count:
                return Times([*times.columns, *extra], finer)
        return times

    def _with_clock(self, stamps: Stamps, names: list[str]) -> Stamps:
        wall = stamps.wall
        for name, per_hour in zip(names, (1, 60, 3600), strict=False):
            if self._is_clock(name):
                wall = wall + parse_clocks(as_text(self._cells[name]))
            else:
                wall = wall + hours_of(self._numbers.read(name).values, per_hour)
        return Stamps(wall, stamps.offsets, stamps.zone)

    def _is_clock(self, name: str) -> bool:
        clock = r"(1899-12-3\d )?\d\d?([:h]\d\d(?!\S*\s+\S*\d{4})| ?[ap]m$)"
        found = [bool(re.match(clock, text, re.IGNORECASE)) for text in self._samples[name]]
        return 2 * sum(found) > len(found)

    def _without_dates(self, names: list[str]) -> Times:
        for name in names:
            if self._kinds[name] is Kind.NUMBER:
                is_named = is_time_name(name) or not COUNTER_NAMES.isdisjoint(fold(name).split())
                if is_named and is_counter(counts := self._numbers.read(name).values):
                    return Times([name], counts=counts)
            elif is_only_time_name(name) or self._is_clock(name) or self._may_be_dates(name):
                return self.read([name])  # which fails, and says on which line
        return Times([])

    def _may_be_dates(self, name: str) -> bool:
        """Rows must not pass for dateless only because their dates are spelled strangely."""
        if name != self._cells.names[0] and not is_time_name(name):
            return False
        column = self._cells[name]
        has_numbers = all(len(re.findall(r"\d+", text)) > 1 for text in self._samples[name][:5])
        return has_numbers and is_text(column) and 2 * len(distinct(column)[1]) > len(column)


def _lacks_clock(date_format: str) -> bool:
    return not re.search("%[HI]", date_format)


def _mostly_read(stamps: Stamps) -> bool:
    return bool(np.isnat(stamps.wall).mean() < 0.5)


def _from_typed(times: pd.DatetimeIndex) -> Stamps:
    wall = times.tz_localize(None).to_numpy("datetime64[us]")
    if times.tz is None:
        return Stamps(wall)
    offsets = wall - times.tz_convert(None).to_numpy("datetime64[us]")
    return Stamps(wall, offsets, str(times.tz) if "/" in str(times.tz) else None)
