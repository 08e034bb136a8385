"""Finds the separator of a text file from its top lines."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.layout import Row, typical_rows
from informer_fast.forecast.reading.vocabulary import Kind, kind_of

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
NO_SEPARATOR = "\x1f"  # for a file of one column


def top_lines(data: bytes, count: int) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), count))


def split_lines(lines: list[str], separator: str) -> tuple[list[Row], list[int]]:
    """The rows, and for each the number of lines up to its end."""
    reader = csv.reader(
        (line.replace("\0", "") for line in lines), delimiter=separator, skipinitialspace=True
    )
    rows, ends = [], []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error as error:
        raise UserError(f"it is not a table, or a quote is left open ({error})") from None
    return rows, ends


def given_separator(flag: str | None) -> str | None:
    separator = _NAMED_SEPARATORS.get(flag or "", flag)
    if flag and not re.fullmatch(r"[\t !#-~]", separator or ""):
        raise UserError(f"--sep must be one ASCII character, tab or space, not {flag!r}")
    return separator


def find_separator(lines: list[str]) -> str:
    if declared := re.match(r'"?sep=([,;|\t])', "".join(lines[:1])):
        return declared[1]
    candidates = [mark for mark in ",;\t| " if any(mark in line for line in lines[-40:])]
    if all(len(line) < 100 for line in lines):
        candidates.append(NO_SEPARATOR)
    return max(candidates or [","], key=lambda separator: _merit(lines, separator))


def _merit(lines: list[str], separator: str) -> tuple[bool, float]:
    """The right separator leaves a header that fits the rows, and values in their cells."""
    if not any(separator in line for line in lines) and separator != NO_SEPARATOR:
        return False, -1
    try:
        rows = split_lines([line.strip(" ") for line in lines], separator)[0]
    except UserError:
        return False, -1
    rows = [row[:-1] if separator == " " and row[-1:] == [""] else row for row in rows]
    body = typical_rows(rows)
    if not body:
        return False, -1
    width = Counter(map(len, body)).most_common(1)[0][0]
    if width == 1 and separator != NO_SEPARATOR:
        return False, -1
    kinds = [kind_of(cell) for row in body for cell in row[:50]]
    share = 1 - kinds.count(Kind.WORD) / len(kinds)
    top = [row for row in rows if any(row)][: len(rows) - len(body) + 1]
    headers = [row for row in top if Kind.WORD in map(kind_of, row[:3])]
    if separator == NO_SEPARATOR:
        # "1,5" is one number only below a header of one name.
        is_one = bool(headers) and not re.search(r"[,;\t|]", headers[-1][0])
        is_one |= all(line.count('"') == 2 and line.startswith('"') for line in lines)
        return is_one and set(kinds) == {Kind.NUMBER}, 2 * share if is_one else 0
    fits = any(len(row) >= max(width - 1, 2) for row in headers[:100]) or not headers
    # Spaces also occur inside cells, so they separate only where nothing else fits.
    return fits, share - (separator == " ")
