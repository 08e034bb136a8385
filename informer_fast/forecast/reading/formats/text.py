"""Splits a text file into cells."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.csv

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, is_filled, matches, trimmed
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.formats import header
from informer_fast.forecast.reading.memory import PEAK_PER_CELL, require_memory
from informer_fast.forecast.reading.vocabulary import Kind, kind_of

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_CODE_PAGES = ["cp1252", "cp1251", "gb18030", "big5", "cp932", "cp949"]
_PEAK_PER_BYTE = 3  # its bytes, decoded, and encoded again
_QUOTED_LINE = re.compile(r'"(?=.*[,;])([^"]|"")*"\s*')
_NO_SEPARATOR = "\x1f"  # for a file of one column
_OPEN_QUOTE = "opens a quote that it does not close; remove or close it"


def read_text(path: Path, context: Context) -> Cells:
    data = _as_utf8(_read_bytes(path), context)
    if re.match(rb'\s*(\[\s*)?\{\s*"', data[:100]):
        raise UserError("it is JSON; save it as CSV or Parquet")
    # A spreadsheet that was not told the separator saves each line as one quoted cell.
    top = _top_lines(data, context)[:5]
    if all(_QUOTED_LINE.fullmatch(t) and kind_of(t.strip('"\r\n')) is not Kind.NUMBER for t in top):
        data = re.sub(rb'(?m)^"|"(?=\r?$)', b"", data).replace(b'""', b'"')
    separator = _choose_separator(_top_lines(data, context), context)
    if separator == " ":
        data = re.sub(rb"(?m)^#? | (?=\r?$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", data))
    lines = _top_lines(data, context)
    rows, ends = _split_lines(lines, separator)
    given, first_row, width = header.find_header(rows, context)
    names, unnamed = header.name_columns(given, max(width, len(given or ())), context)

    size = width * max(data.count(b"\n"), data.count(b"\r"))
    require_memory(len(data) + PEAK_PER_CELL * size, f"reading {size} cells")
    above = ends[first_row - 1] if first_row else 0
    start = sum(len(line.encode()) for line in lines[:above])
    columns, misfits = _split_body(pa.py_buffer(data)[start:], separator, width, above)
    columns += [pa.chunked_array([pa.repeat("", len(columns[0]))])] * (len(names) - width)
    named = max((i + 1 for i, name in enumerate(names) if name not in unnamed), default=0)
    fitted = _fit(misfits, separator, named, width, context)
    numbers = above + 1 + np.arange(len(columns[0]) + len(misfits))
    numbers = np.append(numbers[~np.isin(numbers, list(misfits))], list(misfits)).astype(int)

    has_quotes = data.find(b'"', start) >= 0
    whole_row = f"[\\r\\n]([^\\r\\n]*\\x{ord(separator):02x}){{{min(len(names) - 1, 5)}}}"
    for i, column in enumerate(columns):
        added = pa.array([row[i] if i < len(row) else "" for row in fitted], pa.string())
        columns[i] = column = trimmed(pa.chunked_array([*column.chunks, added]))
        if given and i >= len(given) and (filled := is_filled(column)).any():
            raise _too_wide(int(numbers[filled.argmax()]), len(names), len(given))
        # A stray quote makes one cell of all the lines up to the next, and they would be lost.
        if has_quotes and (swallowed := matches(column, whole_row)).any():
            raise UserError(f"line {numbers[swallowed.argmax()]} {_OPEN_QUOTE}")
    cells = Cells(dict(zip(names, columns, strict=True)), numbers, "line", separator, unnamed)
    return cells.pick(np.argsort(numbers, kind="stable")) if misfits else cells


def _read_bytes(path: Path) -> bytes:
    """Unpacked, if the name ends in .gz, .bz2, .zst or .lz4."""
    require_memory(_PEAK_PER_BYTE * path.stat().st_size, "reading it")
    blocks: list[bytes] = []
    with pa.input_stream(path) as stream:
        while block := stream.read(1 << 24):
            blocks.append(block)
            require_memory((_PEAK_PER_BYTE - 1) * sum(map(len, blocks)), "the part unpacked so far")
    return b"".join(blocks)


def _as_utf8(data: bytes, context: Context) -> bytes:
    import chardet  # here, so that other sources neither need it nor wait for it

    # Detection needs non-ASCII words; digits and lone signs such as £ mislead it.
    wordy = (t for t in io.BytesIO(data) if not t.isascii() and re.search(rb"[\x80-\xff]{2}", t))
    excerpt = data[:4096] if 0 in data[:4] else b"".join(islice(wordy, 200))
    pages = [hinted] if (hinted := context.hints.get("encoding")) else _CODE_PAGES
    try:
        encoding = context.options.encoding or chardet.detect(
            excerpt, include_encodings=_UNICODE + pages, empty_input_encoding=pages[0]
        ).get("encoding")
        if encoding is None:
            raise UserError("it is not text, a workbook or Parquet; if it is text, pass --encoding")
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding!r} is not a known encoding") from None
    except UnicodeError as error:
        raise UserError(f"its text cannot be read ({error}); pass the right --encoding") from None
    if not (context.choice("encoding") or encoding.lower().startswith("utf") or text.isascii()):
        context.conventions["encoding"] = encoding
        context.notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    return text.removeprefix("\ufeff").encode()


def _top_lines(data: bytes, context: Context) -> list[str]:
    count = header.TOP_ROWS + (context.options.skip_rows or 0)
    return list(islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), count))


def _split_lines(lines: list[str], separator: str) -> tuple[list[header.Row], list[int]]:
    """The rows, and for each the number of lines up to its end."""
    clean = (line.replace("\0", "") for line in lines)
    reader = csv.reader(clean, delimiter=separator, skipinitialspace=True)
    try:
        found = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise UserError(f"it is not a table, or a quote is left open ({error})") from None
    return [row for row, _ in found], [end for _, end in found]


def _choose_separator(lines: list[str], context: Context) -> str:
    if flag := context.options.sep:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(flag, flag)
        if not re.fullmatch(r"[\t !#-~]", separator):
            raise UserError(f"--sep must be one ASCII character, tab or space, not {flag!r}")
    else:
        marks = [mark for mark in ",;\t| " if any(mark in line for line in lines[-40:])]
        separator = max([*marks, _NO_SEPARATOR], key=lambda mark: _merit(lines, mark))
    if separator not in (",", _NO_SEPARATOR):
        context.notes.append(f"Cells are separated by {separator!r}.")
    return separator


def _merit(lines: list[str], separator: str) -> tuple[bool, float]:
    """The right separator leaves a header that fits the rows, and values in their cells."""
    rows = [_split_lines([line.strip(" \r\n")[:10_000]], separator)[0][0] for line in lines]
    body = header.typical_rows(rows)
    kinds = [kind_of(cell) for row in body for cell in row[:50]]
    if separator == _NO_SEPARATOR:  # better than spaces, and worse than any other that fits
        return (True, 0.01) if set(kinds) == {Kind.NUMBER} else (False, -1)
    if not body or (width := mode(map(len, body))) == 1:
        return False, -1
    top = [row for row in rows if any(row)][: len(rows) - len(body) + 1]
    headers = [row for row in top if Kind.WORD in map(kind_of, row[:3])]
    headers = [row for row in headers if not row[-1].isdecimal()]  # else it may be half of 1,5
    fits = not headers or any(len(row) >= min(max(width - 1, 2), 50) for row in headers[:100])
    # Spaces also occur inside cells, so they separate only where nothing else fits.
    return fits, 1 - kinds.count(Kind.WORD) / len(kinds) - (separator == " ")


def _split_body(
    data: pa.Buffer, separator: str, width: int, above: int
) -> tuple[list[Column], dict[int, str]]:
    """The rows that have `width` cells as columns, and the others by their line."""
    if not data.size:
        raise UserError("it has no rows below the header")
    misfits: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        misfits[above + row.number] = row.text
        return "skip"

    types = {str(i): pa.string() for i in range(width)}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # pyarrow reports row numbers only when it reads on one thread.
        pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=1 << 23),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
    )
    return table.columns, misfits


def _fit(
    misfits: dict[int, str], separator: str, named: int, usual: int, context: Context
) -> list[header.Row]:
    """The cells of lines that have more or fewer than `usual`, where the header has `named`."""
    rows, short = [], []
    for number, line in misfits.items():
        row = _split_lines([line], separator)[0][0]
        if len(row) < usual and re.search(r"[\r\n]", line):
            raise UserError(f"line {number} {_OPEN_QUOTE}")
        if any(row[named:]):
            kinds = [kind_of(cell) for cell in row]
            if Kind.DATE in kinds or kinds.count(Kind.NUMBER) >= kinds.count(Kind.WORD):
                raise _too_wide(number, len(row), named)
            row = [line]  # a sentence that happens to hold separators
        elif len(row) < min(named, usual) and any(row[1:]):
            short.append(number)
        rows.append(row)
    if short:
        lines = counted(len(short), "line")
        context.notes.append(f"The last cells are missing on {lines}, first line {short[0]}.")
    return rows


def _too_wide(line: int, count: int, named: int) -> UserError:
    return UserError(
        f"line {line} has {count} cells, but the header names {named}. A cell that holds the "
        "separator, as a decimal comma may, needs quotes. If the separator or the header was "
        "mistaken, pass --sep or --skip_rows"
    )
