"""The reader's stages, in order."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import Series, Table, listed
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells
from informer_fast.forecast.reading.clocks import on_one_clock
from informer_fast.forecast.reading.columns import read_columns
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.grid import place_counts, place_times
from informer_fast.forecast.reading.options import ReadOptions
from informer_fast.forecast.reading.repeats import fill_grid
from informer_fast.forecast.reading.rows import observations
from informer_fast.forecast.reading.series_ids import read_ids
from informer_fast.forecast.reading.sideways import upright
from informer_fast.forecast.reading.sources import open_source
from informer_fast.forecast.reading.spacing import series_order
from informer_fast.forecast.reading.steps import find_step, fixed_length
from informer_fast.forecast.reading.time_columns import find_times
from informer_fast.forecast.reading.time_reader import Times


def read_table(
    source: Path | str | pd.DataFrame,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    hints: Mapping[str, Any] | None = None,
) -> Table:
    """`hints` are an earlier table's `conventions`; they settle what this source leaves open."""
    context = Context(options, hints or {})
    if isinstance(source, pd.DataFrame):
        return _understand(open_source(source, context), context)
    if not Path(source).is_file():
        raise UserError(f"{source} is not a file")
    try:
        return _understand(open_source(Path(source), context), context)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _understand(cells: Cells, context: Context) -> Table:
    cells = upright(cells, context)
    times = find_times(cells, context)
    if not (keep := observations(cells, times, context)).all():
        cells, times = cells.pick(keep), times[keep]
    _record(times, context)

    axis = times.counts if times.stamps is None else times.stamps.wall.view(np.int64)
    ids = read_ids(cells, axis, times.columns, context)
    roles = dict.fromkeys(times.columns, "it gives the time")
    columns = read_columns(
        cells, roles | dict.fromkeys(ids.columns, "it names the series"), context
    )

    step = clock = None
    if times.stamps is not None:
        quote = cells.quoter(times.columns[0])
        axis, clock = on_one_clock(times.stamps, ids.codes, quote, context)
    elif axis is None:
        axis = pd.Series(ids.codes).groupby(ids.codes).cumcount().to_numpy(float)
    order = series_order(axis, ids.codes)
    axis, codes = axis[order], ids.codes[order]
    if times.columns and (np.diff(order)[np.diff(codes) == 0] < 0).any():
        context.notes.append("Sorted the rows by time.")
    if times.stamps is None:
        grid = place_counts(axis, codes, len(columns), context)
    else:
        step, axis = find_step(axis, codes, context)
        grid = place_times(axis, codes, step, len(columns), context)
    values = fill_grid(grid, order, list(columns.values()), cells, context)

    series = [
        Series(name if ids.columns else None, pd.Index(grid.times[start:end]), values[start:end])
        for name, (start, end) in zip(ids.names, pairwise(grid.bounds), strict=True)
    ]
    if step is not None:
        step = context.conventions["step"] = _true_of_all(step, series)
    return Table(
        series,
        list(columns),
        step,
        times.columns,
        ids.column,
        list(dict.fromkeys(context.notes)),
        context.unused,
        context.conventions,
        clock,
    )


def _record(times: Times, context: Context) -> None:
    context.conventions["time_columns"] = times.columns
    if times.stamps is None and context.options.freq:
        raise UserError(
            f"--freq {context.options.freq} needs dates, and none were found; leave it out, or "
            "name their column with --time_col"
        )
    if times.counts is not None:
        context.conventions["counts"] = times.columns[0]
        context.notes.append(f"{times.columns[0]!r} orders the rows, but holds no dates.")
    elif not times.columns:
        context.notes.append("Without a time column (see --time_col), rows count as even steps.")
    elif len(times.columns) > 1:
        context.notes.append(f"The time is put together from {listed(times.columns)}.")


def _true_of_all(step: str, series: list[Series]) -> str:
    """A weekly step names its weekday, which the series need not share."""
    if "W-" in step and (length := fixed_length(step)):
        weekday = pd.tseries.frequencies.to_offset(step).kwds["weekday"]
        if any(one.times[0].day_of_week != weekday for one in series):
            return f"{pd.Timedelta(microseconds=length).days}D"
    return step
