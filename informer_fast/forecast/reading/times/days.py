"""Reads days that are not ISO, and settles whether the day, the month or the year comes first."""

import re

import numpy as np
import pandas as pd

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Quote
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.vocabulary import MONTHS, plain_words

NOT_A_TIME = np.datetime64("NaT", "us")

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


def parse_days(texts: list[str], quote: Quote, context: Context, has_clock: bool) -> np.ndarray:
    """`texts` are distinct and in the file's order. Days that have a clock follow each other."""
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


def by_format(texts: list[str] | pd.Series, pattern: str) -> np.ndarray:
    """datetime64[us], in UTC if the texts have offsets, and NaT where they do not fit."""
    cells = pd.Series(texts, dtype=object)
    cells = cells.mask(cells.isin(["now", "today"]))  # pandas would read the computer's clock
    times = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True, cache=False)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]")


def full_years(short: np.ndarray) -> np.ndarray:
    """Years of two digits as one unbroken span, which ends between 1950 and 2049."""
    years = np.unique(short[~np.isnan(short)])
    last = years[np.diff(years, append=years[0] + 100).argmax()]
    return (2000 if last < 50 else 1900) + last - (last - short) % 100


def _tokens(day: str) -> str:
    found = re.findall(r"\d+|[^\W\d]+", plain_words(re.sub(r"[()\[\]]", " ", day)))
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


def _days(tokens: list[str], form: str) -> np.ndarray:
    # strptime would take "112" for a month and a day, where the form has no space between them.
    fitting = [t if form != "%Y%m%d" or len(t) == 8 else "" for t in tokens]
    days = pd.DatetimeIndex(by_format(fitting, form))
    if form == "M%m %y" and days.month.nunique() < min(days.year.nunique(), 4):
        return np.full(len(days), NOT_A_TIME)  # "Jan 05, Jan 06" are days that lack a year
    if "%y" in form and days.notna().any():
        short = days.year.to_numpy(float) % 100
        days = days.where(~(full_years(short) < days.year), days - pd.DateOffset(years=100))
    return days.to_numpy("datetime64[us]")


def _density(days: np.ndarray, has_clock: bool) -> float:
    """How much of its span a reading fills. Swapping day and month tears holes in a series."""
    gaps = np.diff(np.unique(days[~np.isnat(days)])) / np.timedelta64(1, "D")
    return float((1 if has_clock else np.median(gaps)) / gaps.mean()) if len(gaps) else 1.0


def _is_in_order(days: np.ndarray) -> bool:
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())
