"""Chooses the numeric columns, and says why each of the others is left out."""

import numpy as np
import pyarrow as pa

from informer_fast.forecast.data.table import find_name, joined, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, is_text, sample
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.numbers import NumberReader, accept, is_numeric
from informer_fast.forecast.reading.vocabulary import Kind, usual_kind

_SENTINELS = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -32768, 999.9, 9999, 9999.9, 99999)


def read_columns(cells: Cells, roles: dict[str, str], context: Context) -> dict[str, np.ndarray]:
    """`roles` has the columns that serve as time or id, each with a phrase that says so."""
    free = [name for name in cells.names if name not in roles]
    wanted = [find_name(name, free, roles) for name in context.options.cols or ()]
    if twice := [name for name in wanted if wanted.count(name) > 1]:
        raise UserError(f"--cols names {twice[0]!r} twice")
    reader = NumberReader(cells, context)
    columns, left_out = {}, {}
    for name in wanted or free:
        found = _read(name, reader, cells, context)
        if isinstance(found, str) and wanted:
            raise UserError(f"column {name!r} cannot be used: {found}")
        if isinstance(found, str):
            left_out[name] = found
        else:
            columns[name] = found
    shown = [
        f"{name!r} ({reason})"
        for name, reason in left_out.items()
        if not (name in cells.unnamed and reason == "it is empty")
    ]
    if not columns:
        others = f" among {joined(shown)}" if shown else " beside the times"
        raise UserError(f"it has no column of numbers{others}; see --sep and --skip_rows")

    context.unused.update(roles | left_out)
    context.unused.update({n: "--cols leaves it out" for n in free if wanted and n not in wanted})
    if shown:
        context.notes.append(f"Left out {joined(shown)}.")
    if reader.decimals:
        context.conventions["decimal"] = reader.decimals.most_common(1)[0][0]
    if "," in reader.decimals:
        context.notes.append("Numbers have a decimal comma.")
    _note_oddities(columns, context)
    return columns


def _read(name: str, reader: NumberReader, cells: Cells, context: Context) -> np.ndarray | str:
    """The values, or the reason why there are none."""
    column = cells[name]
    if pa.types.is_timestamp(column.type) or (
        is_text(column) and usual_kind(sample(column, 20)) is Kind.DATE
    ):
        return "it holds times"
    numbers = reader.read(name)
    if not is_numeric(numbers):
        return "it is text"
    if not np.isfinite(numbers.values).any():
        return "it is empty"
    if name in cells.unnamed and not context.options.cols:
        return "it has no name"
    return accept(name, numbers, cells, context)


def _note_oddities(columns: dict[str, np.ndarray], context: Context) -> None:
    constant, counters = [], []
    for name, values in columns.items():
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if low == high:
            constant.append(name)
        elif high - low == len(values) - 1 > 20 and (np.diff(values) == 1).all():
            counters.append(name)
        elif code := next((end for end in (low, high) if end in _SENTINELS), None):
            rest = values[values != code]
            if np.nanmin(np.abs(rest - code)) > np.nanmax(rest) - np.nanmin(rest):
                context.notes.append(
                    f"{name!r} has the value {code:g}, far from all others, and it was kept. "
                    f"If it means missing, pass --na_values {code:g}."
                )
    if counters:
        context.notes.append(f"These columns only count the rows (see --cols): {listed(counters)}.")
    if constant:
        context.notes.append(f"These columns never change: {listed(constant)}.")
