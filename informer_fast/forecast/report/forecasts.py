"""A chart of the forecast for each column and window, within a budget of points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from informer_fast.forecast.report.axes import Ticks, time_ticks
from informer_fast.forecast.report.chart import MOST_POINTS, Chart, line_chart
from informer_fast.forecast.report.data import ForecastWindow, ReportData

MOST_COLUMNS = 1000
_BUDGET = 500_000  # points in all these charts, at about four bytes each
_MOST_WINDOWS = 200
_FRAME_COST = 200  # a chart's axes and caption, in points
_LEAST_HISTORY = 48


@dataclass(frozen=True)
class Panel:
    chart: Chart
    mae: float | None  # None if no truth is known


@dataclass(frozen=True)
class WindowPanels:
    label: str
    panels: dict[int, Panel]  # by column


@dataclass(frozen=True)
class Forecasts:
    windows: list[WindowPanels]
    first_column: int
    history_rows: int
    bands: list[tuple[float, float]]  # pairs of quantile levels, outermost first


def shown_columns(data: ReportData) -> list[int]:
    """The first `MOST_COLUMNS`, with the target among them."""
    columns = list(range(min(len(data.columns), MOST_COLUMNS)))
    columns[-1] = max(columns[-1], _target(data))
    return columns


def draw_forecasts(data: ReportData, candidates: Sequence[ForecastWindow]) -> Forecasts:
    """To stay within the budget it shows fewer windows first, and then thins the lines."""
    columns = shown_columns(data)
    pred_len = len(candidates[0].forecast)
    history_rows = min(len(candidates[0].history), max(2 * pred_len, _LEAST_HISTORY))
    length = history_rows + pred_len
    pairs = _band_pairs(len(data.quantiles))
    full_lines = 1 + (1 + 2 * len(pairs)) * pred_len / length

    per_column = _BUDGET / len(columns) / (bool(data.future) + bool(data.windows))
    chart_cost = _FRAME_COST + full_lines * min(length, MOST_POINTS)
    n_windows = int(np.clip(per_column // chart_cost, 1, min(len(candidates), _MOST_WINDOWS)))
    most_points = int(np.clip((per_column - _FRAME_COST) / full_lines, 2, MOST_POINTS))

    def panel(window: ForecastWindow, column: int, ticks: Ticks) -> Panel:
        forecast = window.forecast[:, column]
        truth = window.truth[:, column] if len(window.truth) else np.full(pred_len, np.nan)
        known = np.concatenate([window.history[-history_rows:, column], truth])
        quantiles = window.quantiles
        chart = line_chart(
            [("truth", known), ("model", forecast)],
            ticks,
            bands=[]
            if quantiles is None
            else [(quantiles[:, column, i], quantiles[:, column, j]) for i, j in pairs],
            mark=history_rows - 1,
            most_points=most_points,
        )
        scored: np.ndarray = np.isfinite(truth) & np.isfinite(forecast)
        errors = abs(forecast[scored] - truth[scored])
        return Panel(chart, float(errors.mean()) if errors.size else None)

    windows = []
    for index in np.linspace(len(candidates) - 1, 0, n_windows).round().astype(int)[::-1]:
        window = candidates[index]
        ticks = time_ticks(window.times[-length:])
        panels = {column: panel(window, column, ticks) for column in columns}
        windows.append(WindowPanels(window_label(window), panels))
    levels = [(data.quantiles[i], data.quantiles[j]) for i, j in pairs]
    return Forecasts(windows, _target(data), history_rows, levels)


def window_label(window: ForecastWindow) -> str:
    """The series, and the first time forecast."""
    start = window.times[-len(window.forecast)]
    if not isinstance(window.times, pd.DatetimeIndex):
        text = f"row {start:,}"
    elif window.times.is_normalized:
        text = start.date().isoformat()
    else:
        text = start.isoformat(" ", "auto" if window.times.second.to_numpy().any() else "minutes")
    return text if window.series is None else f"{window.series}, {text}"


def _band_pairs(n_levels: int) -> list[tuple[int, int]]:
    """The outermost quantiles and, if there are more, the pair halfway in."""
    lowers = sorted({0, n_levels // 4}) if n_levels > 1 else []
    return [(lower, n_levels - 1 - lower) for lower in lowers]


def _target(data: ReportData) -> int:
    return next((i for i, name in enumerate(data.columns) if name == data.target), 0)
