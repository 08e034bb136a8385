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
from informer_fast.forecast.reading.vocabulary import MONTHS, plain_words

NOT_A_TIME = np.datetime64("NaT", "us")
_OFFSET = (
    r"(?i)^(?P<wall>.*(?::\d\d|[T ]\d{4,6})(?:[.,]\d+)?(?: ?[ap]m)?) ?"
    r"(?P<offset>(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?|Z|UTC)(?: ?\(.*\)| UTC)?$"
)
_CLOCK = r"\d\d?[:h]\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.? ?m\b\.?)?|\d\d? ?[ap]m\b"
_DAY_AND_CLOCK = (
    rf"(?i)^(?P<day>(?:.*?\d{{4}}:|.*?(?:\d[T-]|[ _,@]))??)(?P<clock>{_CLOCK})(?P<rest>.*)$"
)
_RESPELLINGS = (
    (r"(\d{4},? +\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"(\d{4},? +\d\d?)\.(\d\d)$", r"\1:\2"),
    (r"(오전|上午|午前) ?([\d:]+)$", r" \2 am"),
    (r"(오후|下午|午後) ?([\d:]+)$", r" \2 pm"),
)
# Days are reduced to tokens between spaces, with a month's name as M and its number.
_ORDERS = {"%d %m %Y": "day first", "%m %d %Y": "month first"}
_ORDERS |= {"%d %m %y": "day first", "%m %d %y": "month first", "%y %m %d": "year first"}
_PLAIN_FORMATS = (
    *("%d M%m %Y", "M%m %d %Y", "%Y M%m %d", "%d M%m %y", "M%m %d %y", "%G W%V %u"),
    *("M%m %Y", "%Y M%m", "%Y %m", "%m %Y", "M%m %y"),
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
    def are_mostly_read(self) -> bool:
        return bool(np.isnat(self.wall).mean() < 0.5)


def parse_format(text: Column, date_format: str) -> Times:
    if "%" not in date_format:
        raise UserError(f"--date_format must look like '%d/%m/%Y %H:%M', not {date_format!r}")
    text, offsets = _split_offsets(text) if date_format.endswith("%z") else (text, None)
    codes, texts = distinct(text)
    try:
        return Times(_by_format(texts, date_format.removesuffix("%z").strip())[codes], offsets)
    except (ValueError, re.error) as error:
        raise UserError(f"--date_format {date_format!r} is not valid: {error}") from None


def parse_text(text: Column, quote: Quote, context: Context, has_clock: bool) -> Times:
    """`has_clock` says that another column gives the time of day."""
    if (wall := cast_or_none(text, pa.timestamp("us"))) is not None:
        return Times(wall)
    text, offsets = _split_offsets(pc.replace_substring_regex(text, r"^(\d{8})[:_-]", r"\1T"))
    wall, is_iso = np.full(len(text), NOT_A_TIME), matches(text, r"^\d{4}")
    wall[is_iso] = _by_format(text.filter(is_iso).to_pandas(), "ISO8601")
    # Other spellings among ISO dates stay unread: a spreadsheet may have swapped day and month.
    may_be_spelled = matches(text, r"\d") if np.isnat(wall).all() else is_iso
    rest = np.flatnonzero(np.isnat(wall) & may_be_spelled)
    if len(rest):
        spelled = text.take(rest)
        wall[rest] = _parse_spelled(spelled, lambda i: quote(int(rest[i])), context, has_clock)
    if offsets is not None and len(pd.unique(offsets)) > 2:
        ends = pd.DatetimeIndex(wall + offsets).dropna()
        # A range such as 06:00-07:00 parses as an offset, but one that grows with the time of day.
        offsets = None if (ends - ends.normalize()).nunique() == 1 else offsets
    return Times(wall, offsets)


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
    return np.rint(np.where(np.abs(seconds) < 1e12, seconds, np.nan) * 1e6).astype("m8[us]")


def full_years(short: np.ndarray) -> np.ndarray:
    """Years of two digits as one unbroken span, which ends between 1950 and 2049."""
    years = np.unique(short[~np.isnan(short)])
    last = years[np.diff(years, append=years[0] + 100).argmax()]
    return (2000 if last < 50 else 1900) + last - (last - short) % 100


def _by_format(texts: list[str] | pd.Series, pattern: str) -> np.ndarray:
    cells = pd.Series(texts, dtype=object)
    cells = cells.mask(cells.isin(["now", "today"]))  # pandas would read the computer's clock
    times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True, cache=False)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]")


def _split_offsets(text: Column) -> tuple[Column, np.ndarray | None]:
    if not matches(text, _OFFSET).any():
        return text, None
    parts = pc.extract_regex(text, _OFFSET)
    codes, texts = distinct(pc.struct_field(parts, "offset").fill_null(""))
    seconds = np.array([0 if offset else np.nan for offset in texts], float)
    for i, offset in enumerate(texts):
        if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", offset):
            minutes = 60 * int(match[2]) + int(match[3] or 0)
            seconds[i] = int(match[1] + "60") * minutes if minutes < 24 * 60 else np.nan
    return pc.coalesce(pc.struct_field(parts, "wall"), text), as_duration(seconds)[codes]


def _parse_spelled(text: Column, quote: Quote, context: Context, has_clock: bool) -> np.ndarray:
    """Days and times of day are few, however many rows there are, so each is read once."""
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    day, clock, rest = (pc.struct_field(parts, part) for part in ("day", "clock", "rest"))
    rest = pc.replace_substring_regex(rest, r"^ ?(-|\x{2013}|to|bis) ?\d.*", "")
    codes, texts = distinct(pc.coalesce(pc.binary_join_element_wise(day, rest, " "), text))
    clocks = parse_clocks(clock.fill_null("0:00"))

    tokens = [_tokens(text) for text in texts]
    days = {form: _days(tokens, form) for form in ("%Y %m %d", *_ORDERS, *_PLAIN_FORMATS)}
    counts = {form: np.count_nonzero(~np.isnat(days[form])) for form in days}
    best = [form for form, count in counts.items() if count == max(counts.values())]
    if best[0] in _ORDERS:
        rivals = {form: days[form] for form in best if form in _ORDERS}
        best = _likely_orders(rivals, has_clock or len(pd.unique(clocks)) > 2, context)
        is_dotted = _ORDERS[best[0]] == "day first" and re.search(r"\d\. ?\d", texts[0])
        differs = np.ptp([days[form].view(np.int64) for form in best], axis=0)[codes] != 0
        if differs.any() and not is_dotted:
            raise UserError(
                f"{quote(int(differs.argmax()))} may be {' or '.join(_ORDERS[f] for f in best)}, "
                "and no other row tells; give its format, as in --date_format '%d/%m/%Y %H:%M'"
            )
        if len(best) == 1 or is_dotted:
            context.conventions["date_order"] = _ORDERS[best[0]]
            context.notes.append(f"Dates are written {_ORDERS[best[0]]}.")
    return days[best[0]][codes] + clocks


def _likely_orders(readings: dict[str, np.ndarray], has_clock: bool, context: Context) -> list[str]:
    """The wrong order of day and month leaves gaps. Dates with a clock are consecutive."""
    density, is_sorted = {}, {}
    for form, days in readings.items():
        rises = np.diff(days[~np.isnat(days)]).view(np.int64)
        is_sorted[form] = (rises >= 0).all() or (rises <= 0).all()
        gaps = np.diff(np.unique(days[~np.isnat(days)])) / np.timedelta64(1, "D")
        density[form] = (1 if has_clock else np.median(gaps)) / gaps.mean() if len(gaps) else 1
    hinted = [form for form in readings if _ORDERS[form] == context.hints.get("date_order")]
    dense = hinted or [form for form in readings if density[form] > 0.6 * max(density.values())]
    return [form for form in dense if is_sorted[form]] or dense


def _tokens(day: str) -> str:
    day = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1 \2 \3", day)
    found = re.findall(r"\d+|[^\W\d]+", plain_words(re.sub(r"[()\[\]]", " ", day)))
    months = [i for i, token in enumerate(found) if token in MONTHS]
    tokens = []
    for i, (before, token) in enumerate(zip(["", *found], found, strict=False)):
        if i in months[-1:]:  # the last, since "mar." is also Tuesday in French and Spanish
            tokens.append(f"M{MONTHS[token]}")
        elif token.isdecimal() and before == "q":
            tokens.append(f"M{3 * int(token) - 2}")
        elif token.isdecimal():
            tokens.append(f"W{token}" if before in ("w", "kw", "week") else token)
    is_whole_week = len(tokens) == 2 and any(token[0] == "W" for token in tokens)
    return " ".join([*sorted(tokens), "1"] if is_whole_week else tokens)


def _days(tokens: list[str], form: str) -> np.ndarray:
    days = pd.DatetimeIndex(_by_format(tokens, form))
    if form == "M%m %y" and days.month.nunique() < min(days.year.nunique(), 4):
        return np.full(len(days), NOT_A_TIME)  # "Jan 05, Jan 06" are days that lack a year
    if "%y" in form and days.notna().any():
        is_late = days.year > full_years(days.year.to_numpy(float) % 100)
        days = days.where(~is_late, days - pd.DateOffset(years=100))
    return days.to_numpy("datetime64[us]")
