"""Sets aside the rows that are no observations: blanks, totals, footers and stray times."""

import numpy as np

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, as_text, is_filled, matches, sample
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.numbers import NumberReader
from informer_fast.forecast.reading.time_reader import Times
from informer_fast.forecast.reading.vocabulary import (
    DATE_NAMES,
    TOTALS,
    Kind,
    fold,
    kind_of,
    usual_kind,
)

_FEW = 0.05  # more rows than this share without a time mean that the column was misread


def observations(cells: Cells, times: Times, context: Context) -> np.ndarray:
    """A mask of the rows to keep."""
    if not times.columns:
        return _above_footer(cells, context)
    if times.stamps is None:
        assert times.counts is not None
        timed = np.isfinite(times.counts)
    else:
        timed = ~np.isnat(times.stamps.wall)
    marked = NumberReader(cells, context).is_missing(as_text(cells[times.columns[0]]))
    keep = timed & ~marked
    if not keep.all():
        _check_timeless(cells, times.columns, keep, marked, context)
    if times.stamps is not None:
        rows = np.flatnonzero(keep)
        keep[_strays(times.stamps.wall[rows], rows, cells, times.columns[0], context)] = False
    return keep


def _check_timeless(
    cells: Cells, names: list[str], keep: np.ndarray, marked: np.ndarray, context: Context
) -> None:
    rows = np.flatnonzero(~keep)
    rest = cells.pick(rows)
    time = as_text(rest[names[0]])
    counts = np.sum([is_filled(rest[name]) for name in cells.names], axis=0)
    has_values = counts > is_filled(time) + len(names) - 1
    if not keep.any():
        raise _unreadable(rest, names, int(has_values.argmax()), context)
    is_footer = rows > np.flatnonzero(keep)[-1]
    is_label = matches(time, rf"^#|\b({'|'.join(TOTALS)})\b")
    is_header = np.isin(time.to_numpy(), names[:1]) | matches(time, f"^({'|'.join(DATE_NAMES)})$")
    for row in np.flatnonzero(is_header & ~is_footer)[:100]:
        _check_second_header(rest.pick(np.array([row])))

    lost = has_values & ~is_label & ~is_header
    # A time that is misspelled begins like a time, or stands among times.
    garbled = matches(time, r"^\W*\d") | (~is_footer & matches(time, r"\d"))
    if (garbled := garbled & lost & ~marked[rows]).any():
        raise _unreadable(rest, names, int(garbled.argmax()), context)
    if (lost & ~is_footer).sum() > max(1, _FEW * keep.sum()) or lost.sum() > 20 + _FEW * keep.sum():
        raise UserError(
            f"{rest.place(lost.argmax())} has no time in column {names[0]!r} "
            f"({counted(int(lost.sum()), 'such row')}); fill them in, or choose another --time_col"
        )
    if (dropped := counts > 0).any():
        context.notes.append(
            f"Left out {counted(int(dropped.sum()), 'row')} without a time; the first is on "
            f"{rest.quote(names[0], dropped.argmax())}."
        )


def _check_second_header(row: Cells) -> None:
    """Files that were joined repeat their header, which is harmless only if it stays the same."""
    for name in row.names:
        cell = as_text(row[name])[0].as_py()
        if cell and cell.casefold() not in (name.casefold(), *name.casefold().split(" ", 1)):
            raise UserError(
                f"{row.place(0)} is a second header, with {cell!r} in place of {name!r}; keep one "
                "table in a file"
            )


def _unreadable(cells: Cells, names: list[str], row: int, context: Context) -> UserError:
    others = "".join(f", with {as_text(cells[n])[row].as_py()!r} in {n!r}," for n in names[1:])
    start = cells.quote(names[0], row) + others.replace(",,", ",")
    if date_format := context.options.date_format:
        return UserError(f"{start} does not match --date_format {date_format!r}")
    return UserError(
        f"{start} is not a date that can be read. Correct it, give its spelling as in "
        "--date_format '%d/%m/%Y %H:%M', or choose another --time_col; --time_col none takes the "
        "rows as they come"
    )


def _above_footer(cells: Cells, context: Context) -> np.ndarray:
    filled = np.any([is_filled(cells[name]) for name in cells.names], axis=0)
    if not filled.any():
        raise UserError("it has no rows below the header")
    first = as_text(cells[cells.names[0]])
    is_numeric = usual_kind(sample(first)) is Kind.NUMBER
    rows = np.flatnonzero(filled)
    end = len(rows)
    while end > 1:
        cell = first[rows[end - 1]].as_py()
        if fold(cell) not in TOTALS and not (is_numeric and kind_of(cell) is Kind.WORD):
            break
        end -= 1
    if end < len(rows):
        context.notes.append(f"Left out the footer, from {cells.place(rows[end])}.")
    # In a single column, an empty line is a missing value.
    inside = np.arange(len(cells)) <= rows[end - 1]
    return inside & (filled | (len(cells.names) == 1))


def _strays(
    wall: np.ndarray, rows: np.ndarray, cells: Cells, name: str, context: Context
) -> np.ndarray:
    """The few rows far from all others, as an unset clock or a slip in the year leaves them."""
    times = np.unique(wall)
    few = max(1, len(times) // 200)
    if len(times) < 4:
        return rows[:0]
    gaps = np.diff(times)
    span = times[-1 - few] - times[few]
    breaks = np.flatnonzero(gaps > max(100 * np.median(gaps), span / 10))
    first = max((times[i + 1] for i in breaks if i < few), default=times[0])
    last = min((times[i] for i in breaks if i >= len(gaps) - few), default=times[-1])
    late = wall > last
    if late.any() and (late[late.argmax() :].all() or late[: late.sum()].all()):
        # In their place at the file's end, they may be the newest data after an outage.
        row = rows[late.argmax()]
        if wall[late].min() - last > span:
            raise UserError(
                f"{cells.quote(name, row)} is far later than the other rows, which end at "
                f"{last.astype('datetime64[s]')}; correct it, or list it in --na_values to leave "
                "its row out"
            )
        late[:] = False
    strays = rows[late | (wall < first)]
    if len(strays):
        context.notes.append(
            f"Left out {counted(len(strays), 'row')} far from all others in time; the first is on "
            f"{cells.quote(name, strays[0])}."
        )
    return strays
