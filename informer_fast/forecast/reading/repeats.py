"""Fills the grid with values, making one of the rows that share a step."""

import numpy as np
import pandas as pd

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells
from informer_fast.forecast.reading.context import Context, counted
from informer_fast.forecast.reading.grid import Grid

_FEW = 0.02  # the share of steps whose rows may disagree by accident


def fill_grid(
    grid: Grid, order: np.ndarray, columns: list[np.ndarray], cells: Cells, context: Context
) -> np.ndarray:
    """float64 [slots, columns]. `order` has the file's row for each of `grid.slots`."""
    values = np.full((len(grid.times), len(columns)), np.nan)
    for start in range(0, len(order), 1 << 13):  # in blocks that stay in the cache
        rows = slice(start, start + (1 << 13))
        values[grid.slots[rows]] = np.column_stack([column[order[rows]] for column in columns])
    rule = context.choice("repeats")
    again = np.diff(grid.slots) == 0
    if not again.any():
        return values

    shared = np.append(again, False) | np.append(False, again)
    slots, shared_rows = grid.slots[shared], order[shared]
    groups = pd.DataFrame({i: c[shared_rows] for i, c in enumerate(columns)}).groupby(slots)
    low, high = groups.min(), groups.max()
    disputed = low.index[(low < high).any(axis=1)]
    if rule is None and len(disputed) > max(1, _FEW * (len(order) - again.sum())):
        first, second = shared_rows[slots == disputed[0]][:2]
        raise UserError(
            f"{counted(len(disputed), 'step')} have several rows that differ, first "
            f"{cells.place(first)} and {cells.place(second)}. If they belong to different series, "
            "name the column with --id_col; if another column refines the time, give both to "
            "--time_col; otherwise pass --repeats mean, sum, first or last"
        )
    if rule == "sum":
        merged = groups.sum(min_count=1)
    else:
        merged = groups.agg(rule or "mean").mask(low == high, low)  # a mean of copies may round
    values[merged.index] = merged.to_numpy()
    if rule == "sum" or len(disputed):
        count = len(merged) if rule == "sum" else len(disputed)
        note = f"Kept the {rule or 'mean'} where rows share a step: {counted(count, 'step')}"
        context.notes.append(f"{note}, see --repeats." if rule is None else f"{note}.")
    else:
        context.notes.append(f"Merged {counted(int(again.sum()), 'repeated row')}.")
    return values
