"""ONNX Runtime against `predict`, fed as a user would feed it: by the file's own metadata."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast import Run
from informer_fast.forecast.runs.export import describe
from tests.forecast.small import ROOT, command, plan_for, small_frame, tiny_run

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("workspace", "no_report")
RELEASED = ROOT / "tests/forecast/released"


def assert_matches_predict(run, frames, names=None, futures=None):
    """`frames` are one batch, and equally long. `futures` have their known columns."""
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    session = onnxruntime.InferenceSession("model.onnx")
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    feed = {"values": np.stack([frame[facts["columns"]] for frame in frames])}
    if facts["step"]:
        rows = len(frames[0]) + facts["pred_len"]
        times = [pd.date_range(f["date"].iloc[0], periods=rows, freq=facts["step"]) for f in frames]
        feed["times"] = np.array(times, "datetime64[s]").astype(np.int64)
    if names:
        feed["series"] = np.array([facts["series"].index(name) for name in names])
    if futures:
        feed["known"] = np.stack([future[facts["known"]] for future in futures])
        frames = [pd.concat(pair) for pair in zip(frames, futures, strict=True)]
    (found,) = session.run(["forecast"], feed)

    targets = [facts["columns"].index(name.partition("_q")[0]) for name in facts["outputs"]]
    scales = run.record.scaler.deviation[feed.get("series", [0] * len(frames))][:, None, targets]
    expected = np.stack([run.predict(frame)[facts["outputs"]] for frame in frames])
    np.testing.assert_allclose(found / scales, expected / scales, rtol=0, atol=1e-4)


def test_a_released_default_model_with_quantiles_series_and_gaps(capfd):
    assert command(f"export {RELEASED / 'format_2_hybrid'} --out model.onnx") == 0
    printed = capfd.readouterr()
    assert printed.err == ""
    assert "values: float64 [batch, rows, 2], the last 14 or more rows of 'price'" in printed.out
    shops = dict(list(pd.read_csv(RELEASED / "shops.csv").groupby("shop")))
    # In the second, the 14 rows that the network reads start with a missing value.
    frames = [shops["south"][-20:], shops["north"][34:54], shops["north"][-20:]]
    assert_matches_predict(Run(RELEASED / "format_2_hybrid"), frames, ["south", "north", "north"])


def test_a_published_model_with_its_random_sampling_far_from_zero():
    frame = small_frame(step="W", start="1967-01-01").assign(b=lambda frame: frame.b + 1e10)
    small = {"e_layers": 1, "factor": 1}
    run = tiny_run(frame, model="informer", sampling="published", target="a", **small)
    assert list(run.export("model.onnx")) == ["values", "times", "forecast"]
    assert_matches_predict(run, [frame[start : start + 24] for start in (0, 140, 276)])


def test_the_default_model_with_every_repair_member_and_quantile():
    frame = small_frame(step="D").assign(OT=lambda frame: (frame.OT + frame.a).clip(lower=0))
    run = tiny_run(frame, target="OT", known="a", quantiles=[0.1, 0.9], seq_len=56, e_layers=1)
    run.network.blend.fill_(1 / run.network.blend.shape[1])
    run.network.least_shift.fill_(5)
    assert list(run.export("model.onnx")) == ["values", "times", "known", "forecast"]
    frames = [frame[start : start + 56].reset_index(drop=True) for start in (0, 70, 140, 210)]
    futures = [frame[start : start + 6][["date", "a"]] for start in (56, 126, 196, 266)]
    frames[1].loc[[3, 50], "OT"] = np.nan, 1e6
    frames[2].loc[46:, "OT"] += 100
    frames[3].loc[:40, "OT"] = np.nan
    assert_matches_predict(run, frames, futures=futures)


def test_the_default_model_without_dates():
    frame = small_frame().drop(columns="date")
    run = tiny_run(frame, target="b", features="S", attn="full", e_layers=1)
    assert list(run.export("model.onnx")) == ["values", "forecast"]
    assert_matches_predict(run, [frame])


@pytest.mark.parametrize(("model", "clock"), [("hybrid", "clock"), ("informer", "UTC+01:00")])
def test_the_clock_of_the_times_is_named(model, clock):
    times = pd.date_range("2024-03-25", periods=300, freq="h", tz="Europe/Paris")
    plan = plan_for(small_frame().assign(date=times), model=model, pred_len=6)
    assert clock in describe(plan.record)["times"]


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert command(f"export {RELEASED / 'format_1'} --out model.onnx") == 2
    assert "informer_fast[onnx]" in capsys.readouterr().err
