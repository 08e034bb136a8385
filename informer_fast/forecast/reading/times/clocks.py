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
    wall, offsets, zone = times.wall, times.offsets, context.choice("timezone") or times.zone
    try:
        zone = zone and ZoneInfo(zone).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(f"--timezone must be a zone such as Europe/Paris, not {zone!r}") from None
    if offsets is not None and np.isnat(offsets).any():
        raise UserError(f"{quote(int(np.isnat(offsets).argmax()))} has no UTC offset; others do")
    if offsets is not None and zone:
        utc = wall - offsets
        wall = pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy("M8[us]")
        offsets = wall - utc
    gaps = gaps_within(wall.view(np.int64), codes)
    is_daily = usual_gap(gaps) > 0.9 * DAY
    if offsets is None and not is_daily:
        zone = zone or context.hints.get("daylight_saving")
        zone = zone or _shown_rule(wall, codes, gaps, context)
        offsets = _offsets_in(zone, wall, codes) if zone else None
        if offsets is not None and np.isnat(offsets).any():
            raise UserError(
                f"{quote(int(np.isnat(offsets).argmax()))} does not exist in {zone}, where the "
                "clocks went forward; if the file keeps one offset all year, pass --timezone UTC"
            )
        context.conventions["daylight_saving"] = zone
    if offsets is None:
        return wall.view(np.int64), None

    instants = (wall - offsets).view(np.int64)
    if _off_beat(gaps) < _off_beat(gaps_within(instants, codes)):
        context.notes.append("The steps follow the local clock, so its UTC offsets are dropped.")
        return wall.view(np.int64), None
    first, last = (offsets[row].item() for row in (instants.argmin(), instants.argmax()))
    # An earlier file's offset holds, so that an hour of the day means the same in both.
    hinted = None if is_daily else context.hints.get("utc_offset")
    offset = first if hinted is None else timedelta(seconds=hinted)
    context.conventions["utc_offset"] = offset.total_seconds()
    if times.offsets is not None and (offsets != np.timedelta64(offset)).any():
        context.notes.append(f"All times are taken at {timezone(offset)}.")
    clock = Clock(offset, zone or last, has_offsets=times.offsets is not None)
    return instants + offset // timedelta(microseconds=1), clock


def _off_beat(gaps: np.ndarray) -> int:
    """How many gaps are no whole number of steps, or of days."""
    return int(np.count_nonzero(gaps % (min(usual_gap(gaps), DAY) or 1)))


def _shown_rule(
    wall: np.ndarray, codes: np.ndarray, gaps: np.ndarray, context: Context
) -> str | None:
    """A zone whose clocks change just when these times skip and repeat an hour."""
    for rule in _RULES if uneven(gaps).any() else ():
        if np.isnat(offsets := _offsets_in(rule, wall, codes)).any():
            continue
        own = gaps_within((wall - offsets).view(np.int64), codes)
        repeats = (own == 0).sum() < (gaps == 0).sum()
        # Among many gaps, one may fall on the skipped hour by chance.
        if uneven(own).sum() >= uneven(gaps).sum() or not (repeats or uneven(own).mean() < 0.01):
            continue
        if not repeats and np.ptp(wall) < np.timedelta64(350, "D"):  # so it was a single hour
            raise UserError(
                f"an hour is missing just when the clocks go forward in {rule}. If they did, pass "
                f"--timezone {rule} or your own zone; if it is a gap, pass --timezone UTC"
            )
        context.notes.append(f"The clock changes for daylight saving as in {rule}; see --timezone.")
        return rule
    return None


def _offsets_in(zone: str, wall: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """NaT for times that the zone skips. Of a time that comes twice, the first is summer's."""
    is_backwards = np.count_nonzero(wall[1:] < wall[:-1]) > np.count_nonzero(wall[1:] > wall[:-1])
    rows = pd.DataFrame({"series": codes, "time": wall})
    again = rows.duplicated(keep="last" if is_backwards else "first")
    local = pd.DatetimeIndex(wall).tz_localize(zone, ambiguous=~again.to_numpy(), nonexistent="NaT")
    return wall - local.tz_convert(None).to_numpy("M8[us]")
