"""Past forecasts, and the sample that bounds their number."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from informer_fast.forecast import Run, UserError
from informer_fast.forecast.data import windows as windows_module
from informer_fast.forecast.results import backtest
from tests.forecast.small import ROOT, command, panel, small_frame, tiny_run, windows_for

pytestmark = pytest.mark.usefixtures("workspace", "no_report")
RELEASED = ROOT / "tests/forecast/released"
HYBRID, SHOPS = RELEASED / "format_2_hybrid", RELEASED / "shops.csv"


def test_the_table_has_the_file_s_truth_and_gives_the_scores_of_each_series():
    assert command(f"backtest {HYBRID} {SHOPS} --out past.csv") == 0
    past, shops = pd.read_csv("past.csv"), pd.read_csv(SHOPS)
    assert list(past) == ["origin", "time", "shop", "truth", "forecast", "q0.1", "q0.9"]
    places = zip(past["shop"], past["time"].str[:10], strict=True)
    assert (
        past["truth"].tolist() == shops.set_index(["shop", "date"])["sales"][list(places)].tolist()
    )

    errors, scores = (past["forecast"] - past["truth"]).abs(), Run(HYBRID).evaluate(SHOPS)
    assert errors.mean() == pytest.approx(scores["test"]["model"]["mae"], rel=1e-5)
    each = {name: one["model"]["mae"] for name, one in scores["series"].items()}
    assert errors.groupby(past["shop"]).mean().to_dict() == pytest.approx(each, rel=1e-5)


def test_a_past_forecast_is_what_predict_gave_then():
    run, frame = Run(RELEASED / "format_2_published"), small_frame(40, start="2025-01-01")
    past = run.backtest(frame, stride=10)
    assert past["origin"].unique().tolist() == frame["date"][[12, 22, 32]].tolist()
    then = run.predict(frame[:32]).set_index("date")
    last = past[-9:].pivot(index="time", columns="column", values="forecast")
    np.testing.assert_allclose(last.loc[then.index, then.columns], then, rtol=1e-6, atol=1e-5)
    with pytest.raises(UserError, match="--stride"):
        run.backtest(frame, stride=0)


def test_a_long_table_is_a_sample_that_says_so(monkeypatch):
    monkeypatch.setattr(backtest, "_MOST_ROWS", 31)
    run, lines = Run(HYBRID), []
    assert len(run.backtest(SHOPS, say=lines.append)) <= 30
    assert "an even sample of 10 of the 88 forecasts" in lines[-1]
    assert run.backtest(SHOPS, max_windows=0).groupby(["shop", "origin"]).ngroups == 88


def test_added_names_give_way_to_an_id_column():
    frame = panel(x=small_frame(), y=small_frame()).rename(columns={"site": "origin"})
    past = tiny_run(frame, target="b").backtest(frame)
    assert list(past) == ["origin_", "time", "origin", "truth", "forecast"]


def test_many_windows_are_scored_on_a_stated_sample_unless_the_data_set_is_published(monkeypatch):
    monkeypatch.setattr(windows_module, "_SCORED_WINDOWS", (1, 20))
    lines = []
    run = tiny_run(out="run", say=lines.append)
    assert (run.metrics["test_windows"], run.metrics["sampled_from"]) == (20, 55)
    assert any("an even sample of 20 of the 55 windows" in line for line in lines)
    assert len(np.load(Path("run/pred.npy"))) == 20
    assert run.evaluate(small_frame())["test"] == run.metrics["test"]
    assert run.evaluate(small_frame(), max_windows=0)["test_windows"] == 55
    windows, *_, test = windows_for(small_frame(), data="WTH", target="OT")
    assert len(windows.sampled(test)) == 55


def test_the_sample_covers_every_stretch_and_every_hour():
    windows, *_ = windows_for(small_frame(), max_windows=500)
    sample = windows.sampled(torch.arange(500 * 24))
    assert (sample // 24).tolist() == list(range(500))
    assert len((sample % 24).unique()) == 24
