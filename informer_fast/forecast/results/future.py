"""The forecast of the steps after a table's last row, as a DataFrame and as a CSV file."""

import re
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from informer_fast.forecast.data.schema import Schema, indicator_names
from informer_fast.forecast.data.splits import longest_gap, rows_since_value
from informer_fast.forecast.data.table import joined
from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.network import Network
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.training.trainer import check_finite, reseed

# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)(\s*[=+\-@]|[\t\r])")


def forecast_future(
    network: Network, windows: Windows, log: Callable[[str], None]
) -> tuple[Tensor, Tensor]:
    """The origins of the series that end in a usable history, and their scaled forecasts."""
    obstacles = [_obstacle(windows, number) for number in range(len(windows.table.series))]
    if all(obstacles):
        raise UserError(joined([str(obstacle) for obstacle in obstacles], most=3))
    if any(obstacles):
        log(f"Note: there is no forecast where {joined([o for o in obstacles if o], most=5)}")
    numbers = [number for number, obstacle in enumerate(obstacles) if not obstacle]
    if stale := [text for number in numbers for text in _stale_columns(windows, number)]:
        log(
            "Note: the forecast starts after the last target, and fills empty last rows from the "
            f"past: {joined(stale, most=5)}"
        )
    if windows.table.step and (ended := _ended_early(windows, numbers)):
        log(
            "Note: these series ended so long before the others that their forecasts lie in the "
            f"past: {joined(ended)}"
        )
    origins = torch.from_numpy(windows.ends[numbers]).to(windows.device)
    return origins, finite_forecast(network, windows, origins)


def finite_forecast(network: Network, windows: Windows, origins: Tensor) -> Tensor:
    reseed(windows.settings.seed)
    forecast = torch.cat([network.forecast(windows, batch) for batch in windows.batches(origins)])
    check_finite(float(forecast.abs().max()), "the forecast", windows, is_training=False)
    return forecast


def _ended_early(windows: Windows, numbers: list[int]) -> list[str]:
    table, ends = windows.table, windows.ends
    lasts, horizons = windows.times[ends - 1], windows.times[ends + windows.settings.pred_len - 1]
    early = np.intersect1d(numbers, np.flatnonzero(horizons <= lasts.max()))
    return [f"{table.series[i].name!r} on {table.as_written(lasts[[i]])[0]}" for i in early]


def _stale_columns(windows: Windows, number: int) -> Iterator[str]:
    series = windows.table.series[number]
    place = "" if series.name is None else f" of series {series.name!r}"
    for column in np.flatnonzero(np.isnan(series.values[-1]))[::-1]:  # targets first
        age = min(rows_since_value(series.values[:, [column]])[-1], len(series.times))
        yield f"{age} in {windows.table.columns[column]!r}{place}"


def _lacking_future(windows: Windows, number: int) -> str | None:
    """A new label reads as a missing one, so a text column needs only some of its values."""
    schema, rows = windows.schema, torch.arange(windows.ends[number], windows.starts[number + 1])
    labels = indicator_names(schema.categories)
    for name, is_present in zip(schema.known, windows.is_present[rows].T.cpu(), strict=False):
        if not (is_present.any() if name in labels else is_present.all()):
            column = next((n for n in schema.categories if name.startswith(f"{n}=")), name)
            return f"the known column {column!r} at {windows.times_of(rows[~is_present])[0]}"
    return None


def _obstacle(windows: Windows, number: int) -> str | None:
    series, settings = windows.table.series[number], windows.settings
    subject = "the file" if series.name is None else f"series {series.name!r}"
    if lacking := _lacking_future(windows, number):
        return f"{subject} lacks {lacking}; add rows that have the known columns and no target"
    if windows.repairs:
        is_empty = windows.ages[number][-1] > 0
        return f"{subject} has no value to forecast from" if is_empty else None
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
    """The time, any id columns, then each target with any quantiles. Closed times are left out."""
    schema = windows.schema
    headers = forecast_headers(schema, windows.settings)
    values = in_file_order(windows.unscaled(forecast, origins), schema).reshape(-1, len(headers))
    rows = windows.rows(origins, 0, windows.settings.pred_len).flatten()
    ids = windows.ids_of(rows)
    time = unused(schema.time_column or ("date" if schema.step else "row"), {*headers, *ids})
    labels = pd.DataFrame({time: windows.times_of(rows), **ids})
    frame = pd.concat([labels, pd.DataFrame(values, columns=headers)], axis=1)
    each = zip(
        windows.series_of(origins).tolist(), rows.view(len(origins), -1).tolist(), strict=True
    )
    is_open = [windows.table.is_open(windows.table.series[i], windows.times[r]) for i, r in each]
    return frame[np.concatenate(is_open)].reset_index(drop=True)


def forecast_headers(schema: Schema, settings: Settings) -> list[str]:
    headers, taken = [], {*schema.targets, *(schema.id_column or "").split("+")}
    for name in schema.file_order:
        headers += [name, *(unused(f"{name}_q{level:g}", taken) for level in settings.quantiles)]
    return headers


def in_file_order(forecast: Any, schema: Schema) -> Any:
    """An array or tensor `[B,pred_len,targets,outputs]` as `[B,pred_len,headers]`."""
    order = pd.Index(schema.targets).get_indexer(pd.Index(schema.file_order)).tolist()
    return forecast[:, :, order].reshape(*forecast.shape[:2], -1)


def unused(name: str, taken: Container[str]) -> str:
    """A name that we add gives way to the user's own."""
    return unused(f"{name}_", taken) if name in taken else name


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """UTF-8 with commas and ISO times, whose names a spreadsheet keeps as text."""

    def cells(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "fi":
            return column
        codes, unique = pd.factorize(column)  # a backtest repeats each many times
        write: Any = pd.Timestamp.isoformat if column.dtype.kind == "M" else _as_text
        return pd.Series(unique.map(write)[codes], column.index)

    text = pd.concat([cells(column) for _, column in frame.items()], axis=1)
    header = [_as_text(name) for name in frame.columns]
    # With CRLF endings, the writer quotes a cell that holds either CR or LF.
    return text.to_csv(index=False, header=header, lineterminator="\r\n").encode(errors="replace")


def _as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name
