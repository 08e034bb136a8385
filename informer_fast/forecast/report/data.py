"""What a report shows. Every string is shown as text, whatever it holds, and NaN means missing.

Arrays come at full size: the page thins what it cannot show.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class ForecastWindow:
    """One test window, in the file's units.

    Attributes:
        history: `[seq_len, columns]`, the rows before the forecast.
        truth: `[pred_len, columns]`.
        forecast: `[pred_len, columns]`.
        times: `[seq_len + pred_len]`: a `DatetimeIndex` in the file's time zone or, for a file
            without dates, row numbers.
        series: the series' name, if the file holds several.
        quantiles: `[pred_len, columns, len(ReportData.quantiles)]`.
    """

    history: np.ndarray
    truth: np.ndarray
    forecast: np.ndarray
    times: pd.Index
    series: str | None = None
    quantiles: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """The losses of one training.

    Attributes:
        train, validation: one loss for each epoch.
        first_epoch: the number of the first of them. It is 0 if they start before any training,
            where `train` may be NaN.
        best_epoch: the number of the epoch whose weights were kept.
    """

    train: Sequence[float]
    validation: Sequence[float]
    first_epoch: int = 1
    best_epoch: int | None = None


@dataclass(frozen=True, eq=False)
class AttentionMap:
    """One attention layer on one window.

    Attributes:
        name: such as "Encoder layer 1".
        weights: `[heads, queries, keys]`.
        selected: int `[heads, u]`, the queries that ProbSparse chose; None for exact attention.
    """

    name: str
    weights: np.ndarray
    selected: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ReportData:
    """A section whose data is left empty is left out of the page.

    Attributes:
        title: the data file's name.
        columns: the forecast columns, in the order of the arrays.
        scores: forecaster -> metric -> value, as under "test" in metrics.json: "model" and the
            baselines, each with "mse", "mae", "rmse", "smape" (in percent), "mse_scaled" and so on.
        test_windows: how many windows were scored.
        verdict: the plain sentence, if a baseline wins.
        windows: up to a dozen test windows, spread over the test rows and the series, in order.
        horizon_errors: forecaster -> `[pred_len]`, the scaled MSE at each step ahead.
        column_errors: forecaster -> `[columns]`, each column's MAE in the file's units.
        quantiles: the forecast's quantile levels, ascending.
        coverage: for each level, the share (0 to 1) of test values at or below that quantile.
        learning: the losses by epoch.
        attention: the maps of the last of `windows`.
        facts: label -> text, such as the model, the lengths and the split's dates.
        notes: sentences on what was changed in reading the file.
        target: the column that the page opens on, if not the first.
    """

    title: str
    columns: Sequence[str]
    scores: Mapping[str, Mapping[str, float]]
    test_windows: int
    sampled_from: int | None = None
    series_scores: Mapping[str, Mapping[str, Mapping[str, float]]] = field(default_factory=dict)
    future: Sequence[ForecastWindow] = ()
    verdict: str | None = None
    windows: Sequence[ForecastWindow] = ()
    horizon_errors: Mapping[str, np.ndarray] = field(default_factory=dict)
    column_errors: Mapping[str, np.ndarray] = field(default_factory=dict)
    quantiles: Sequence[float] = ()
    coverage: Sequence[float] = ()
    learning: LearningCurve | None = None
    attention: Sequence[AttentionMap] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    target: str | None = None
