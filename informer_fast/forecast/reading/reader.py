"""The reader's stages, in order."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast.data.table import Series, Table, fold
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells
from informer_fast.forecast.reading.columns import read_columns
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.formats import open_source
from informer_fast.forecast.reading.formats.sideways import upright
from informer_fast.forecast.reading.missing_codes import mask_codes
from informer_fast.forecast.reading.options import ReadOptions
from informer_fast.forecast.reading.series.gaps import settle_gaps
from informer_fast.forecast.reading.series.grid import fill_grid, make_grid
from informer_fast.forecast.reading.series.ids import read_ids
from informer_fast.forecast.reading.times.clocks import on_one_clock
from informer_fast.forecast.reading.times.columns import find_times
from informer_fast.forecast.reading.times.rows import observations
from informer_fast.forecast.reading.times.spacing import series_order
from informer_fast.forecast.reading.times.steps import find_step


def read_table(
    source: Path | str | pd.DataFrame,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    hints: Mapping[str, Any] | None = None,
    *,
    targets: Sequence[str] = (),
    required: Sequence[str] = (),
) -> Table:
    """`hints` are an earlier table's `conventions`; they settle what this source leaves open.

    `targets` and other `required` columns are looked for before the rows are parsed.
    """
    context = Context(options, hints or {}, targets, [*targets, *required, *(options.cols or ())])
    if isinstance(source, pd.DataFrame):
        return _understand(open_source(source, context), context)
    if not Path(source).is_file():
        raise UserError(f"{source} is not a file")
    try:
        return _understand(open_source(Path(source), context), context)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _understand(cells: Cells, context: Context) -> Table:
    if not (len(cells) and cells.names):
        raise UserError("it is empty")
    cells = upright(cells, context)
    time_columns, times = find_times(cells, context)
    if not (keep := observations(cells, time_columns, times, context)).all():
        cells, times = cells.pick(keep), times[keep]
    axis = times.wall.view(np.int64) if times.are_dates else times.wall
    id_columns, codes, ids = read_ids(cells, axis if time_columns else None, context)

    step = clock = None
    if times.are_dates:
        axis, clock = on_one_clock(times, codes, lambda r: cells.quote(time_columns[0], r), context)
    elif not time_columns:
        axis = pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
    order = series_order(axis, codes)
    axis, codes = axis[order], codes[order]
    if (np.diff(order)[np.diff(codes) == 0] < 0).any():
        context.notes.append("Sorted the rows by time.")
    numbers, labels = read_columns(cells, order[codes == np.bincount(codes).argmax()], context)
    if times.are_dates:
        step, axis = find_step(axis, codes, context)

    names = list(numbers)
    wanted = [fold(name) for name in context.targets]
    targets = [i for i, name in enumerate(names) if not wanted or fold(name) in wanted]
    has_target = np.any([~np.isnan(numbers[names[i]]) for i in targets or [0]], axis=0)[order]
    grid = make_grid(axis, codes, has_target, step, len(numbers) + len(labels), context)
    numbers = {name: mask_codes(cells, name, numbers.pop(name), context) for name in names}
    values = fill_grid(grid, order, list(numbers.values()), list(labels.values()), cells, context)
    closure, parts = settle_gaps(grid, values, targets, has_target, clock, context)
    series = []
    for own_ids, (rows, own_closure) in zip(ids, parts, strict=True):
        own_values, own_codes = np.hsplit(values[rows], [len(names)])
        name, index = "+".join(own_ids) or None, pd.Index(grid.times[rows])
        series.append(Series(name, index, own_values, own_codes, own_ids, own_closure))
    return Table(
        series,
        names,
        grid.step,
        time_columns,
        id_columns,
        list(dict.fromkeys(context.notes)),
        context.unused,
        context.conventions,
        clock,
        context.conventions["categories"],
        closure,
    )
