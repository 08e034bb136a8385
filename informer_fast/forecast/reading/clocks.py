"""Puts times on one clock that never jumps, whatever their UTC offsets and daylight saving."""

from datetime import timedelta, timezone
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import Clock
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Quote
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.dates import Stamps
from informer_fast.forecast.reading.spacing import DAY, gaps_within, uneven, usual_gap

# One zone for each common rule of when clocks change. Only the rule matters, not the place.
_RULES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens"),
    *("America/New_York", "Australia/Sydney", "Pacific/Auckland"),
)


def on_one_clock(
    stamps: Stamps, codes: np.ndarray, quote: Quote, context: Context
) -> tuple[np.ndarray, Clock | None]:
    """The times in microseconds, and how to get the file's own back if they differ."""
    zone = _checked(context.choice("timezone")) or stamps.zone
    has_offsets = stamps.offsets is not None
    if has_offsets:
        stamps = _in_zone(_with_all_offsets(stamps, quote), zone)
    wall = stamps.wall.view(np.int64)
    wall_gaps = gaps_within(wall, codes)
    is_daily = usual_gap(wall_gaps) > 0.9 * DAY
    if not has_offsets and not is_daily:
        stamps, zone = _with_daylight_saving(stamps, codes, wall_gaps, zone, quote, context)
    if stamps.offsets is None:
        return wall, None

    instants = stamps.instants.view(np.int64)
    if _off_beat(wall_gaps) < _off_beat(gaps_within(instants, codes)):
        context.notes.append("The steps follow the local clock, so its UTC offsets are dropped.")
        return wall, None
    first, last = (stamps.offsets[row].item() for row in (instants.argmin(), instants.argmax()))
    # An earlier file's offset holds, so that an hour of the day means the same in both.
    hinted = None if is_daily else context.hints.get("utc_offset")
    offset = first if hinted is None else timedelta(seconds=hinted)
    context.conventions["utc_offset"] = offset.total_seconds()
    if has_offsets and (stamps.offsets != np.timedelta64(offset)).any():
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


def _with_all_offsets(stamps: Stamps, quote: Quote) -> Stamps:
    assert stamps.offsets is not None
    if not (bare := np.isnat(stamps.offsets)).any():
        return stamps
    if stamps.offsets[~bare].any():
        raise UserError(f"{quote(int(bare.argmax()))} has no UTC offset, but other rows do; add it")
    return Stamps(stamps.wall, np.zeros_like(stamps.offsets))


def _in_zone(stamps: Stamps, zone: str | None) -> Stamps:
    if zone is None:
        return stamps
    local = pd.DatetimeIndex(stamps.instants, tz="UTC").tz_convert(zone).tz_localize(None)
    wall = local.to_numpy("datetime64[us]")
    return Stamps(wall, wall - stamps.instants)


def _with_daylight_saving(
    stamps: Stamps,
    codes: np.ndarray,
    gaps: np.ndarray,
    zone: str | None,
    quote: Quote,
    context: Context,
) -> tuple[Stamps, str | None]:
    """Gives bare times the offsets of `zone`, or of a rule whose changes the file shows."""
    if known := zone or context.hints.get("daylight_saving"):
        local = _localise(stamps.wall, codes, known)
        if not (skipped := np.isnat(local.instants)).any():
            context.conventions["daylight_saving"] = known
            return local, known
        if zone:
            raise UserError(
                f"{quote(int(skipped.argmax()))} does not exist in {zone}, where the clocks went "
                "forward; the file may keep standard time or UTC, so leave out --timezone"
            )
    flaws = uneven(gaps).sum()
    for rule in _RULES if flaws else ():
        local = _localise(stamps.wall, codes, rule)
        if np.isnat(local.instants).any():
            continue
        own = gaps_within(local.instants.view(np.int64), codes)
        # Among many gaps, one may fall on the skipped hour by chance.
        is_telling = uneven(own).mean() < 0.01 or (own == 0).sum() < (gaps == 0).sum()
        if uneven(own).sum() < flaws and is_telling:
            context.conventions["daylight_saving"] = rule
            context.notes.append(
                f"The clock changes for daylight saving as in {rule}, so no hour is missing or "
                "repeated. Pass --timezone UTC if it does not."
            )
            return local, rule
    return stamps, None


def _localise(wall: np.ndarray, codes: np.ndarray, zone: str) -> Stamps:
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
    return Stamps(wall, offsets)
