"""Reads times from text: ISO, a given format, or a spelling that the column itself settles."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Column, Quote, distinct, matches
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.numbers import cast_or_none
from informer_fast.forecast.reading.times.days import NOT_A_TIME, by_format, parse_days
from informer_fast.forecast.reading.times.spacing import DAY

_OFFSET = (
    r"(?i)^(?P<wall>.*[\dT ]\d\d?:?\d\d(?::?\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?) ?"
    r"(?P<offset>(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?|Z|UTC)(?: ?\(.*\)| UTC)?$"
)
_CLOCK = r"\d\d?[:h]\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.? ?m\b\.?)?|\d\d? ?[ap]m\b"
_DAY_AND_CLOCK = (
    r"(?i)^(?P<before>(?:.*?\d{4}:|.*?(?:\d[T-]|[ _,@]))??)" + f"(?P<clock>{_CLOCK})(?P<after>.*)$"
)
_RESPELLINGS = (
    (r"(\d{4},? +\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"(\d{4},? +\d\d?)\.(\d\d)$", r"\1:\2"),
    (r"(오전|上午|午前) ?([\d:]+)$", r" \2 am"),
    (r"(오후|下午|午後) ?([\d:]+)$", r" \2 pm"),
)


@dataclass(frozen=True)
class Times:
    wall: np.ndarray  # datetime64[us] as the clock showed, or float64 counts; NaN where unreadable
    offsets: np.ndarray | None = None  # timedelta64[us] ahead of UTC, NaT where not given
    zone: str | None = None

    def __getitem__(self, rows: np.ndarray) -> "Times":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Times(self.wall[rows], offsets, self.zone)

    @property
    def are_dates(self) -> bool:
        return self.wall.dtype.kind == "M"

    @property
    def instants(self) -> np.ndarray:
        return self.wall if self.offsets is None else self.wall - self.offsets

    @property
    def are_mostly_read(self) -> bool:
        return bool(np.isnat(self.wall).mean() < 0.5)


def parse_format(text: Column, date_format: str) -> Times:
    if "%" not in date_format:
        raise UserError(f"--date_format must look like '%d/%m/%Y %H:%M', not {date_format!r}")
    codes, texts = distinct(text)
    try:
        instants = by_format(texts, date_format)
    except (ValueError, re.error) as error:
        raise UserError(f"--date_format {date_format!r} is not valid: {error}") from None
    if not re.search("%[zZ]", date_format) or np.isnat(instants).all():
        return Times(instants[codes])
    first = pd.to_datetime(texts[np.isnat(instants).argmin()], format=date_format).utcoffset()
    offsets = _split_offsets(pa.chunked_array([texts]))[1]
    offsets = np.full(len(texts), "NaT", "m8[us]") if offsets is None else offsets
    offsets = np.where(np.isnat(offsets), np.timedelta64(first, "us"), offsets)
    return Times(instants + offsets, offsets)[codes]


def parse_text(text: Column, quote: Quote, context: Context, has_clock: bool = False) -> Times:
    """`has_clock` says that another column gives the time of day."""
    if (wall := cast_or_none(text, pa.timestamp("us"))) is not None:
        return Times(wall)
    text, offsets = _split_offsets(pc.replace_substring_regex(text, r"^(\d{8})[:_-]", r"\1T"))
    wall = np.full(len(text), NOT_A_TIME)
    is_iso = matches(text, r"^\d{4}")
    wall[is_iso] = by_format(text.filter(is_iso).to_pandas(), "ISO8601")
    rest = np.flatnonzero(np.isnat(wall) & matches(text, r"\d"))
    if len(rest):
        wall[rest] = _parse_spelled(text.take(rest), lambda i: quote(rest[i]), context, has_clock)
        _check_mixture(wall, is_iso, quote)
    return Times(wall, None if offsets is None or _are_ranges(wall, offsets) else offsets)


def parse_clocks(text: Column) -> np.ndarray:
    """Times of day as timedelta64[us]. Of a range, such as 00:00 - 00:15, the start counts."""
    codes, texts = distinct(text)
    parts = pd.Series(texts, dtype=object).str.extract(
        r"(?i)^(?:1899-12-3\d )?(\d\d?)(?:[:h.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?| ?(?=[ap]))"
        r"(?: ?([ap])\.? ?m\b)?(?![\d:])"
    )
    hour = parts[0].astype(float)
    minute, second = (parts[i].fillna("0").str.replace(",", ".").astype(float) for i in (1, 2))
    hour = hour.where(parts[3].isna(), hour % 12 + 12 * parts[3].isin(["p", "P"]))
    seconds = (3600 * hour + 60 * minute + second).where((minute < 60) & (second < 61))
    return as_duration(seconds.where(seconds <= 86400).to_numpy())[codes]


def as_duration(seconds: np.ndarray) -> np.ndarray:
    known = np.abs(seconds) < 1e12
    micro = np.rint(np.where(known, seconds, 0) * 1e6).astype("m8[us]")
    return np.where(known, micro, np.timedelta64("NaT"))


def _split_offsets(text: Column) -> tuple[Column, np.ndarray | None]:
    # A date's last part, or the end of a range of hours, looks like an offset.
    has_offset = matches(text, r"(:\d\d|[T ]\d{2,6})([.,]\d+)?( ?[ap]m)? ?(Z|UTC|(GMT)?[-+]\d)")
    if not has_offset.any():
        return text, None
    parts = pc.extract_regex(text, _OFFSET)
    codes, texts = distinct(pc.struct_field(parts, "offset").fill_null(""))
    minutes = np.array([_offset_minutes(offset) for offset in texts], float)[codes]
    minutes[~has_offset] = np.nan
    if np.isnan(minutes).all():
        return text, None
    wall = pc.if_else(np.isnan(minutes), text, pc.struct_field(parts, "wall"))
    return wall, as_duration(60 * minutes)


def _are_ranges(wall: np.ndarray, offsets: np.ndarray) -> bool:
    """06:00-07:00 looks like an offset, but one that keeps pace with the time of day."""
    known = ~np.isnat(wall + offsets)
    lengths = (wall + offsets)[known].view(np.int64) % DAY
    return len(pd.unique(lengths)) == 1 < len(pd.unique(offsets[known]))


def _offset_minutes(text: str) -> float:
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", text):
        minutes = 60 * int(match[2]) + int(match[3] or 0)
        return int(match[1] + "1") * minutes if minutes < 24 * 60 else np.nan
    return 0.0 if text else np.nan


def _parse_spelled(text: Column, quote: Quote, context: Context, has_clock: bool) -> np.ndarray:
    """Days and times of day are few, however many rows there are, so each is read once."""
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    before, clock, after = (pc.struct_field(parts, part) for part in ("before", "clock", "after"))
    after = pc.replace_substring_regex(after, r"^ ?(-|\x{2013}|to|bis) ?\d.*", "")
    day = pc.coalesce(pc.binary_join_element_wise(before, after, " "), text)
    clocks = parse_clocks(clock.fill_null("0:00"))
    codes, texts = distinct(day)
    has_clock = has_clock or len(pd.unique(clocks)) > 2
    days = parse_days(texts, lambda i: quote(int((codes == i).argmax())), context, has_clock)
    return days[codes] + clocks


def _check_mixture(wall: np.ndarray, is_iso: np.ndarray, quote: Quote) -> None:
    """A spreadsheet converts the dates that it can read its own way, and leaves the others."""
    read = ~np.isnat(wall)
    if (read & is_iso).any() and (spelled := read & ~is_iso).any():
        gaps = np.diff(wall[read]).astype(np.int64)
        changes = np.diff(is_iso[read])
        if min((gaps[changes] < 0).sum(), (gaps[changes] > 0).sum()) or (
            np.abs(gaps[changes]).max() > 20 * DAY > np.median(np.abs(gaps))
        ):
            raise UserError(
                f"{quote(int(spelled.argmax()))} is spelled unlike other dates there, and they do "
                "not follow each other. A spreadsheet may have swapped day and month in some; "
                "export them again in one spelling"
            )
