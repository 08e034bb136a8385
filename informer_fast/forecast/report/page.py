"""Draws the report's parts and fills the page's template, which escapes every string."""

import base64
import hashlib
import math

import jinja2
import pandas as pd

from informer_fast.forecast.report.attention import COLOURS, draw_attention
from informer_fast.forecast.report.chart import HEIGHT
from informer_fast.forecast.report.curves import draw_horizon, draw_learning
from informer_fast.forecast.report.data import ReportData
from informer_fast.forecast.report.forecasts import (
    MOST_COLUMNS,
    draw_forecasts,
    shown_columns,
    window_label,
)

_METRICS = {"mse": "MSE", "mae": "MAE", "rmse": "RMSE", "smape": "sMAPE\N{NO-BREAK SPACE}%"}


def render_report(data: ReportData) -> str:
    """The whole page, to be saved as UTF-8. The same data gives the same text."""
    templates = _templates()
    script = templates.get_template("choose.js").render()
    columns = shown_columns(data)
    column_errors = pd.DataFrame(dict(data.column_errors), index=list(data.columns))
    metric = "mae" if len(data.columns) == 1 else "mae_scaled"  # columns differ in their units
    series_errors = pd.DataFrame(
        [{name: row[metric] for name, row in one.items()} for one in data.series_scores.values()],
        list(data.series_scores),
    )
    learning = data.learning if data.learning and len(data.learning.train) else None
    page = templates.get_template("page.html").render(
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        scores=_score_table(data, ""),
        scaled_scores=_score_table(data, "_scaled"),
        columns=columns,
        column_errors=column_errors.iloc[columns],
        forecasts=draw_forecasts(data, data.windows) if data.windows else None,
        future=draw_forecasts(data, data.future) if data.future else None,
        series_errors=series_errors.head(MOST_COLUMNS),
        horizon=draw_horizon(data.horizon_errors) if data.horizon_errors else None,
        learning=draw_learning(learning) if learning else None,
        attention=[draw_attention(layer) for layer in data.attention],
        attention_window=window_label(data.windows[-1]) if data.windows else None,
    )
    # A file name that is not valid UTF-8 holds surrogates, which could not be saved.
    return page.encode(errors="replace").decode()


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": _number, "percent": _percent}
    templates.globals |= {"HEIGHT": HEIGHT, "COLOURS": COLOURS, "spoken": _spoken}
    return templates


def _score_table(data: ReportData, suffix: str) -> pd.DataFrame:
    table = pd.DataFrame(list(data.scores.values()), [*map(_spoken, data.scores)], dtype=float)
    labels = {key + suffix: label for key, label in _METRICS.items() if key + suffix in table}
    return table[list(labels)].rename(columns=labels)


def _number(value: float) -> str:
    """Four significant digits, with an exponent only where they would be hard to count."""
    if math.isnan(value):
        return "\N{EN DASH}"
    if 1e3 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".") if value else "0"


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def _spoken(name: str) -> str:
    return name.replace("_", " ").capitalize()
