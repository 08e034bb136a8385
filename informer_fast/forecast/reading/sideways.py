"""Turns a table whose times run along its header, with a row for each quantity."""

import re

import numpy as np
import pyarrow as pa

from informer_fast.forecast.reading.cells import Cells, as_text, is_filled, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.layout import name_columns
from informer_fast.forecast.reading.vocabulary import Kind, is_time_name, kind_of, usual_kind

_NUMBERED_STEP = re.compile(r"(?:d|day|t|w|week|step)_? ?(\d+)", re.IGNORECASE)


def upright(cells: Cells, context: Context) -> Cells:
    """The cells themselves, unless most of their column names are times and no column has any."""
    named = [name for name in cells.names if name not in cells.unnamed]
    dates = {n: n for n in named if kind_of(n) is Kind.DATE or re.fullmatch(r"(19|20)\d\d", n)}
    steps = {name: match[1] for name in named if (match := _NUMBERED_STEP.fullmatch(name))}
    times = dates or steps
    if len(times) < 3 or 2 * len(times) <= len(named) or context.options.time_col:
        return cells
    kinds = {n: usual_kind(sample(cells[n], 15)) for n in cells.names if n not in times}
    if Kind.DATE in kinds.values():
        return cells
    labels = [name for name, kind in kinds.items() if kind is Kind.WORD]
    if (kinds or not dates) and not labels:
        return cells
    if any(is_time_name(name) for name, kind in kinds.items() if kind is Kind.NUMBER):
        return cells

    rows = cells.pick(np.any([is_filled(cells[name]) for name in times], axis=0))
    texts = [as_text(rows[name]).to_pylist() for name in labels]
    names = next((column for column in texts if len(set(column) - {""}) == len(rows)), None)
    if names is None and not dates:
        return cells  # labels that repeat down the rows name series, and "t1" is a sensor
    names = names or [" ".join(filter(None, row[:2])) for row in zip(*texts, strict=True)]
    names, _ = name_columns(["date" if dates else "step", *names], len(rows) + 1, context)
    turned = np.array([as_text(rows[name]).to_numpy() for name in times]).T
    columns = [
        pa.chunked_array([column], pa.string()) for column in (list(times.values()), *turned)
    ]
    context.notes.append("The times run along the header, so each row is taken for a column.")
    positions = np.flatnonzero(np.isin(cells.names, list(times))) + 1
    return Cells(dict(zip(names, columns, strict=True)), positions, "column", cells.separator)
