"""Turns a table whose times run along its header, with a row for each quantity."""

import numpy as np
import pyarrow as pa

from informer_fast.forecast.reading.cells import Cells, is_filled
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.formats.header import name_columns, times_among
from informer_fast.forecast.reading.vocabulary import Kind, is_time_name


def upright(cells: Cells, context: Context) -> Cells:
    """The cells themselves, unless most of their column names are times and no column has any."""
    times = times_among([name for name in cells.names if name not in cells.unnamed])
    if not times or context.options.time_col:
        return cells
    kinds = {name: kind for name, kind in cells.kinds.items() if name not in times}
    if any(k is Kind.DATE or (k is Kind.NUMBER and is_time_name(n)) for n, k in kinds.items()):
        return cells
    rows = cells.pick(np.any([is_filled(cells[name]) for name in times], axis=0))
    labels = [rows.text(name).to_pylist() for name, kind in kinds.items() if kind is Kind.WORD]
    names = next((column for column in labels if len(set(column) - {""}) == len(rows)), None)
    has_dates = all(name == time for name, time in times.items())
    if (kinds and not labels) or not (names or has_dates):
        return cells  # labels that repeat down the rows name series, and "t1" is a sensor
    names = names or [" ".join(filter(None, row[:2])) for row in zip(*labels, strict=True)]
    names, _ = name_columns(["date" if has_dates else "step", *names], len(rows) + 1, context)
    turned = [list(times.values()), *np.array([rows.text(name).to_numpy() for name in times]).T]
    columns = [pa.chunked_array([column], pa.string()) for column in turned]
    context.notes.append("The times run along the header, so each row is taken for a column.")
    positions = np.flatnonzero(np.isin(cells.names, list(times))) + 1
    return Cells(dict(zip(names, columns, strict=True)), positions, "column", cells.separator)
