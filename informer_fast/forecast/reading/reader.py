"""The reader's stages, in order."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.options import ReadOptions
from informer_fast.forecast.table import Series, Table, find_name


def read_table(
    source: Path | str | pd.DataFrame,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    hints: Mapping[str, Any] | None = None,
) -> Table:
    if not isinstance(source, pd.DataFrame) and not Path(source).is_file():
        raise UserError(f"{source} is not a file")
    frame = source.copy() if isinstance(source, pd.DataFrame) else pd.read_csv(source)
    if isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.reset_index(names="date")
    names = list(frame.columns)
    time = (options.time_col or ["date" if "date" in names else names[0]])[0]
    frame.index = pd.DatetimeIndex(pd.to_datetime(frame.pop(time), format=options.date_format))
    numeric = list(frame.select_dtypes("number").columns)
    columns = [find_name(name, numeric) for name in options.cols or numeric]
    text = [name for name in frame.columns if name not in numeric]
    id_column = options.id_col or (text[0] if text and frame.index.has_duplicates else None)
    parts = dict(list(frame.groupby(id_column))) if id_column else {None: frame}
    first = pd.DatetimeIndex(next(iter(parts.values())).index)
    step = pd.infer_freq(first) or pd.tseries.frequencies.to_offset(first.diff().min()).freqstr
    grids = {name: part[columns].asfreq(step) for name, part in parts.items()}
    series = [Series(name, grid.index, grid.to_numpy(float)) for name, grid in grids.items()]
    return Table(series, columns, step, [time], id_column, [], dict.fromkeys(text, "it is text"))
