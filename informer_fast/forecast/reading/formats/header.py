"""Finds the header and the first row of data among the top rows of a text file or a sheet."""

import re
from collections import Counter
from itertools import pairwise, takewhile
from statistics import mode

from informer_fast.forecast.data.table import find_name
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.vocabulary import Kind, is_only_time_name, kind_of, usual_kind

Row = list[str]
TOP_ROWS = 400  # the header is looked for among these
_UNIT = re.compile(r"[(\[°%].*|\S{1,3}/\S{1,3}|[kMG]?Wh?")


def find_header(rows: list[Row], context: Context) -> tuple[Row | None, int, int]:
    """The header's cells, the first row of data, and the number of cells in a usual row."""
    skip_rows = context.options.skip_rows
    if not (body := typical_rows(rows[skip_rows:])):
        raise UserError("it has no rows of numbers" if any(map(any, rows)) else "it is empty")
    width = mode(map(len, body))
    kinds = [usual_kind([row[i] for row in body if i < len(row)]) for i in range(width)]
    used = [i for i, kind in enumerate(kinds) if kind is not Kind.BLANK] or [0]
    filled = [number for number, row in enumerate(rows) if any(row) and number >= (skip_rows or 0)]
    padded = [row + [""] * (width - len(row)) for row in rows]

    data = {n for n in filled if _is_data(padded[n], kinds)}
    start = next((a for a, b in pairwise(filled) if {a, b} <= data), filled[-1])
    above = [n for n in filled if n < start and n not in data]
    above = [n for n in above if usual_kind(rows[n]) is not Kind.BLANK]
    candidates = [n for n in above if _covers(padded[n], used) or is_only_time_name(rows[n][0])]
    if skip_rows is not None:
        candidates = filled[:1]
    elif not candidates and _is_numbering(rows[start]):
        candidates = [start]
    top = max(candidates, key=lambda n: (_merit(padded[n], used), n), default=min(data | {start}))
    if skipped := filled.index(top):
        context.notes.append(f"Skipped {counted(skipped, 'row')} above the table.")
    if not candidates:
        context.notes.append("The file has no header, so its columns are named by their position.")
        return None, top, width

    following = filled[skipped + 1 :]
    below = list(takewhile(lambda n: n in above and not _holds_numbers(padded[n], used), following))
    if below:
        count = counted(len(below), "row")
        context.notes.append(f"Took {count} below the header for units or labels.")
    upper = [padded[top - 1]] if top - 1 in above else []
    header = _complete(rows[top], upper, [padded[n] for n in below], used)
    return header, max([top, *below]) + 1, width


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
    """Distinct names, and the stand-ins for blanks. Refuses a requested name that is absent."""
    given = [*(header or []), *[""] * width][:width]
    counts = Counter(given)
    names = [
        name if name and counts[name] == 1 else f"{name} (column {n})" if name else f"column {n}"
        for n, name in enumerate(given, 1)
    ]
    if len(set(names)) < width:
        raise UserError("its column names repeat; give each column a name of its own")
    if twice := next((name for name in given if name and counts[name] > 1), None):
        context.notes.append(f"Columns that share a name, as {twice!r}, each have their position.")
    for name in () if times_among(names) else context.required:
        find_name(name, names)
    blank = [name for name, cell in zip(names, given, strict=True) if not cell]
    return names, frozenset(blank if header is not None else ())


def times_among(names: Row) -> dict[str, str]:
    """The time that each name gives, if most are dates, years or numbered steps such as d_12."""
    pattern = re.compile(r"(?:d|day|t|w|week|step)_? ?(\d+)|((?:19|20)\d\d)", re.IGNORECASE)
    times = {name: name for name in names if kind_of(name) is Kind.DATE}
    times |= {name: match[1] or match[2] for name in names if (match := pattern.fullmatch(name))}
    return times if len(times) > max(2, len(names) / 2) else {}


def _is_data(row: Row, kinds: list[Kind]) -> bool:
    if Kind.DATE in kinds:
        return kind_of(row[kinds.index(Kind.DATE)]) is Kind.DATE
    found = {kind_of(cell) for cell, kind in zip(row, kinds, strict=False) if kind is Kind.NUMBER}
    return found - {Kind.BLANK} == {Kind.NUMBER} and not any(map(is_only_time_name, row))


def _holds_numbers(row: Row, used: list[int]) -> bool:
    return 2 * sum(bool(re.fullmatch(r"[-+\d.,]*\d", row[i])) for i in used) >= len(used)


def _covers(row: Row, used: list[int]) -> bool:
    """Whether the row names most columns. The first is exempt, as an index often has no name."""
    wanted = used[1:] or used
    return 2 * sum(bool(row[i]) for i in wanted) > len(wanted)


def _is_numbering(row: Row) -> bool:
    """Whether the row is a header of positions or of years."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"\d{1,4}", cell)]
    is_start = len(numbers) > 1 and (numbers[0] == 0 or 1800 < numbers[0] < 2100)
    is_whole = len(numbers) == list(map(kind_of, row)).count(Kind.NUMBER)
    return is_start and is_whole and all(b == a + 1 for a, b in pairwise(numbers))


def _merit(row: Row, used: list[int]) -> tuple[bool, bool, int, int]:
    """Prefers a row that names the time column, and has most names but none beyond the data."""
    names = {row[i] for i in used if kind_of(row[i]) is Kind.WORD and not _UNIT.fullmatch(row[i])}
    spare = sum(map(bool, row)) - sum(bool(row[i]) for i in used)
    is_label = row[0].endswith(":") or spare > len(used)
    names_times = any(map(is_only_time_name, names)) and not is_label
    return _covers(row, used), names_times, len(names), -spare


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
