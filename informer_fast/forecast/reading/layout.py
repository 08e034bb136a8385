"""Finds the header and the first row of data among the top rows of a text file or a sheet."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.vocabulary import (
    Kind,
    is_only_time_name,
    is_time_name,
    kind_of,
    usual_kind,
    words,
)

Row = list[str]
TOP_ROWS = 400  # the header is looked for among these
_UNITS = words(
    "w kw mw gw wh kwh mwh gwh v mv kv hz c k pa hpa kpa bar mbar mm cm m km kg g l "
    "s ms ppm ppb usd eur gbp utc unit units count avg smp"
)


@dataclass(frozen=True)
class Layout:
    header: Row | None  # its cells, which may be blank or repeated
    first_row: int  # of data
    width: int  # cells in a usual row of data
    notes: list[str]


def find_layout(rows: list[Row], skip_rows: int | None) -> Layout:
    body = typical_rows(rows[skip_rows:])
    if not body:
        raise UserError("it has no rows of numbers" if any(map(any, rows)) else "it is empty")
    width = Counter(map(len, body)).most_common(1)[0][0]
    kinds = [usual_kind([row[i] for row in body if i < len(row)]) for i in range(width)]
    used = [i for i, kind in enumerate(kinds) if kind is not Kind.BLANK]
    filled = [number for number, row in enumerate(rows) if any(row) and number >= (skip_rows or 0)]
    padded = [row + [""] * (width - len(row)) for row in rows]

    runs = zip(filled, [*filled[1:], filled[-1]], strict=True)
    start = next(
        (a for a, b in runs if _is_data(padded[a], kinds) and _is_data(padded[b], kinds)),
        filled[-1],
    )
    above = [
        n
        for n in filled
        if n < start
        and not _is_data(padded[n], kinds)
        and any(kind_of(cell) is not Kind.BLANK for cell in rows[n])
    ]
    if skip_rows is not None:
        candidates = filled[:1]
    elif not (candidates := [n for n in above if _covers(padded[n], used)]):
        if _is_numbering(padded[start]) or _lacks_digits(padded[start], body):
            candidates = [start]
        elif Kind.DATE in kinds and above and is_time_name(padded[above[-1]][0]):
            candidates = above[-1:]  # a header, though it is too short
        else:
            first = next(n for n in filled if n == start or _is_data(padded[n], kinds))
            note = "The file has no header, so its columns are named by their position."
            return Layout(None, first, width, [*_skipped(filled, first), note])

    top = max(candidates, key=lambda n: (_header_merit(padded[n], used), n))
    following = filled[filled.index(top) + 1 :]
    below = list(takewhile(lambda n: n in above and not _holds_numbers(padded[n], used), following))
    header = _complete(
        rows[top],
        [padded[top - 1]] if top - 1 in above else [],
        [padded[n] for n in below],
        used,
    )
    notes = _skipped(filled, top)
    if below:
        notes.append(f"Took {counted(len(below), 'row')} below the header for units or labels.")
    return Layout(header, max([top, *below]) + 1, width, notes)


def typical_rows(rows: list[Row]) -> list[Row]:
    """Rows that are surely data: the last that hold values, and dates if any column does."""
    last = [row for row in rows if any(row)][-40:]
    kinds = [[kind_of(cell) for cell in row[:50]] for row in last]
    dates = Counter(row.index(Kind.DATE) for row in kinds if Kind.DATE in row and len(row) > 1)
    valued = [n for n, row in enumerate(kinds) if Kind.NUMBER in row or Kind.DATE in row]
    for column, count in dates.most_common(1):
        dated = [n for n in valued if kinds[n][column : column + 1] == [Kind.DATE]]
        if count > 2 or dated[-1] == valued[-1]:
            return [last[n] for n in dated]
    return [last[n] for n in valued[len(valued) // 2 :]]


def name_columns(header: Row | None, width: int, context: Context) -> tuple[Row, frozenset[str]]:
    """Distinct names, and those of them that stand in for a blank."""
    given = [*(header or []), *[""] * width][:width]
    counts = Counter(given)
    names = [
        name if name and counts[name] == 1 else f"{name} (column {n})" if name else f"column {n}"
        for n, name in enumerate(given, 1)
    ]
    if len(set(names)) < width:
        raise UserError("its column names repeat; give each column a name of its own")
    for name, count in counts.items():
        if name and count > 1:
            context.notes.append(f"{count} columns are named {name!r}, so each has its position.")
    blank = [name for name, cell in zip(names, given, strict=True) if not cell]
    return names, frozenset(blank if header is not None else ())


def _is_data(row: Row, kinds: list[Kind]) -> bool:
    if Kind.DATE in kinds:
        return _has_date(row, kinds)
    found = {kind_of(cell) for cell, kind in zip(row, kinds, strict=False) if kind is Kind.NUMBER}
    return found - {Kind.BLANK} == {Kind.NUMBER} and not any(map(is_only_time_name, row))


def _has_date(row: Row, kinds: list[Kind]) -> bool:
    return Kind.DATE in kinds and kind_of(row[kinds.index(Kind.DATE)]) is Kind.DATE


def _holds_numbers(row: Row, used: list[int]) -> bool:
    return 2 * sum(bool(re.fullmatch(r"[-+\d.,]*\d", row[i])) for i in used) >= len(used)


def _covers(row: Row, used: list[int]) -> bool:
    """Whether the row names most columns. The first is exempt, as an index often has no name."""
    wanted = used[1:] or used
    return 2 * sum(bool(row[i]) for i in wanted) > len(wanted)


def _is_numbering(row: Row) -> bool:
    """Whether the row is a header of positions or of years."""
    cells = [cell for cell in row if kind_of(cell) is Kind.NUMBER]
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    numbers = list(map(int, cells))
    is_start = numbers[0] == 0 or 1800 < numbers[0] < 2100
    return is_start and all(b == a + 1 for a, b in pairwise(numbers))


def _lacks_digits(row: Row, body: list[Row]) -> bool:
    """Whether the row has a plain word above codes, such as dates in a spelling of their own."""
    return any(
        re.fullmatch(r"\D+", cell)
        and kind_of(cell) is Kind.WORD
        and all(re.search(r"\d\D+\d", other) and kind_of(other) is Kind.WORD for other in column)
        for cell, *column in zip(row, *body, strict=False)
    )


def _header_merit(row: Row, used: list[int]) -> tuple[bool, int, int]:
    """A header names the times, has more names than a row of groups or units, and no spare ones."""
    names = {row[i] for i in used if kind_of(row[i]) is Kind.WORD and not _is_unit(row[i])}
    spare = sum(map(bool, row)) - sum(bool(row[i]) for i in used)
    is_label = row[0].endswith(":") or spare > len(used)
    return any(map(is_only_time_name, names)) and not is_label, len(names), -spare


def _is_unit(cell: str) -> bool:
    is_shaped = re.fullmatch(r"[(\[°%].*|\S{1,3}/\S{1,3}|[Dd]eg ?\w?", cell)
    return bool(is_shaped) or (cell.casefold() in _UNITS and cell != "MM")  # MM is a month


def _complete(header: Row, above: list[Row], below: list[Row], used: list[int]) -> Row:
    """Adds what other rows of a header of several say, where one row leaves names in doubt."""
    first = used[0]
    header = list(header)
    for row in below:
        if row[first][:1].isalpha() and not any(row[first + 1 :]):
            header[first] = row[first]  # pandas gives the index's name a row of its own
    names = [header[i] for i in used[1:] if i < len(header)]
    if all(names) and len(set(names)) == len(names):
        return header
    for upper, lower in [(header, row) for row in below[:1]] + [(row, header) for row in above]:
        groups = upper + [""] * (len(lower) - len(upper))
        for i in range(first + 2, len(groups)):  # a merged cell is saved in its first column only
            groups[i] = groups[i] or groups[i - 1]
        joined = [f"{a} {b}".strip() for a, b in zip(groups, lower, strict=False)]
        joined[first] = header[first] or joined[first]
        if _covers(lower + [""] * used[-1], used) and len({*joined}) > len({*header}):
            return joined
    return header


def _skipped(filled: list[int], first: int) -> list[str]:
    count = filled.index(first)
    return [f"Skipped {counted(count, 'row')} above the table."] if count else []
