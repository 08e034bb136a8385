"""Generated data for reports."""

import numpy as np
import pandas as pd

from informer_fast.forecast.report import AttentionMap, ForecastWindow, LearningCurve, ReportData

ERRORS = {
    "model": 0.41,
    "last_value": 1.3,
    "seasonal_naive": 0.52,
    "moving_average": 0.7,
    "linear": 0.38,
}
SCORES = {
    name: {"mse": 2500 * e, "mae": 40 * e, "rmse": 50 * e**0.5, "smape": 30 * e}
    | {"mse_scaled": e, "mae_scaled": 0.8 * e, "rmse_scaled": e**0.5}
    for name, e in ERRORS.items()
}


def window(index=0, n_columns=3, seq_len=96, pred_len=24, levels=(), series=None):
    """Column c is a noisy wave around 1000 * (c + 1). The forecast is 10 * (index + 1) off."""
    rows = np.arange(seq_len + pred_len)[:, None]
    noise = np.random.default_rng(index).normal(0, 15, (len(rows), n_columns))
    values = 1000 * np.arange(1, n_columns + 1) + 100 * np.sin(rows * np.pi / 12) + noise
    forecast = values[seq_len:] + 10 * (index + 1)
    quantiles = forecast[..., None] + 150 * (np.array(levels) - 0.5) if len(levels) else None
    start = pd.Timestamp("2024-03-01") + pd.Timedelta(days=10 * index)
    times = pd.date_range(start, periods=len(rows), freq="h")
    return ForecastWindow(values[:seq_len], values[seq_len:], forecast, times, series, quantiles)


def attention_map(name, length, heads=4, n_selected=25):
    """Exact attention if `n_selected` is None."""
    rng = np.random.default_rng(length)
    weights = np.full((heads, length, length), 1 / length, np.float32)
    selected = np.sort([rng.permutation(length)[:n_selected] for _ in range(heads)])
    for head, rows in zip(weights, selected, strict=True):
        exact = np.exp(rng.standard_normal((len(rows), length), np.float32))
        head[rows] = exact / exact.sum(1, keepdims=True)
    return AttentionMap(name, weights, selected if n_selected else None)


def report(n_columns=3, n_windows=4, seq_len=96, pred_len=24, levels=(0.1, 0.5, 0.9), **changes):
    growth = np.linspace(0.6, 1.4, pred_len)
    fields = {
        "title": "load.csv",
        "columns": [f"meter {c}" for c in range(n_columns)],
        "scores": SCORES,
        "test_windows": 2857,
        "verdict": "The linear baseline has a lower scaled MSE than the model.",
        "windows": [window(i, n_columns, seq_len, pred_len, levels) for i in range(n_windows)],
        "horizon_errors": {name: e * growth for name, e in ERRORS.items()},
        "column_errors": {name: e * np.arange(1, n_columns + 1) for name, e in ERRORS.items()},
        "quantiles": levels,
        "coverage": [0.05 + 0.9 * level for level in levels],
        "learning": LearningCurve([np.nan, 0.5, 0.4, 0.35], [0.7, 0.62, 0.6, 0.63], 0, 2),
        "attention": [attention_map("Encoder layer 1", 96), attention_map("Encoder layer 2", 48)],
        "facts": {"Model": "informer", "Step": "1 hour"},
        "notes": ["Sorted the rows by time."],
    }
    return ReportData(**fields | changes)
