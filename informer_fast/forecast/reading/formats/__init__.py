"""Opens a file or a DataFrame, whatever its format, as cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading.cells import Cells, Column, trimmed
from informer_fast.forecast.reading.context import Context
from informer_fast.forecast.reading.formats.header import name_columns
from informer_fast.forecast.reading.formats.text import read_text
from informer_fast.forecast.reading.memory import PEAK_PER_CELL, require_memory


def open_source(source: Path | pd.DataFrame, context: Context) -> Cells:
    if isinstance(source, pd.DataFrame):
        require_memory(PEAK_PER_CELL / 2 * source.size, f"reading {source.size} cells")
        return _from_frame(source, context)
    try:
        with source.open("rb") as file:
            signature = file.read(4)
        if signature == b"PAR1":
            return _read_parquet(source, context)
        if signature in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            # Here, so that other sources neither need its library nor wait for it.
            from informer_fast.forecast.reading.formats.workbook import read_workbook

            return read_workbook(source, context)
        return read_text(source, context)
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"it cannot be read ({error})") from None


def _read_parquet(path: Path, context: Context) -> Cells:
    with pyarrow.parquet.ParquetFile(path) as file:
        rows, width = file.metadata.num_rows, file.metadata.num_columns
        require_memory(PEAK_PER_CELL * rows * width, f"reading {rows} rows by {width} columns")
        _from_frame(file.schema_arrow.empty_table().to_pandas(), context)  # checks the names
        return _from_frame(file.read().to_pandas(), context)


def _from_frame(frame: pd.DataFrame, context: Context) -> Cells:
    header, columns = [], []
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        # Unnamed integers are row numbers, perhaps of a frame that was filtered.
        if index.dtype.kind not in "iu" if name is None else name not in frame.columns:
            header.append(str(name if name is not None else f"index {level or ''}").strip())
            columns.append(pd.Series(index))
    for label, values in frame.items():
        header.append(" ".join(map(str, label if isinstance(label, tuple) else [label])).strip())
        columns.append(values)
    names, unnamed = name_columns(header, len(header), context)
    typed = dict(zip(names, map(_column, columns), strict=True))
    return Cells(typed, np.arange(len(frame)), unnamed=unnamed)


def _column(values: pd.Series) -> Column:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.start_time
    elif values.dtype.kind == "m":
        values = values.dt.total_seconds()
    if values.dtype.kind in "iufM":
        return pa.table({"values": values})[0]
    if values.dtype == object:
        values = values.map(str, na_action="ignore")
    text = values.astype("string").fillna("")
    return trimmed(pa.table({"text": text})[0].cast(pa.string()))
