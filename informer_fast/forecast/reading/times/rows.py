"""Sets aside the rows that are no observations: blanks, totals, footers and stray times."""

import numpy as np

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, is_filled, matches
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.numbers import is_missing
from informer_fast.forecast.reading.times.text import Times
from informer_fast.forecast.reading.vocabulary import DATE_NAMES, TOTALS, Kind, kind_of

_FEW = 0.05  # more rows than this share without a time mean that the column was misread


def observations(cells: Cells, names: list[str], times: Times, context: Context) -> np.ndarray:
    """A mask of the rows to keep. `names` are the time columns."""
    if not names:
        return _above_footer(cells, context)
    marked = is_missing(cells.text(names[0]), context)
    if not (keep := np.isfinite(times.wall) & ~marked).all():
        _check_timeless(cells, names, keep, marked, context)
    if times.are_dates:
        keep[keep] = ~_strays(times.wall[keep], cells.pick(keep), names[0], context)
    return keep


def _check_timeless(
    cells: Cells, names: list[str], keep: np.ndarray, marked: np.ndarray, context: Context
) -> None:
    rest, name = cells.pick(~keep), names[0]
    time = rest.text(name)
    counts = np.sum([is_filled(rest[other]) for other in cells.names], axis=0)
    is_footer = np.flatnonzero(~keep) > np.flatnonzero(keep).max(initial=-1)
    is_header = (time.to_numpy() == name) | matches(time, f"^({'|'.join(DATE_NAMES)})$")
    # Files that were joined repeat their header, which is harmless only if it stays the same.
    headers = rest.pick(is_header & ~is_footer)
    for other in cells.names:
        spellings = ("", other.casefold(), *other.casefold().split(" ", 1))
        for row, cell in enumerate(headers.text(other).to_pylist()):
            if cell.casefold() not in spellings:
                place = headers.place(row)
                raise UserError(f"{place} is a second header, with {cell!r} for {other!r}")

    is_label = is_header | matches(time, rf"^#|\b({'|'.join(TOTALS)})\b")
    lost = (counts > is_filled(time) + len(names) - 1) & ~is_label
    # A time that is misspelled begins like a time, or stands among times.
    garbled = matches(time, r"^\W*\d") | (~is_footer & matches(time, r"\d"))
    if (garbled := lost & ((garbled & ~marked[~keep]) | ~keep.any())).any() or not keep.any():
        start = ", with ".join(rest.quote(other, garbled.argmax()) for other in names)
        if date_format := context.options.date_format:
            raise UserError(f"{start} does not match --date_format {date_format!r}")
        raise UserError(
            f"{start} is not a date that can be read. Correct it, give its spelling as in "
            "--date_format '%d/%m/%Y %H:%M', or choose another --time_col; --time_col none takes "
            "the rows as they come"
        )
    if (lost & ~is_footer).sum() > max(1, _FEW * keep.sum()) or lost.sum() > 20 + _FEW * keep.sum():
        raise UserError(
            f"{rest.place(lost.argmax())} has no time in column {name!r} "
            f"({counted(int(lost.sum()), 'such row')}); fill them in, or choose another --time_col"
        )
    _note_left_out(rest, name, counts > 0, "without a time", context)


def _above_footer(cells: Cells, context: Context) -> np.ndarray:
    filled = np.any([is_filled(cells[name]) for name in cells.names], axis=0)
    name, rows = cells.names[0], np.flatnonzero(filled).tolist()
    if not rows:
        raise UserError("it has no rows below the header")
    first, is_numeric = cells.text(name), cells.kinds[name] is Kind.NUMBER
    while len(rows) > 1:
        cell = first[rows[-1]].as_py()
        is_total = cell.casefold().strip(":") in TOTALS
        if not (is_total or (is_numeric and kind_of(cell) is Kind.WORD)):
            break
        rows.pop()
    inside = np.arange(len(cells)) <= rows[-1]
    _note_left_out(cells, name, filled & ~inside, "of a footer", context)
    return inside & (filled | (len(cells.names) == 1))  # in one column, an empty line is missing


def _strays(wall: np.ndarray, cells: Cells, name: str, context: Context) -> np.ndarray:
    """The few rows far from all others, as an unset clock or a slip in the year leaves them."""
    if len(times := np.unique(wall)) < 4:
        return np.zeros(len(wall), bool)
    few, gaps = max(1, len(times) // 200), np.diff(times)
    span = times[-1 - few] - times[few]
    breaks = np.flatnonzero(gaps > max(100 * np.median(gaps), span / 10))
    first = max((times[i + 1] for i in breaks if i < few), default=times[0])
    last = min((times[i] for i in breaks if i >= len(gaps) - few), default=times[-1])
    late = wall > last
    if late.any() and (late[late.argmax() :].all() or late[: late.sum()].all()):
        # In their place at the file's end, they may be the newest data after an outage.
        if wall[late].min() - last > span:
            raise UserError(
                f"{cells.quote(name, late.argmax())} is far later than the other rows; correct it, "
                "or list it in --na_values to leave its row out"
            )
        late[:] = False
    _note_left_out(cells, name, late | (wall < first), "far from all others in time", context)
    return late | (wall < first)


def _note_left_out(cells: Cells, name: str, rows: np.ndarray, why: str, context: Context) -> None:
    if rows.any():
        count, first = counted(int(rows.sum()), "row"), cells.quote(name, rows.argmax())
        context.notes.append(f"Left out {count} {why}; the first is on {first}.")
