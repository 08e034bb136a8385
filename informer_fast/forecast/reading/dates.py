"""Reads times from text: ISO, a given format, or a spelling that the column itself settles."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Column, distinct, matches
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.vocabulary import MONTHS, fold

NOT_A_TIME = np.datetime64("NaT", "us")

_OFFSET = (
    r"(?i)^(?P<wall>.*[\dT ]\d\d?:?\d\d(?::?\d\d)?(?:[.,]\d+)?(?: ?[ap]m)?) ?"
    r"(?P<offset>(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?|Z|UTC)(?: ?\(.*\)| UTC)?$"
)
_CLOCK = r"\d\d?[:h]\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.? ?m\b\.?)?|\d\d? ?[ap]m\b"
_DAY_AND_CLOCK = (
    r"(?i)^(?P<before>(?:.*?\d{4}:|.*?(?:\d[T-]|[ _,@]))??)" + f"(?P<clock>{_CLOCK})(?P<after>.*)$"
)
# Days are reduced to tokens between spaces, with a month's name as M and its number.
_DAY_FORMATS = {
    "%Y %m %d": "year first",
    "%d %m %Y": "day first",
    "%m %d %Y": "month first",
    "%d %m %y": "day first",
    "%m %d %y": "month first",
    "%y %m %d": "year first",
}
_PLAIN_FORMATS = (
    *("%d M%m %Y", "M%m %d %Y", "%Y M%m %d", "%d M%m %y", "M%m %d %y", "%Y%m%d", "%G W%V %u"),
    *("M%m %Y", "%Y M%m", "%Y %m", "%m %Y", "M%m %y"),
)
_EXAMPLES = {"day first": "%d/%m/%Y", "month first": "%m/%d/%Y", "year first": "%y/%m/%d"}


@dataclass(frozen=True)
class Stamps:
    wall: np.ndarray  # datetime64[us] as the clock showed, NaT where unreadable
    offsets: np.ndarray | None = None  # timedelta64[us] ahead of UTC, NaT where not given
    zone: str | None = None

    def __getitem__(self, rows: np.ndarray) -> "Stamps":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Stamps(self.wall[rows], offsets, self.zone)

    @property
    def instants(self) -> np.ndarray:
        return self.wall if self.offsets is None else self.wall - self.offsets


Quote = Callable[[int], str]  # starts a message about a row's cell


def parse_format(text: Column, date_format: str) -> Stamps:
    if "%" not in date_format:
        raise UserError(f"--date_format must look like '%d/%m/%Y %H:%M', not {date_format!r}")
    codes, texts = distinct(text)
    try:
        instants = _to_datetime(texts, date_format)
    except (ValueError, re.error) as error:
        raise UserError(f"--date_format {date_format!r} is not valid: {error}") from None
    if not re.search("%[zZ]", date_format) or np.isnat(instants).all():
        return Stamps(instants[codes])
    first = pd.to_datetime(texts[np.isnat(instants).argmin()], format=date_format).utcoffset()
    offsets = _split_offsets(pa.chunked_array([texts]))[1]
    offsets = np.full(len(texts), "NaT", "m8[us]") if offsets is None else offsets
    offsets = np.where(np.isnat(offsets), np.timedelta64(first, "us"), offsets)
    return Stamps(instants + offsets, offsets)[codes]


def parse_text(text: Column, quote: Quote, context: Context, has_clock: bool = False) -> Stamps:
    """`has_clock` says that another column gives the time of day."""
    try:
        pc.cast(text.slice(0, 50), pa.timestamp("us"))  # failing is slow, so fail early
        return Stamps(pc.cast(text, pa.timestamp("us")).to_numpy())
    except pa.ArrowInvalid:
        pass
    text, offsets = _split_offsets(pc.replace_substring_regex(text, r"^(\d{8})[:_-]", r"\1T"))
    wall = np.full(len(text), NOT_A_TIME)
    is_iso = matches(text, r"^\d{4}")
    wall[is_iso] = _to_datetime(text.filter(is_iso).to_pandas(), "ISO8601")
    rest = np.flatnonzero(np.isnat(wall) & matches(text, r"\d"))
    if len(rest):
        wall[rest] = _parse_spelled(text.take(rest), lambda i: quote(rest[i]), context, has_clock)
        _check_mixture(wall, is_iso, quote)
    return Stamps(wall, offsets)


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


def _to_datetime(texts: list[str] | pd.Series, pattern: str) -> np.ndarray:
    cells = pd.Series(texts, dtype=object)
    cells = cells.mask(cells.isin(["now", "today"]))  # pandas would read the computer's clock
    times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True, cache=False)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]")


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
    if len(texts) > 12:  # no file spans so many zones, so these are ranges such as 06:00-07:00
        return wall, None
    return wall, as_duration(60 * minutes)


def _offset_minutes(text: str) -> float:
    if match := re.search(r"([-+])(\d\d?):?(\d\d)?$", text):
        return int(match[1] + "1") * (60 * int(match[2]) + int(match[3] or 0))
    return 0.0 if text else np.nan


def _parse_spelled(text: Column, quote: Quote, context: Context, has_clock: bool) -> np.ndarray:
    """Days and times of day are few, however many rows there are, so each is read once."""
    parts = pc.extract_regex(text, _DAY_AND_CLOCK)
    before, clock, after = (pc.struct_field(parts, part) for part in ("before", "clock", "after"))
    after = pc.replace_substring_regex(after, r"^ ?(-|\x{2013}|to|bis) ?\d.*", "")
    day = pc.coalesce(pc.binary_join_element_wise(before, after, " "), text)
    clocks = parse_clocks(clock.fill_null("0:00"))
    codes, texts = distinct(day)
    has_clock = has_clock or len(pd.unique(clocks)) > 2
    days = _parse_days(texts, lambda i: quote(int((codes == i).argmax())), context, has_clock)
    return days[codes] + clocks


def _tokens(day: str) -> str:
    found = re.findall(r"\d+|[^\W\d]+", fold(re.sub(r"[()\[\]]", " ", day)))
    months = [i for i, token in enumerate(found) if token in MONTHS]
    tokens = []
    for i, token in enumerate(found):
        before = found[i - 1] if i else ""
        if i in months[-1:]:  # the last, since "mar." is also Tuesday in French and Spanish
            tokens.append(f"M{MONTHS[token]}")
        elif token.isdecimal() and before == "q":
            tokens.append(f"M{3 * int(token) - 2}")
        elif token.isdecimal():
            tokens.append(f"W{token}" if before in ("w", "kw", "week") else token)
    is_whole_week = len(tokens) == 2 and any(token[0] == "W" for token in tokens)
    return " ".join([*sorted(tokens), "1"] if is_whole_week else tokens)


def _parse_days(texts: list[str], quote: Quote, context: Context, has_clock: bool) -> np.ndarray:
    tokens = [_tokens(text) for text in texts]
    readings = {form: _days(tokens, form) for form in (*_DAY_FORMATS, *_PLAIN_FORMATS)}
    counts = {form: np.count_nonzero(~np.isnat(days)) for form, days in readings.items()}
    best = [form for form, count in counts.items() if count == max(counts.values())]
    if best[0] not in _DAY_FORMATS or not counts[best[0]]:
        return readings[best[0]]

    readable = ~np.isnat(readings[best[0]])
    forms = [form for form in best if form in _DAY_FORMATS]
    hinted = [form for form in forms if _DAY_FORMATS[form] == context.hints.get("date_order")]
    density = {form: _density(readings[form], has_clock) for form in forms}
    forms = hinted or [form for form in forms if density[form] > 0.6 * max(density.values())]
    forms = [form for form in forms if _is_in_order(readings[form][readable])] or forms
    if _DAY_FORMATS[forms[0]] == "day first" and re.search(r"\d\. ?\d", texts[readable.argmax()]):
        forms = forms[:1]  # where dates have dots, the day comes first
    differs = readable & np.any([readings[form] != readings[forms[0]] for form in forms], axis=0)
    if differs.any():
        orders = [_DAY_FORMATS[form] for form in forms]
        raise UserError(
            f"{quote(int(differs.argmax()))} may be {' or '.join(orders)}, and no other row "
            f"tells; give its format, as in --date_format '{_EXAMPLES[orders[0]]}"
            f"{' %H:%M' if has_clock else ''}'"
        )
    if forms[0] != "%Y %m %d" and len(forms) == 1:
        context.conventions["date_order"] = _DAY_FORMATS[forms[0]]
        context.notes.append(f"Dates are written {_DAY_FORMATS[forms[0]]}.")
    return readings[forms[0]]


def _days(tokens: list[str], form: str) -> np.ndarray:
    # strptime would take "112" for a month and a day, where the form has no space between them.
    fitting = [t if form != "%Y%m%d" or len(t) == 8 else "" for t in tokens]
    days = pd.DatetimeIndex(_to_datetime(fitting, form))
    if form == "M%m %y" and days.month.nunique() < min(days.year.nunique(), 4):
        return np.full(len(days), NOT_A_TIME)  # "Jan 05, Jan 06" are days that lack a year
    if "%y" in form:  # strptime puts 1968 in 2068
        days = days.where(~(days.year > date.today().year + 10), days - pd.DateOffset(years=100))
    return days.to_numpy("datetime64[us]")


def _density(days: np.ndarray, has_clock: bool) -> float:
    """How much of its span a reading fills. Swapping day and month tears holes in a series."""
    gaps = np.diff(np.unique(days[~np.isnat(days)])) / np.timedelta64(1, "D")
    return float((1 if has_clock else np.median(gaps)) / gaps.mean()) if len(gaps) else 1.0


def _is_in_order(days: np.ndarray) -> bool:
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())


def _check_mixture(wall: np.ndarray, is_iso: np.ndarray, quote: Quote) -> None:
    """A spreadsheet converts the dates that it can read its own way, and leaves the others."""
    read = ~np.isnat(wall)
    if (read & is_iso).any() and (spelled := read & ~is_iso).any():
        gaps = np.diff(wall[read]).astype(np.int64)
        changes = np.diff(is_iso[read])
        if min((gaps[changes] < 0).sum(), (gaps[changes] > 0).sum()) or (
            np.abs(gaps[changes]).max() > 20 * 86400e6 > np.median(np.abs(gaps))
        ):
            raise UserError(
                f"{quote(int(spelled.argmax()))} is spelled unlike other dates there, and they do "
                "not follow each other. A spreadsheet may have swapped day and month in some; "
                "export them again in one spelling"
            )
