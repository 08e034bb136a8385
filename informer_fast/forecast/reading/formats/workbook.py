"""Takes the cells of a workbook's sheet."""

import re
import zipfile
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from informer_fast.forecast.data.table import listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, trimmed
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.formats import header
from informer_fast.forecast.reading.memory import require_memory

_PEAK_PER_BYTE = 4  # of the unpacked XML


def read_workbook(path: Path, context: Context) -> Cells:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            require_memory(_PEAK_PER_BYTE * size, "the workbook", "save it as CSV")
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            rows = _rows(book, _choose_sheet(book, context))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"it is not a workbook that can be opened ({error})") from None

    top = _as_text(rows[: header.TOP_ROWS + (context.options.skip_rows or 0)])
    given, first_row, width = header.find_header(top, context)
    names, unnamed = header.name_columns(given, width, context)
    columns = {name: _column([row[i] for row in rows[first_row:]]) for i, name in enumerate(names)}
    return Cells(columns, np.arange(first_row, len(rows)) + 1, unnamed=unnamed)


def _choose_sheet(book: CalamineWorkbook, context: Context) -> str:
    wanted = context.options.sheet or context.hints.get("sheet")
    if context.options.sheet and wanted not in book.sheet_names:
        raise UserError(f"it has no sheet {wanted!r}; --sheet may name {listed(book.sheet_names)}")
    names = [
        sheet.name
        for sheet in book.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]
    if wanted in book.sheet_names:
        names = [str(wanted)]
    elif len(names) > 1:
        tops = {name: _as_text(_rows(book, name, header.TOP_ROWS)) for name in names}
        sizes = {name: len(header.typical_rows(top)) for name, top in tops.items()}
        # Sheets of notes and summaries hold a few numbers too.
        names = [name for name in names if 4 * sizes[name] > max(sizes.values())]
    if len(names) != 1:
        found = f"the sheets {listed(names)} all hold tables" if names else "no sheet holds a table"
        raise UserError(f"{found}; choose one with --sheet")
    if len(book.sheet_names) > 1:
        context.notes.append(f"Read the sheet {names[0]!r}.")
        context.conventions["sheet"] = names[0]
    return names[0]


def _rows(book: CalamineWorkbook, name: str, count: int | None = None) -> list[list[Any]]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return sheet.to_python(skip_empty_area=False, nrows=count)


def _as_text(rows: list[list[Any]]) -> list[header.Row]:
    return [[_text(cell) for cell in row] for row in rows]


def _text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _column(cells: list[Any]) -> Column:
    """Typed if all its cells agree, so that no decimal mark or date format is in question."""
    types = {type(cell) for cell in cells if cell != ""}
    if types and types <= {int, float}:
        return pa.chunked_array([[None if c == "" else float(c) for c in cells]], pa.float64())
    if types and types <= {date, datetime}:
        return pa.chunked_array([pa.array(np.array(cells, "datetime64[us]"), from_pandas=True)])
    # The zero keeps a true 1.234 from looking as if it might have a thousands mark.
    texts = [
        re.sub(r"\.\d{3}$", r"\g<0>0", _text(c)) if isinstance(c, float) else _text(c)
        for c in cells
    ]
    return trimmed(pa.chunked_array([texts], pa.string()))
