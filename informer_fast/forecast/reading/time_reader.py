"""Reads each row's time from columns that are taken to give it, whatever their kind."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.data.table import listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, as_text, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.dates import Stamps, parse_clocks, parse_format, parse_text
from informer_fast.forecast.reading.numbers import NumberReader
from informer_fast.forecast.reading.numeric_times import (
    from_number,
    from_parts,
    hours_of,
    parts_among,
)
from informer_fast.forecast.reading.vocabulary import PARTS, Kind, usual_kind

_CLOCK = re.compile(r"(1899-12-3\d )?\d\d?([:h]\d\d(?!\S*\s+\S*\d{4})| ?[ap]m$)", re.IGNORECASE)
_DOTTED_CLOCK = re.compile(r"\d\d?\.[0-5]\d\.[0-5]\d")  # only beside a date, which it resembles


@dataclass(frozen=True)
class Times:
    columns: list[str]  # none if the rows simply follow each other
    stamps: Stamps | None = None
    counts: np.ndarray | None = None  # float64, for a column that counts and has no dates

    def __getitem__(self, rows: np.ndarray) -> "Times":
        stamps = None if self.stamps is None else self.stamps[rows]
        return Times(self.columns, stamps, None if self.counts is None else self.counts[rows])


class TimeReader:
    def __init__(self, cells: Cells, context: Context) -> None:
        self.cells, self.context = cells, context
        self.samples = {name: sample(cells[name], 15) for name in cells.names}
        self.kinds = {name: usual_kind(texts) for name, texts in self.samples.items()}
        self._format = context.options.date_format or context.hints.get("date_format")

    def read(self, names: list[str]) -> Times:
        """Whole times; or a date or its parts, followed by a clock or by its parts."""
        first, *rest = names
        if rest and (stamps := self._joined(names)) is not None:
            return Times(names, stamps)
        parts = parts_among({name: self.samples[name] for name in names})
        if not parts and rest and all(re.fullmatch(r"\d{4}", t) for t in self.samples[first][:3]):
            parts = dict(zip(PARTS, names, strict=False))
        if parts:
            stamps = Stamps(from_parts({part: self.cells[name] for part, name in parts.items()}))
            rest = [name for name in names if name not in parts.values()]
        elif (stamps := self.stamps(first, is_sure=True, has_clock=bool(rest))) is None:
            if rest:
                raise UserError(f"column {first!r} holds no dates; give --time_col the date first")
            return Times(names, counts=self.numbers(first))
        if len(rest) > 3:
            raise UserError(f"the columns {listed(names)} do not make a time; see --date_format")
        return Times(names, self.with_clock(stamps, rest))

    def stamps(self, name: str, is_sure: bool = False, has_clock: bool = False) -> Stamps | None:
        """None if the column has no dates, which is never said of text that `is_sure`."""
        column, context = self.cells[name], self.context
        if pa.types.is_timestamp(column.type):
            return _from_typed(pd.DatetimeIndex(column.to_pandas()))
        if self._format:
            stamps = self._formatted(name, self._format)
            if stamps.are_mostly_read or (is_sure and context.options.date_format):
                context.conventions["date_format"] = self._format
                return stamps
            if context.options.date_format:
                return None
        if self.kinds[name] is Kind.NUMBER:
            return from_number(name, self.numbers(name), is_sure, context)
        has_clock = has_clock or any(map(self.is_clock, self.cells.names))
        stamps = parse_text(as_text(column), self.cells.quoter(name), context, has_clock)
        return (
            stamps if is_sure or self.kinds[name] is Kind.DATE or stamps.are_mostly_read else None
        )

    def with_clock(self, stamps: Stamps, names: list[str]) -> Stamps:
        """Adds a clock, or hours, minutes and seconds."""
        wall = stamps.wall
        for name, per_hour in zip(names, (1, 60, 3600), strict=False):
            if self.is_clock(name) or self._mostly(name, _DOTTED_CLOCK):
                wall = wall + parse_clocks(as_text(self.cells[name]))
            else:
                wall = wall + hours_of(self.numbers(name), per_hour)
        return Stamps(wall, stamps.offsets, stamps.zone)

    def numbers(self, name: str) -> np.ndarray:
        return NumberReader(self.cells, self.context).read(name).values

    def is_clock(self, name: str) -> bool:
        return self._mostly(name, _CLOCK)

    def _mostly(self, name: str, pattern: re.Pattern[str]) -> bool:
        texts = self.samples[name]
        return 2 * sum(bool(pattern.match(text)) for text in texts) > len(texts)

    def _joined(self, names: list[str]) -> Stamps | None:
        """The columns read as one text, if there is a format that covers them all."""
        if not self._format:
            return None
        texts = [as_text(self.cells[name]) for name in names]
        stamps = parse_format(pc.binary_join_element_wise(*texts, " "), self._format)
        if not stamps.are_mostly_read:
            return None
        self.context.conventions["date_format"] = self._format
        return stamps

    def _formatted(self, name: str, date_format: str) -> Stamps:
        text = as_text(self.cells[name])
        stamps = parse_format(text, date_format)
        date_part = re.split(r"\s+%[HI]", date_format)[0]
        if stamps.are_mostly_read or not any(map(self.is_clock, self.cells.names)):
            return stamps
        return parse_format(text, date_part)  # the rest is for the clock, in a column of its own


def _from_typed(times: pd.DatetimeIndex) -> Stamps:
    wall = times.tz_localize(None).to_numpy("datetime64[us]")
    if times.tz is None:
        return Stamps(wall)
    offsets = wall - times.tz_convert(None).to_numpy("datetime64[us]")
    return Stamps(wall, offsets, getattr(times.tz, "key", None) or getattr(times.tz, "zone", None))
