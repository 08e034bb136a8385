"""Puts times on one clock that never jumps, whatever their UTC offsets and daylight saving."""

from datetime import timedelta, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import Clock
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Quote
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.times.spacing import DAY, gaps_within, uneven, usual_gap
from informer_fast.forecast.reading.times.text import Times

# One zone for each common rule of when clocks change. Only the rule matters, not the place.
_RULES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens"),
    *("America/New_York", "Australia/Sydney", "Pacific/Auckland"),
)


def on_one_clock(
    times: Times, codes: np.ndarray, quote: Quote, context: Context
) -> tuple[np.ndarray, Clock | None]:
    """The times in microseconds, and how to get the file's own back if they differ."""
    zone = _checked(context.choice("timezone")) or times.zone
    has_offsets = times.offsets is not None
    if times.offsets is not None:
        if (bare := np.isnat(times.offsets)).any() and times.offsets[~bare].any():
            raise UserError(f"{quote(int(bare.argmax()))} has no UTC offset, but other rows do")
        times = Times(times.wall, np.where(bare, np.timedelta64(0, "us"), times.offsets))
        if zone:
            local = pd.DatetimeIndex(times.instants, tz="UTC").tz_convert(zone).tz_localize(None)
            times = Times(local.to_numpy("M8[us]"), local.to_numpy("M8[us]") - times.instants)
    wall = times.wall.view(np.int64)
    wall_gaps = gaps_within(wall, codes)
    is_daily = usual_gap(wall_gaps) > 0.9 * DAY
    if not has_offsets and not is_daily:
        times, zone = _with_daylight_saving(times, codes, zone, quote, context)
    if times.offsets is None:
        return wall, None

    instants = times.instants.view(np.int64)
    if _off_beat(wall_gaps) < _off_beat(gaps_within(instants, codes)):
        context.notes.append("The steps follow the local clock, so its UTC offsets are dropped.")
        return wall, None
    first, last = (times.offsets[row].item() for row in (instants.argmin(), instants.argmax()))
    # An earlier file's offset holds, so that an hour of the day means the same in both.
    hinted = None if is_daily else context.hints.get("utc_offset")
    offset = first if hinted is None else timedelta(seconds=hinted)
    context.conventions["utc_offset"] = offset.total_seconds()
    if has_offsets and (times.offsets != np.timedelta64(offset)).any():
        context.notes.append(f"All times are taken at {timezone(offset)}.")
    return instants + offset // timedelta(microseconds=1), Clock(offset, zone or last, has_offsets)


def _off_beat(gaps: np.ndarray) -> int:
    """How many gaps are no whole number of steps, or of days."""
    return int(np.count_nonzero(gaps % (min(usual_gap(gaps), DAY) or 1)))


def _checked(zone: str | None) -> str | None:
    try:
        return zone and ZoneInfo(zone).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(f"--timezone must be a zone such as Europe/Paris, not {zone!r}") from None


def _with_daylight_saving(
    times: Times, codes: np.ndarray, zone: str | None, quote: Quote, context: Context
) -> tuple[Times, str | None]:
    """Gives bare times the offsets of `zone`, or of a rule whose changes the file shows."""
    if known := zone or context.hints.get("daylight_saving"):
        local = _localise(times.wall, codes, known)
        if not (skipped := np.isnat(local.instants)).any():
            context.conventions["daylight_saving"] = known
            return local, known
        if zone:
            raise UserError(
                f"{quote(int(skipped.argmax()))} does not exist in {zone}, where the clocks went "
                "forward; the file may keep standard time or UTC, so leave out --timezone"
            )
    gaps = gaps_within(times.wall.view(np.int64), codes)
    for rule in _RULES if uneven(gaps).any() else ():
        local = _localise(times.wall, codes, rule)
        if np.isnat(local.instants).any():
            continue
        own = gaps_within(local.instants.view(np.int64), codes)
        repeats = (own == 0).sum() < (gaps == 0).sum()
        # Among many gaps, one may fall on the skipped hour by chance.
        if uneven(own).sum() >= uneven(gaps).sum() or not (repeats or uneven(own).mean() < 0.01):
            continue
        if not repeats and np.ptp(times.wall) < np.timedelta64(350, "D"):
            raise UserError(
                f"an hour is missing just when the clocks go forward in {rule}. If they did, pass "
                f"--timezone {rule} or your own zone; if it is a gap, pass --timezone UTC"
            )
        context.conventions["daylight_saving"] = rule
        context.notes.append(f"The clock changes for daylight saving as in {rule}; see --timezone.")
        return local, rule
    return times, None


def _localise(wall: np.ndarray, codes: np.ndarray, zone: str) -> Times:
    """The offsets are NaT for times that the zone skips."""
    summer, winter = (
        pd.DatetimeIndex(wall)
        .tz_localize(zone, ambiguous=np.full(len(wall), is_summer), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy("datetime64[us]")
        for is_summer in (True, False)
    )
    rows = np.flatnonzero(summer < winter)  # in the hour that comes twice
    if np.count_nonzero(wall[1:] < wall[:-1]) > np.count_nonzero(wall[1:] > wall[:-1]):
        rows = rows[::-1]
    twice = pd.DataFrame({"code": codes[rows], "day": wall[rows].astype("M8[D]"), "at": wall[rows]})
    twice["again"] = twice.duplicated()
    nights = twice.groupby(["code", "day"])
    went_back = (twice["at"] < nights["at"].cummax()) & ~nights["again"].transform("any")
    second_pass = rows[(twice["again"] | went_back).to_numpy(bool)]
    offsets = wall - summer
    offsets[second_pass] = (wall - winter)[second_pass]
    return Times(wall, offsets)
