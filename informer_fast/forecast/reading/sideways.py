"""Turns a table whose times run along its header, with a row for each quantity."""

import re

import numpy as np
import pyarrow as pa

from informer_fast.forecast.reading.cells import Cells, as_text, is_filled
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.layout import name_columns
from informer_fast.forecast.reading.vocabulary import Kind, kind_of


def upright(cells: Cells, context: Context) -> Cells:
    """The cells themselves, unless most of their column names are dates or years."""
    named = [name for name in cells.names if name not in cells.unnamed]
    dates = [n for n in named if kind_of(n) is Kind.DATE or re.fullmatch(r"(19|20)\d\d", n)]
    if len(dates) < 3 or 2 * len(dates) <= len(named) or context.options.time_col:
        return cells
    labels = [name for name in cells.names[: cells.names.index(dates[0])] if name not in dates]
    cells = cells.pick(np.any([is_filled(cells[name]) for name in dates], axis=0))
    texts = [as_text(cells[name]).to_pylist() for name in labels]
    if any(kind_of(cell) is Kind.DATE for column in texts for cell in column[:1]):
        return cells  # the rows have dates too, and the names are such as years of delivery
    names = next((column for column in texts if len(set(column) - {""}) == len(cells)), None)
    if names is None:
        names = [" ".join(filter(None, row[:2])) for row in zip(*texts, strict=True)]
    names, _ = name_columns(["date", *names], len(cells) + 1, context)
    rows = np.array([as_text(cells[name]).to_numpy() for name in dates])
    columns = [pa.chunked_array([column], pa.string()) for column in (dates, *rows.T)]
    context.notes.append("The times run along the header, so each row is taken for a column.")
    positions = np.array([cells.names.index(name) + 1 for name in dates])
    return Cells(dict(zip(names, columns, strict=True)), positions, "column", cells.separator)
