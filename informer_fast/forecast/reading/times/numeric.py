"""Reads times given as numbers: epochs, serial days, runs of digits, or a column a part."""

import re

import numpy as np

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import vocabulary
from informer_fast.forecast.reading.cells import Column, distinct
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.times.text import NOT_A_TIME, Times, as_duration, full_years
from informer_fast.forecast.reading.vocabulary import MONTHS, PARTS, is_time_name, plain_words

_EPOCH_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_RANGES = {"year": (1, 9999), "month": (1, 12), "day": (1, 31), "hour": (0, 2400)}
_RANGES |= {"minute": (0, 59), "second": (0, 60), "day_of_year": (1, 366), "week": (1, 53)}
_RANGES |= {"quarter": (1, 4)}
# A part counts only if one of these does.
_NEEDS = {
    "day": {"month"},
    "hour": {"day", "day_of_year"},
    "minute": {"hour"},
    "second": {"minute"},
}


def from_number(name: str, values: np.ndarray, is_sure: bool, context: Context) -> Times | None:
    """The times that one column of numbers stands for, if it does."""
    known = values[np.isfinite(values)]
    if not len(known) or context.hints.get("counts") == name:
        return None
    is_named = is_sure or is_time_name(name)
    middle = float(np.median(known))
    digits = len(str(int(middle)))
    label = plain_words(name)
    may_count = label in vocabulary.COUNTER_NAMES | vocabulary.CLOCK_NAMES  # as seconds do

    is_whole = (known == np.rint(known)).all()
    if is_whole and digits == 4 and known.min() >= 1000 and known.max() <= 2200:
        says_years = not (PARTS["year"] | vocabulary.DATE_NAMES | {"ds"}).isdisjoint(label.split())
        if says_years or (is_sure and context.hints.get("step")):
            return Times(_from_digits(values, digits, by_week=False))
        if is_counter(values) and label not in vocabulary.COUNTER_NAMES - {"t", "time"}:
            raise UserError(
                f"column {name!r} runs from {known.min():.0f} to {known.max():.0f}. Pass "
                "--date_format %Y if these are years, or --time_col none if they count the rows"
            )
    if is_whole and digits in (6, 8, 10, 12, 14) and 1500 <= middle // 10 ** (digits - 4) <= 2200:
        wall = _from_digits(values, digits, by_week=label in PARTS["week"])
        if np.isnat(wall[np.isfinite(values)]).mean() <= 0.02:
            return Times(wall)
    if not is_named and not is_counter(values):
        return None
    for unit, per_second in _EPOCH_UNITS.items():
        if (1e8 if is_named else 9e8) < middle / per_second < 4e9:
            context.notes.append(f"Read {name!r} as {unit} since 1970, in UTC.")
            wall = np.datetime64(0, "us") + as_duration(values / per_second)
            return Times(wall, np.zeros(len(wall), "timedelta64[us]"))
    low, high = (36_526, 50_000) if may_count else (10_000, 80_000)  # 2000 to 2036, 1927 to 2119
    if is_named and ((low < known) & (known < high)).mean() > 0.95:
        context.notes.append(f"Read {name!r} as a spreadsheet's days since 1900.")
        return Times(np.datetime64("1899-12-30", "us") + as_duration(np.rint(values * 86400)))
    return None


def is_counter(values: np.ndarray) -> bool:
    """Whether the values run one way in even steps, as no measurement does."""
    gaps = np.diff(values[np.isfinite(values)])
    gaps = gaps[gaps != 0]
    if not len(gaps):
        return False
    usual = np.median(gaps)
    return bool((np.abs(gaps - usual) <= 0.25 * abs(usual)).mean() >= 0.75)


def parts_among(samples: dict[str, list[str]]) -> dict[str, str]:
    """The column for each part of a date, from names and sampled cells; none without a year."""
    parts: dict[str, str] = {}
    for name, texts in samples.items():
        folded = plain_words(name)
        part = next((part for part, names in PARTS.items() if folded in names), None)
        if folded == "mm" and "month" in parts:
            part = "minute"
        if part and part not in parts:
            numbers = np.array([_part_number(text) for text in texts])
            low, high = _RANGES[part]
            if len(texts) and ((low <= numbers) & (numbers <= high)).mean() > 0.7:
                parts[part] = name
    finest = [part for part in ("day_of_year", "week", "month", "quarter") if part in parts]
    chosen = "month" if parts.keys() >= {"day", "month"} else next(iter(finest), None)
    parts = {p: parts[p] for p in PARTS if p in parts and (p == chosen or p not in finest)}
    for part, needs in _NEEDS.items():
        if needs.isdisjoint(parts):
            parts.pop(part, None)
    return parts if "year" in parts and len(parts) > 1 else {}


def from_parts(columns: dict[str, Column]) -> np.ndarray:
    parts = {}
    for part, column in columns.items():
        codes, texts = distinct(column)
        parts[part] = np.array([_part_number(text) for text in texts])[codes]
    if (short := parts["year"] < 100).any():
        parts["year"][short] = full_years(parts["year"][short])
    return _assemble(parts)


def hours_of(values: np.ndarray, per_hour: int = 1) -> np.ndarray:
    """Hours, minutes or seconds as a duration. Hours may be written as 1330 for 13:30."""
    if per_hour == 1 and (values >= 100).any():
        values = np.where(values % 100 < 60, values // 100 + values % 100 / 60, np.nan)
    is_valid = (values >= 0) & (values <= (25 if per_hour == 1 else 60))
    return as_duration(np.where(is_valid, values * 3600 / per_hour, np.nan))


def _part_number(text: str) -> float:
    if match := re.fullmatch(r"[QWqw]?(\d+(\.\d+)?)", text):
        return float(match[1])
    return MONTHS.get(plain_words(text), np.nan)


def _from_digits(values: np.ndarray, digits: int, by_week: bool) -> np.ndarray:
    year, *rest = ["year", "week"] if by_week and digits == 6 else list(PARTS)[: digits // 2 - 1]
    values = np.where(np.isfinite(values), values, np.nan)
    parts = {part: values // 100**i % 100 for i, part in enumerate(reversed(rest))}
    if "hour" in parts:
        parts["hour"] = np.where(parts["hour"] <= 24, parts["hour"], np.nan)
    return _assemble({year: values // 100 ** len(rest), **parts})


def _assemble(parts: dict[str, np.ndarray]) -> np.ndarray:
    valid = np.all([(v >= _RANGES[p][0]) & (v <= _RANGES[p][1]) for p, v in parts.items()], axis=0)
    whole = {part: np.where(valid, values, 1).astype(np.int64) for part, values in parts.items()}
    month = 3 * whole["quarter"] - 2 if "quarter" in whole else whole.get("month", 1)
    months = (12 * (whole["year"] - 1970) + month - 1).astype("datetime64[M]")
    day = np.timedelta64(1, "D")
    days = months.astype("datetime64[D]") + day * (
        whole.get("day", whole.get("day_of_year", 1)) - 1
    )
    if "day" in whole:
        valid &= days.astype("datetime64[M]") == months
    if "week" in whole:  # ISO: the first week is the one with 4 January
        days = np.busday_offset(days + 3 * day, whole["week"] - 1, roll="backward", weekmask="Mon")
    wall = days.astype("datetime64[us]")
    for part, per_hour in (("hour", 1), ("minute", 60), ("second", 3600)):
        if part in parts:
            wall = wall + hours_of(parts[part], per_hour)
    return np.where(valid, wall, NOT_A_TIME)
