"""Finds the step of the times, as a pandas frequency, and checks `--freq` against it."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.times.spacing import (
    DAY,
    HOUR,
    MONDAY,
    SECOND,
    WEEK,
    gaps_within,
    usual_gap,
)
from informer_fast.forecast.time_marks import freq_of, step_seconds

_MINUTE, _MONTH = 60 * SECOND, 30.44 * DAY
_LETTERS = {"w": WEEK, "d": DAY, "h": HOUR, "t": _MINUTE, "s": SECOND}
_ROUND_STEPS = np.array(
    [
        *(n * unit for unit in (100, 1000, 10_000, 100_000) for n in (1, 2, 5)),
        *(n * unit for unit in (SECOND, _MINUTE) for n in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)),
        *(n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
    ]
)


def find_step(times: np.ndarray, codes: np.ndarray, context: Context) -> tuple[str, np.ndarray]:
    """The step of `times`, which are microseconds, and those times.

    Events, which have no step of their own, come back at the start of the step they fall in.
    """
    gaps = gaps_within(times, codes)
    gaps = gaps[gaps > 0]
    longest = _index(np.unique(times[codes == np.bincount(codes).argmax()]))
    hinted, claim = context.hints.get("step"), context.options.freq
    if hinted and _confirms(hinted, longest):
        step: str | None = hinted
    elif not len(gaps):
        raise UserError("no series has two different times, so there is no step; see --time_col")
    else:
        step = _even_step(longest, times, gaps) or _calendar_step(times, gaps)
        if step is None and hinted and abs(usual_gap(gaps) / (fixed_length(hinted) or 1) - 1) < 0.1:
            step = hinted  # a few jittered rows would give another estimate each time
        step = step or _name(_length(gaps), times)
    if step is None and (
        length := _claimed_length(claim) if claim else hinted and fixed_length(hinted)
    ):
        times = times - (times - MONDAY) % length
        step = _name(length, times)
        context.notes.append(f"The times have no step, so each counts for the {step} it falls in.")
    if step is None:
        low, high = (pd.Timedelta(microseconds=q) for q in np.quantile(gaps, [0.1, 0.9]).round())
        raise UserError(
            f"its times have no step: most gaps are between {low} and {high}. Choose one, as in "
            "--freq 1h --repeats mean, or pass --time_col none to take the rows as they come"
        )
    if claim:
        _check_claim(claim, step)
    return step, times


def fixed_length(step: str) -> int | None:
    """In microseconds; None for a step that follows the calendar."""
    offset = to_offset(step)
    if isinstance(offset, pd.offsets.Week | pd.offsets.Day):
        return offset.n * (WEEK if isinstance(offset, pd.offsets.Week) else DAY)
    return offset.nanos // 1000 if isinstance(offset, pd.offsets.Tick) else None


def _index(times: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.view("datetime64[us]"))


def _confirms(step: str, times: pd.DatetimeIndex) -> bool:
    """Whether a file, perhaps too short to show its step, keeps to that of an earlier one."""
    times = times[-1000:]
    if (length := fixed_length(step)) and times[-1] - times[0] > pd.Timedelta(4000 * length, "us"):
        return False
    positions = pd.date_range(times[0], times[-1], freq=step).get_indexer(times)
    return bool(positions.min() >= 0 and (len(times) == 1 or np.diff(positions).min() == 1))


def _even_step(longest: pd.DatetimeIndex, times: np.ndarray, gaps: np.ndarray) -> str | None:
    """pandas infers a step from a few statistics, so the grid that it implies is checked."""
    step = pd.DatetimeIndex(longest, freq="infer").freqstr if len(longest) > 2 else None
    if (
        step is None
        or (pd.date_range(longest[0], periods=len(longest), freq=step) != longest).any()
    ):
        return None
    if length := fixed_length(step):
        return None if (gaps % length).any() else step
    every = _index(np.unique(times))
    return step if every.isin(pd.date_range(every[0], every[-1], freq=step)).all() else None


def _calendar_step(times: np.ndarray, gaps: np.ndarray) -> str | None:
    usual = usual_gap(gaps)
    if usual < 0.8 * DAY:
        return None
    days = _index(np.unique(times // DAY) * DAY)
    if usual < 1.5 * DAY:
        skips_weekend = days.day_of_week.max() < 5 and days.isocalendar()["week"].nunique() > 1
        return "B" if skips_weekend else None
    if 13 * DAY < usual < 18 * DAY:
        if days.day.isin([1, 15]).all():
            return "SMS-15"
        return "SME-15" if ((days.day == 15) | days.is_month_end).all() else None
    months = round(np.quantile(gaps, 0.25, method="lower") / _MONTH)
    is_monthly = months and (np.abs(gaps / _MONTH - np.rint(gaps / _MONTH)) < 0.25).mean() > 0.8
    if not is_monthly or (len(gaps) > 6 and not (gaps % gaps.min()).any()):  # as every 28 days
        return None
    anchors = ("MS", "ME", "BMS", "BME")
    shares = {a: np.mean([to_offset(a).is_on_offset(day) for day in days]) for a in anchors}
    anchor = max(anchors, key=shares.__getitem__)
    if shares[anchor] < 0.5:
        anchor = "ME" if (days.day > 24).mean() > 0.5 else "MS"
    if months % 3:
        return f"{months if months > 1 else ''}{anchor}"
    # pandas names quarters and years by their months.
    start = (to_offset(anchor).rollback if "S" in anchor else to_offset(anchor).rollforward)(
        days[0]
    )
    grid = pd.date_range(start, periods=12, freq=f"{months}{anchor}")
    return pd.DatetimeIndex(grid.to_numpy(), freq="infer").freqstr


def _length(gaps: np.ndarray) -> int | None:
    """The fixed step: an exact one if any fits, or else the one that the clock aims at."""
    values, counts = np.unique(gaps, return_counts=True)
    commonest, finest = int(values[counts.argmax()]), int(np.gcd.reduce(values))
    is_finest = gaps == finest
    if finest == commonest or (is_finest[1:] & is_finest[:-1]).sum() > 0.05 * len(gaps):
        return finest  # also where the rate changes part-way
    if counts.max() > 1 and (gaps % commonest == 0).mean() >= 0.8:
        return commonest
    for guess in np.quantile(gaps, [0.5, 0.25], method="lower"):
        mean = gaps[np.abs(gaps - guess) < 0.5 * guess].mean()
        nearest = int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / mean)).argmin()])
        length = nearest if abs(mean / nearest - 1) < 0.05 else _rounded(mean, finest)
        multiples = np.maximum(np.rint(gaps / length), 1)
        if length >= 5 * finest and (np.abs(gaps / length - multiples) < 0.25).mean() >= 0.6:
            return length
    return finest if gaps.mean() < 10 * finest else None


def _rounded(length: float, finest: int) -> int:
    """To three digits, in whole units of the times' resolution."""
    return max(round(float(f"{length:.3g}") / finest), 1) * finest


def _name(length: int | None, times: np.ndarray) -> str | None:
    if length is None:
        return None
    if length % WEEK == 0:
        weekday = int(np.bincount(_index(times).day_of_week).argmax())
        return pd.offsets.Week(length // WEEK, weekday=weekday).freqstr
    if length % DAY == 0:
        return pd.offsets.Day(length // DAY).freqstr
    return to_offset(pd.Timedelta(microseconds=length)).freqstr


def _split_claim(claim: str) -> tuple[int | None, str] | None:
    match = re.fullmatch(r"([1-9]\d{0,5})?(min|[sthdbwm])", claim.lower())
    return match and (int(match[1]) if match[1] else None, match[2].replace("min", "t"))


def _claimed_length(claim: str) -> int:
    count, letter = _split_claim(claim) or (None, "")
    if letter in ("", "b", "m"):
        raise UserError(f"its times have no step, and --freq {claim} is none like 15min, 1h or 1d")
    return (count or 1) * _LETTERS[letter]


def _check_claim(claim: str, step: str) -> None:
    """A bare letter names a kind of step, as t does for 15min. A count makes it exact."""
    actual = freq_of(step)
    if parts := _split_claim(claim):
        count, letter = parts
        if count and letter not in "bm":
            agrees = fixed_length(step) == count * _LETTERS[letter]
        else:
            months = round(step_seconds(step) * SECOND / _MONTH)
            agrees = letter == actual and count in (None, to_offset(step).n, months)
    else:
        agrees = None
        with suppress(ValueError):
            agrees = to_offset(claim).freqstr.split("-")[0] == step.split("-")[0]
    if agrees is None:
        raise UserError(f"--freq must be s, t, h, d, b, w, m or a step like 15min, not {claim!r}")
    if not agrees:
        raise UserError(
            f"--freq {claim} contradicts the file, whose step is {step}; "
            f"leave it out or pass --freq {actual}"
        )
