"""What a report shows. Every string is shown as text, whatever it holds, and NaN means missing.

Arrays come at full size: the page thins what it cannot show.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

Scores = Mapping[str, Mapping[str, float]]  # forecaster -> metric -> value, as in metrics.json


@dataclass(frozen=True, eq=False)
class ForecastWindow:
    """One forecast, in the file's units."""

    history: np.ndarray  # [seq_len, columns]
    truth: np.ndarray  # [pred_len, columns]; no rows after the file's last
    forecast: np.ndarray  # [pred_len, columns]
    times: pd.Index  # [seq_len + pred_len]: in the file's zone, or numbers if it has no dates
    series: str | None = None  # its name, if the file holds several
    quantiles: np.ndarray | None = None  # [pred_len, columns, levels]


@dataclass(frozen=True, eq=False)
class LearningCurve:
    train: Sequence[float]  # the loss of each epoch; NaN before any training
    validation: Sequence[float]
    first_epoch: int = 1  # 0 if they start before any training
    best_epoch: int | None = None  # whose weights were kept


@dataclass(frozen=True, eq=False)
class AttentionMap:
    name: str  # such as "Encoder layer 1"
    weights: np.ndarray  # [heads, queries, keys]
    selected: np.ndarray | None = None  # int [heads, u], by ProbSparse; None for exact attention


@dataclass(frozen=True, eq=False)
class ReportData:
    """A section whose data is left empty is left out of the page."""

    title: str  # the data file's name
    columns: Sequence[str]  # that are forecast, in the order of the arrays
    scores: Scores
    test_windows: int  # how many were scored
    sampled_from: int | None = None  # how many there are, if those are a sample
    series_scores: Mapping[str, Scores] = field(default_factory=dict)
    verdict: str | None = None  # a plain sentence for the top of the page
    future: Sequence[ForecastWindow] = ()  # of each series, after its last row
    windows: Sequence[ForecastWindow] = ()  # up to a dozen, spread over the test rows, in order
    horizon_errors: Mapping[str, np.ndarray] = field(default_factory=dict)  # scaled MSE [pred_len]
    column_errors: Mapping[str, np.ndarray] = field(default_factory=dict)  # MAE [columns]
    quantiles: Sequence[float] = ()  # the levels, ascending
    coverage: Sequence[float] = ()  # the share of test values at or below each quantile
    learning: LearningCurve | None = None
    attention: Sequence[AttentionMap] = ()  # of the last of `windows`
    facts: Mapping[str, str] = field(default_factory=dict)  # label -> text
    notes: Sequence[str] = ()
    target: str | None = None  # the column that the page opens on, if not the first
