"""The forecast of the steps after a table's last row, as a DataFrame and as a CSV file."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.data.splits import longest_gap, rows_since_value
from informer_fast.forecast.data.table import joined
from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.training.trainer import check_finite, reseed

# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)(\s*[=+\-@]|[\t\r])")


def forecast_future(
    network: Network, windows: Windows, say: Callable[[str], None]
) -> tuple[Tensor, Tensor]:
    """The origins of the series that end in a usable history, and their scaled forecasts."""
    obstacles = [_obstacle(windows, number) for number in range(len(windows.table.series))]
    if all(obstacles):
        raise UserError(joined([str(obstacle) for obstacle in obstacles], most=3))
    if any(obstacles):
        say(f"Note: there is no forecast where {joined([o for o in obstacles if o], most=5)}")
    numbers = [number for number, obstacle in enumerate(obstacles) if not obstacle]
    if stale := [text for number in numbers for text in _stale_columns(windows, number)]:
        say(
            "Note: the forecast starts after the last row, and fills empty last rows from the "
            f"past: {joined(stale, most=5)}"
        )
    origins = torch.from_numpy(windows.ends[numbers]).to(windows.device)
    reseed(windows.settings.seed)
    forecast = torch.cat([network.forecast(windows, batch) for batch in windows.batches(origins)])
    check_finite(float(forecast.abs().max()), "the forecast", windows, is_training=False)
    return origins, forecast


def _stale_columns(windows: Windows, number: int) -> Iterator[str]:
    series = windows.table.series[number]
    place = "" if series.name is None else f" of series {series.name!r}"
    for column in np.flatnonzero(np.isnan(series.values[-1]))[::-1]:  # targets first
        age = min(rows_since_value(series.values[:, [column]])[-1], len(series.times))
        yield f"{age} in {windows.table.columns[column]!r}{place}"


def _obstacle(windows: Windows, number: int) -> str | None:
    series, settings = windows.table.series[number], windows.settings
    subject = "the file" if series.name is None else f"series {series.name!r}"
    if len(series.times) < settings.seq_len:
        return f"{subject} has {len(series.times)} rows, and the run needs {settings.seq_len}"
    gap = int(windows.ages[number][-settings.seq_len :].max())
    if gap > len(series.times):
        return f"{subject} has values for fewer than the last {settings.seq_len} rows"
    if gap > longest_gap(settings):
        return (
            f"{subject} has a gap of {gap} rows that reaches into the last {settings.seq_len}, "
            f"from which the run forecasts (predict with --max_gap {gap} to fill it from the past)"
        )
    return None


def forecast_frame(windows: Windows, origins: Tensor, forecast: Tensor) -> pd.DataFrame:
    """The time, the series if there are several, then each target with any quantiles."""
    table, schema, settings = windows.table, windows.schema, windows.settings
    numbers = windows.series_of(origins).tolist()
    first, *rest = (windows.times[number][-settings.pred_len :] for number in numbers)
    taken = {*schema.targets, table.id_column}

    def unused(name: str) -> str:
        """A name that we add gives way to the user's own."""
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    time_name = unused(schema.time_column or ("date" if schema.step else "row"))
    labels = [pd.Series(table.as_written(first.append(rest)), name=time_name)]
    if table.id_column:
        names = np.repeat([table.series[number].name or "" for number in numbers], len(first))
        labels.append(pd.Series(names, name=table.id_column))

    order = pd.Index(schema.targets).get_indexer(pd.Index(schema.file_order))
    headers = []
    for name in schema.file_order:
        headers += [name, *(unused(f"{name}_q{level:g}") for level in settings.quantiles)]
    values = windows.unscaled(forecast, origins)[:, :, order].reshape(-1, len(headers))
    return pd.concat([*labels, pd.DataFrame(values, columns=headers)], axis=1)


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8 with commas and ISO times, whose names a spreadsheet keeps as text."""

    def cells(column: pd.Series) -> pd.Series:
        if column.dtype.kind == "M":
            return column.map(pd.Timestamp.isoformat)
        return column if column.dtype.kind in "fi" else column.map(_as_text)

    text = pd.concat([cells(column) for _, column in frame.items()], axis=1)
    header = [_as_text(name) for name in frame.columns]
    # Only with this line ending does the writer quote a cell that holds either half of it.
    return text.to_csv(index=False, header=header, lineterminator="\r\n").encode(errors="replace")


def _as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name
