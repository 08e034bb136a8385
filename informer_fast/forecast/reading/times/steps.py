"""Finds the step of the times, as a pandas frequency, and checks `--freq` against it."""

import re

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.times.spacing import DAY, MONDAY, SECOND, WEEK, gaps_within
from informer_fast.forecast.time_marks import freq_of, step_seconds

_MINUTE, _HOUR, _MONTH = 60 * SECOND, 3600 * SECOND, 30.44 * DAY
_LETTERS = {"w": WEEK, "d": DAY, "h": _HOUR, "t": _MINUTE, "s": SECOND}
_ROUND_STEPS = [
    *(n * unit for unit in (100, 1000, 10_000, 100_000) for n in (1, 2, 5)),
    *(n * unit for unit in (SECOND, _MINUTE) for n in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)),
    *(n * _HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
]


def find_step(times: np.ndarray, codes: np.ndarray, context: Context) -> tuple[str, np.ndarray]:
    """The step of `times`, which are microseconds, and those times.

    Events, which have no step of their own, come back at the start of the step they fall in.
    """
    gaps = gaps_within(times, codes)
    gaps = gaps[gaps > 0]
    hinted, claim = context.hints.get("step"), context.options.freq
    if hinted and _confirms(hinted, times[codes == np.bincount(codes).argmax()], gaps):
        step = _name(fixed_length(hinted), times) or hinted  # its weekday may be another
    elif not len(gaps):
        raise UserError("no series has two different times, so there is no step; see --time_col")
    else:
        step = _calendar_step(times, gaps) or _name(_length(gaps), times)
    if step is None:
        count, letter = _split_claim(claim or "")
        length = (count or 1) * _LETTERS.get(letter, 0) or (hinted and fixed_length(hinted))
        if not length:
            raise UserError(
                "its times have no step. Choose one, as in --freq 1h --repeats mean, or pass "
                "--time_col none to take the rows as they come"
            )
        times = times - (times - MONDAY) % length
        step = _name(length, times)
        context.notes.append(f"The times have no step, so each counts for the {step} it falls in.")
    assert step is not None
    if claim and not _agrees(claim, step):
        raise UserError(
            f"--freq {claim} contradicts the file, whose step is {step}; "
            f"leave it out or pass --freq {freq_of(step)}"
        )
    return step, times


def fixed_length(step: str) -> int | None:
    """In microseconds; None for a step that follows the calendar."""
    offset = to_offset(step)
    if isinstance(offset, pd.offsets.Week | pd.offsets.Day):
        return offset.n * (WEEK if isinstance(offset, pd.offsets.Week) else DAY)
    return offset.nanos // 1000 if isinstance(offset, pd.offsets.Tick) else None


def _confirms(step: str, times: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether a file, perhaps too short to show its step, keeps to that of an earlier one."""
    if length := fixed_length(step):
        if not len(gaps) or gaps.min() == np.gcd.reduce(gaps) == length:
            return True
        return bool(abs(np.median(gaps) / length - 1) < 0.1)  # it jitters
    last = pd.DatetimeIndex(np.unique(times)[-1000:].view("M8[us]"))
    positions = pd.date_range(last[0], last[-1], freq=step).get_indexer(last)
    return bool(positions.min() >= 0 and (len(last) == 1 or np.diff(positions).min() == 1))


def _calendar_step(times: np.ndarray, gaps: np.ndarray) -> str | None:
    if (usual := np.quantile(gaps, 0.5, method="lower")) < 0.8 * DAY:
        return None
    days = pd.DatetimeIndex(np.unique(times // DAY).view("M8[D]"))
    if usual < 1.5 * DAY:
        skips_weekend = days.day_of_week.max() < 5 and days.isocalendar()["week"].nunique() > 1
        return "B" if skips_weekend else None
    if 13 * DAY < usual < 18 * DAY:
        is_end = ((days.day == 15) | days.is_month_end).all()
        return "SMS-15" if days.day.isin([1, 15]).all() else "SME-15" if is_end else None
    months = round(np.quantile(gaps, 0.25, method="lower") / _MONTH)
    is_monthly = months and (np.abs(gaps / _MONTH - np.rint(gaps / _MONTH)) < 0.25).mean() > 0.8
    is_even = len(gaps) > (6 if gaps.min() % WEEK else 2) and not (gaps % gaps.min()).any()
    if not is_monthly or is_even:  # as every 28 days
        return None
    anchors = [to_offset(name) for name in ("MS", "ME", "BMS", "BME")]
    anchor = max(anchors, key=lambda anchor: sum(map(anchor.is_on_offset, days)))
    if 2 * sum(map(anchor.is_on_offset, days)) < len(days):
        anchor = to_offset("ME" if (days.day > 24).mean() > 0.5 else "MS")
    if months % 3:
        return (months * anchor).freqstr
    # pandas names quarters and years by their months.
    start = anchor.rollback(days[0]) if "S" in anchor.rule_code else days[0]
    grid = pd.date_range(start, periods=12, freq=months * anchor)
    return pd.DatetimeIndex(grid.to_numpy(), freq="infer").freqstr


def _length(gaps: np.ndarray) -> int | None:
    """The fixed step: an exact one if any fits, or else the round one nearest the gaps."""
    values, counts = np.unique(gaps, return_counts=True)
    commonest, finest = int(values[counts.argmax()]), int(np.gcd.reduce(values))
    is_finest = gaps == finest
    if finest == commonest or (is_finest[1:] & is_finest[:-1]).sum() > 0.05 * len(gaps):
        return finest  # also where the rate changes part-way
    if counts.max() > 1 and (gaps % commonest == 0).mean() >= 0.8:
        return commonest
    for guess in np.quantile(gaps, [0.5, 0.25], method="lower"):
        mean = gaps[np.abs(gaps - guess) < 0.5 * guess].mean()
        rounded = max(round(float(f"{mean:.3g}") / finest), 1) * finest
        length = next((step for step in _ROUND_STEPS if abs(mean / step - 1) < 0.05), rounded)
        multiples = np.maximum(np.rint(gaps / length), 1)
        if length >= 5 * finest and (np.abs(gaps / length - multiples) < 0.25).mean() >= 0.6:
            return length
    return finest if gaps.mean() < 10 * finest else None


def _name(length: int | None, times: np.ndarray) -> str | None:
    if not length:
        return None
    if length % WEEK == 0:
        weekday = int(np.bincount((times - MONDAY) // DAY % 7).argmax())
        return pd.offsets.Week(length // WEEK, weekday=weekday).freqstr
    if length % DAY == 0:
        return pd.offsets.Day(length // DAY).freqstr
    return to_offset(pd.Timedelta(microseconds=length)).freqstr


def _split_claim(claim: str) -> tuple[int, str]:
    match = re.fullmatch(r"([1-9]\d{0,5})?(min|[sthdbwm])", claim.lower())
    return (int(match[1] or 0), match[2].replace("min", "t")) if match else (0, "")


def _agrees(claim: str, step: str) -> bool:
    """A bare letter names a kind of step, as t does for 15min. A count makes it exact."""
    count, letter = _split_claim(claim)
    if count and letter in _LETTERS:
        return fixed_length(step) == count * _LETTERS[letter]
    if letter:
        months = round(step_seconds(step) * SECOND / _MONTH)
        return letter == freq_of(step) and count in (0, to_offset(step).n, months)
    try:
        return to_offset(claim).freqstr.split("-")[0] == step.split("-")[0]
    except ValueError:
        raise UserError(
            f"--freq must be s, t, h, d, b, w, m or like 15min, not {claim!r}"
        ) from None
