"""The charts of error by horizon and of loss by epoch, each with its figures for a table."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from informer_fast.forecast.report.axes import count_ticks
from informer_fast.forecast.report.chart import Chart, line_chart
from informer_fast.forecast.report.data import LearningCurve

_MOST_TABLE_STEPS = 12


@dataclass(frozen=True)
class Curves:
    chart: Chart
    styles: dict[str, str]  # name -> CSS class
    table: pd.DataFrame  # a column for each name


def draw_horizon(errors: Mapping[str, np.ndarray]) -> Curves:
    table = pd.DataFrame(dict(errors))
    table.index += 1
    baselines = [name for name in errors if name != "model"]
    styles = {"model": "model"} | {name: f"other-{i % 4}" for i, name in enumerate(baselines)}
    steps = np.linspace(0, len(table) - 1, min(len(table), _MOST_TABLE_STEPS)).round().astype(int)
    return Curves(_chart(table, styles), styles, table.iloc[steps])


def draw_learning(curve: LearningCurve) -> Curves:
    table = pd.DataFrame({"training": curve.train, "validation": curve.validation}, dtype=float)
    table.index += curve.first_epoch
    styles = {"training": "other-0", "validation": "model"}
    mark = None if curve.best_epoch is None else curve.best_epoch - curve.first_epoch
    return Curves(_chart(table, styles, mark), styles, table)


def _chart(table: pd.DataFrame, styles: dict[str, str], mark: int | None = None) -> Chart:
    lines = [(style, table[name].to_numpy()) for name, style in styles.items()]
    lines.sort(key=lambda line: line[0] == "model")  # drawn last, on top
    return line_chart(lines, count_ticks(table.index), mark=mark)
