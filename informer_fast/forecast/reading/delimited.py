"""Splits a text file into cells."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, trimmed
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.layout import (
    TOP_ROWS,
    Layout,
    Row,
    find_layout,
    name_columns,
)
from informer_fast.forecast.reading.memory import PEAK_PER_CELL, require_memory
from informer_fast.forecast.reading.separators import (
    NO_SEPARATOR,
    find_separator,
    given_separator,
    split_lines,
    top_lines,
)
from informer_fast.forecast.reading.vocabulary import Kind, kind_of

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_QUOTED_LINE = re.compile(r'"(?=.*[,;])([^"]|"")*"\s*')


def decode(data: bytes, context: Context) -> bytes:
    """The text in UTF-8."""
    import chardet  # here, so that other sources neither need it nor wait for it

    # A header has too few letters to tell one code page from another, so there is one candidate.
    code_page = context.choice("encoding") or "cp1252"
    try:
        encoding = (
            context.options.encoding
            or (
                chardet.detect(
                    data, max_bytes=len(data) + 1, include_encodings=[*_UNICODE, code_page]
                )
            )["encoding"]
        )
        if encoding is None:
            raise UserError("it is not text, a workbook or Parquet; if it is text, pass --encoding")
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"--encoding {code_page!r} is not a known encoding") from None
    except UnicodeError as error:
        raise UserError(
            f"its text cannot be read ({error}); pass the right --encoding, such as cp932"
        ) from None
    if not (context.options.encoding or encoding.lower().startswith("utf") or text.isascii()):
        context.notes.append(f"Read the text as {encoding}; if names look wrong, pass --encoding.")
    return text.removeprefix("\ufeff").encode()


def split_text(data: bytes, context: Context) -> Cells:
    count = TOP_ROWS + (context.options.skip_rows or 0)
    if re.match(rb'\s*(\[\s*)?\{\s*"', data[:100]):
        raise UserError("it is JSON; save it as CSV or Parquet")
    # A spreadsheet that was not told the separator saves each line as one quoted cell.
    top = top_lines(data, 5)
    if all(_QUOTED_LINE.fullmatch(t) and kind_of(t.strip('"\r\n')) is not Kind.NUMBER for t in top):
        data = re.sub(rb'(?m)^"|"(?=\r?$)', b"", data).replace(b'""', b'"')
    separator = given_separator(context.options.sep) or find_separator(top_lines(data, count))
    if separator == " ":
        data = re.sub(rb"(?m)^#? | (?=\r?$)", b"", re.sub(rb"[ \t]{2,}|\t", b" ", data))
    lines = top_lines(data, count)
    rows, ends = split_lines(lines, separator)
    layout = find_layout(rows, context.options.skip_rows)
    if separator not in (",", NO_SEPARATOR):
        context.notes.append(f"Cells are separated by {separator!r}.")
    context.notes.extend(layout.notes)

    header = _with_row_names(layout, rows[layout.first_row :])
    above = ends[layout.first_row - 1] if layout.first_row else 0
    start = sum(len(line.encode()) for line in lines[:above])
    size = layout.width * max(data.count(b"\n"), data.count(b"\r"))
    require_memory(len(data) + PEAK_PER_CELL * size, f"reading {size} cells")
    columns, misfits = _split_body(pa.py_buffer(data)[start:], separator, layout.width, above)
    numbers = above + 1 + np.arange(len(columns[0]) + len(misfits))
    numbers = np.append(numbers[~np.isin(numbers, list(misfits))], list(misfits)).astype(int)

    names, unnamed = name_columns(header, max(layout.width, len(header or ())), context)
    named = max((i + 1 for i, name in enumerate(names) if name not in unnamed), default=0)
    fitted = _fit(misfits, separator, named, layout.width, context)
    columns += [pa.chunked_array([pa.repeat("", len(columns[0]))])] * (len(names) - layout.width)
    for i in range(len(names)):
        added = pa.array([row[i] if i < len(row) else "" for row in fitted], pa.string())
        columns[i] = trimmed(pa.chunked_array([*columns[i].chunks, added]))

    cells = Cells(dict(zip(names, columns, strict=True)), numbers, "line", separator, unnamed)
    if header is not None:
        _check_width(cells, len(header))
    if data.find(b'"', start) >= 0:
        _check_quotes(cells, separator)
    return cells.pick(np.argsort(numbers, kind="stable")) if misfits else cells


def _with_row_names(layout: Layout, rows: list[Row]) -> Row | None:
    """R writes no header cell above the row numbers."""
    is_short = layout.header is not None and len(layout.header) == layout.width - 1
    if is_short and [row[:1] for row in rows[:3]] == [["1"], ["2"], ["3"]]:
        return ["", *(layout.header or ())]
    return layout.header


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

    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            # Only a single thread knows a row's number.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 23),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        raise UserError(f"it is not a table, or a quote is left open ({error})") from None
    return table.columns, misfits


def _fit(
    misfits: dict[int, str], separator: str, named: int, usual: int, context: Context
) -> list[Row]:
    """The cells of lines that have more or fewer than `usual`, where the header has `named`."""
    rows, short = [], []
    for number, line in misfits.items():
        row = split_lines([line], separator)[0][0]
        if len(row) < usual and re.search(r"[\r\n]", line):
            raise _open_quote(f"line {number}")
        if any(row[named:]):
            kinds = [kind_of(cell) for cell in row]
            if Kind.DATE in kinds or kinds.count(Kind.NUMBER) >= kinds.count(Kind.WORD):
                raise _too_wide(f"line {number}", len(row), named)
            row = [line]  # a sentence that happens to hold separators
        elif 1 < len(row) < min(named, usual) and any(row[1:]):
            short.append(number)
        rows.append(row)
    if short:
        context.notes.append(
            f"The last cells are missing on {counted(len(short), 'line')}, first line {short[0]}."
        )
    return rows


def _check_width(cells: Cells, named: int) -> None:
    for name in cells.names[named:]:
        if (row := pc.index(pc.not_equal(cells[name], ""), True).as_py()) >= 0:
            raise _too_wide(cells.place(row), len(cells.names), named)


def _too_wide(place: str, count: int, named: int) -> UserError:
    return UserError(
        f"{place} has {count} cells, but the header names {named}. A cell that holds the "
        "separator, as a decimal comma may, needs quotes. If the separator or the header was "
        "mistaken, pass --sep or --skip_rows"
    )


def _check_quotes(cells: Cells, separator: str) -> None:
    """A stray quote makes one cell of all the lines up to the next, and they would be lost."""
    whole_row = f"[\\r\\n]([^\\r\\n]*\\x{ord(separator):02x}){{{min(len(cells.names) - 1, 5)}}}"
    for column in cells.columns.values():
        if (row := pc.index(pc.match_substring_regex(column, whole_row), True).as_py()) >= 0:
            raise _open_quote(cells.place(row))


def _open_quote(place: str) -> UserError:
    return UserError(f"{place} opens a quote that it does not close; remove or close it")
