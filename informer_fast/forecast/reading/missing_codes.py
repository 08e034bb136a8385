"""Finds the numbers that stand for a missing value, such as -999."""

import re

import numpy as np

from informer_fast.forecast.data.table import fold, joined
from informer_fast.forecast.reading.cells import Cells
from informer_fast.forecast.reading.context import Context, counted

_USUAL_CODE = re.compile(r"-?(99+(\.9+)?|3276[78]|65535|214748364[78]|4294967295)")
_FILL_VALUES = ("1e+20", "9.97e+36", "3.4e+38", "1.8e+308")  # of netCDF, and the largest floats
_FEWEST_LEVELS = 10  # a column with fewer is a flag, a price list or a count of rare events


def mask_codes(cells: Cells, name: str, values: np.ndarray, context: Context) -> np.ndarray:
    """`values` with NaN for the codes of --na_values, of an earlier file, and of this column."""
    markers = context.choice("na_values") or ()
    if given := [float(m) for m in markers if re.fullmatch(r"-?\d+(\.\d+)?(e\+?\d+)?", m.strip())]:
        values = np.where(np.isin(values, given), np.nan, values)
    if list(markers) == ["none"]:
        return values
    kept = context.choice("keep_values") or ()
    codes = [c for c in context.hints.get("missing_codes", {}).get(fold(name), ()) if c not in kept]
    rest = values[~np.isnan(values) & ~np.isin(values, codes)]
    while len(rest):
        found = [float(v) for v in {rest.min(), rest.max()} if v not in kept and _is_code(v, rest)]
        if not found:
            break
        codes, rest = codes + found, rest[~np.isin(rest, found)]
    for code in codes:
        context.conventions.setdefault("missing_codes", {})[fold(name)] = codes
        if len(rows := np.flatnonzero(values == code)):
            values = np.where(values == code, np.nan, values)
            context.notes.append(
                f"Took {code:.15g} for missing in {counted(len(rows), 'cell')} of {name!r} "
                f"({joined([cells.place(row) for row in rows], most=3)}). If it is a real value, "
                f"pass --keep_values {code:.15g}."
            )
    return values


def _is_code(value: float, values: np.ndarray) -> bool:
    """Whether the column's lowest or highest value is too far from the rest to be a reading."""
    is_usual, is_fill = _USUAL_CODE.fullmatch(f"{value:.15g}"), f"{abs(value):.3g}" in _FILL_VALUES
    is_sure = is_fill or (is_usual and value <= -999)  # even once, and among flags
    count = np.count_nonzero(values == value)
    if value == 0 or count == len(values) or (count == 1 and not is_sure):
        return False
    rest = values[values != value]
    spread = rest[:: len(rest) // 10_000 + 1]
    if not is_sure and len(np.unique(spread)) < _FEWEST_LEVELS:
        return False
    if value <= -99 and rest.min() >= 0:
        return True
    # Caps and recurring peaks are high and round, so such a value has to be much further out.
    ranges = 1.5 if is_usual or is_fill else 2 if value < 0 else 100
    return bool(np.abs(rest - value).min() > ranges * np.ptp(np.quantile(spread, [0.01, 0.99])))
