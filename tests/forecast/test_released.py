"""Run folders that releases wrote open, and forecast the same, in every later release.

Never write `released/` anew: format 1 is from commit c326db6, and format 2 from fd48099. Only
their report.html and checkpoint.pth, which no command reads, were left out.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from informer_fast.forecast import Run, finetune
from tests.forecast.small import read_json, small_frame, snapshot

pytestmark = pytest.mark.usefixtures("workspace", "no_report")
RELEASED = Path(__file__).parent / "released"
FORMAT_2 = [("format_2_hybrid", "shops.csv"), ("format_2_published", "data.csv")]


def test_format_1_repeats_its_forecast_and_scores_and_is_left_unchanged():
    folder, file = RELEASED / "format_1", RELEASED / "data.csv"
    before, run = snapshot(folder), Run(folder, "cpu")
    scaler = read_json(folder / "run.json")["scaler"]
    forecast = run.predict(file).set_index("date")
    scaled = (forecast[["a", "b", "OT"]] - scaler["mean"]) / scaler["deviation"]
    np.testing.assert_allclose(scaled, np.load(folder / "real_prediction.npy")[0], atol=1e-5)
    assert forecast.index[0] == pd.Timestamp("2024-01-06")

    found, stored = run.evaluate(file, "page.html"), read_json(folder / "metrics.json")
    assert found["test_windows"] == stored["test_windows"]
    for name, scores in stored["test"].items():
        assert {key: found["test"][name][key] for key in scores} == pytest.approx(scores, rel=1e-5)
    assert snapshot(folder) == before


def test_format_1_scores_later_rows_and_is_fine_tuned():
    run, later = Run(RELEASED / "format_1"), small_frame(start="2025-01-01")
    assert list(run.evaluate(later)["test"]) == [
        "model",
        "last_value",
        "seasonal_naive",
        "weekly_naive",
        "moving_average",
    ]
    assert finetune(run, later, say=None).metrics["best_epoch"] > 0


@pytest.mark.parametrize(("name", "file"), FORMAT_2)
def test_format_2_repeats_its_forecast_and_scores_and_is_left_unchanged(name, file):
    folder, file = RELEASED / name, RELEASED / file
    before, run = snapshot(folder), Run(folder, "cpu")
    expected = pd.read_csv(folder / "forecast.csv", parse_dates=["date"])
    assert_frame_equal(run.predict(file), expected, check_dtype=False, rtol=1e-6, atol=1e-5)

    found, stored = run.evaluate(file, "page.html"), read_json(folder / "metrics.json")
    assert found["test_windows"] == stored["test_windows"]
    for name, scores in stored["test"].items():
        assert {key: found["test"][name][key] for key in scores} == pytest.approx(scores, rel=1e-5)
    assert snapshot(folder) == before


@pytest.mark.parametrize(("name", "file"), FORMAT_2)
def test_format_2_is_fine_tuned(name, file):
    tuned = finetune(RELEASED / name, RELEASED / file, train_epochs=1, say=None)
    assert list(tuned.predict(RELEASED / file)) == list(
        pd.read_csv(RELEASED / name / "forecast.csv")
    )
