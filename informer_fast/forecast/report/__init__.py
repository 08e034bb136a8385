"""The results of a run as one self-contained HTML page: `render_report(ReportData(...))`."""

from informer_fast.forecast.report.data import (
    AttentionMap,
    ForecastWindow,
    LearningCurve,
    ReportData,
)
from informer_fast.forecast.report.page import render_report

__all__ = ["AttentionMap", "ForecastWindow", "LearningCurve", "ReportData", "render_report"]
