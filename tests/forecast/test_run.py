"""What a saved run does with further data, through the Python API."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from informer_fast.forecast import Run, UserError, inspect
from informer_fast.forecast.results import evaluation
from informer_fast.forecast.results.future import csv_bytes
from tests.forecast.small import panel, plan_for, small_frame, snapshot, tiny_run

pytestmark = pytest.mark.usefixtures("workspace", "no_report")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    frame = small_frame()[["date", "OT", "a", "b"]]
    return tiny_run(frame, tmp_path_factory.mktemp("shared") / "run", train_epochs=2)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return tiny_run(out=tmp_path_factory.mktemp("shared") / "run", model="informer")


@pytest.fixture
def copied(run):
    return Path(shutil.copytree(run.folder, "copy"))


def test_a_forecast_has_the_user_s_dates_columns_and_units(run):
    forecast, truth = run.predict(small_frame()), small_frame(306)[300:].reset_index(drop=True)
    assert list(forecast) == ["date", "OT", "a", "b"]
    assert forecast["date"].tolist() == truth["date"].tolist()
    np.testing.assert_allclose(forecast["b"], truth["b"], atol=15)
    assert csv_bytes(forecast) == (run.folder / "forecast.csv").read_bytes()


def test_only_the_last_rows_of_the_named_columns_matter(run):
    frame = small_frame()
    other = frame[["b", "OT", "date", "a"]][-24:].assign(extra=1.5, remark="text")
    assert_frame_equal(run.predict(other.rename(columns={"OT": "ot "})), run.predict(frame))
    assert_frame_equal(run.predict(frame.set_index("date")), run.predict(frame))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (small_frame().drop(columns="b"), "no column 'b'"),
        (small_frame().assign(a="text"), "column 'a' cannot be used"),
        (small_frame(step="D"), "step D, but the run was trained on rows with step h"),
        (small_frame().drop(columns="date"), "no dates"),
    ],
)
def test_data_that_the_run_cannot_use_is_refused(run, frame, cause):
    with pytest.raises(UserError, match=cause):
        run.predict(frame)


def test_a_published_network_needs_a_whole_history_and_the_default_model_does_not(run, published):
    gapped = small_frame().drop(range(280, 295))
    for frame, cause in ((small_frame(23), "23 rows, and the run needs 24"), (gapped, "gap of 15")):
        with pytest.raises(UserError, match=cause):
            published.predict(frame)
        assert len(run.predict(frame)) == 6
    assert len(published.predict(gapped, max_gap=15)) == 6


def test_published_sampling_forecasts_the_same_twice():
    run = tiny_run(model="informer", sampling="published", factor=1)
    first = run.predict(small_frame())
    torch.manual_seed(5)
    assert csv_bytes(run.predict(small_frame())) == csv_bytes(first)


def test_evaluation_scores_every_window_that_the_run_has_not_learned(run, published):
    assert run.evaluate(small_frame())["test"] == run.metrics["test"]
    frames = [small_frame(400), small_frame(100, start="2025-01-01"), small_frame(100)]
    results = [run.evaluate(frame) for frame in frames]
    found = [(result["test_windows"], result["unseen"]) for result in results]
    assert found == [(95, True), (71, True), (71, False)]
    with pytest.raises(UserError, match="needs 30 rows"):
        published.evaluate(small_frame(29))


def test_series_are_matched_by_name_and_new_ones_scale_themselves():
    small, large = small_frame(), small_frame(seed=1).assign(b=lambda frame: frame.b * 1000)
    run, lines = tiny_run(panel(small=small, large=large), target="b"), []
    both = run.predict(panel(small=small, large=large)).set_index("site")
    other = run.predict(panel(new=large, small=small, brief=small[:5]), say=lines.append)
    assert list(other) == ["date", "site", "b"]
    other = other.set_index("site")
    assert_frame_equal(other.loc["small"], both.loc["small"], rtol=1e-5)
    np.testing.assert_allclose(other.loc["new", "b"], both.loc["large", "b"], rtol=0.01)
    assert len(other.loc["brief"]) == 6
    assert any(
        "scaled by their own rows: 'brief', 'new'" in x or "'new', 'brief'" in x for x in lines
    )


def test_id_columns_stay_apart_and_a_series_that_ended_is_named():
    frame, lines = panel(old=small_frame()[:200], new=small_frame()).assign(item="x"), []
    run = tiny_run(frame, target="b", id_col="site+item")
    forecast = run.predict(frame, say=lines.append)
    assert list(forecast) == ["date", "site", "item", "b"]
    assert set(zip(forecast["site"], forecast["item"], strict=True)) == {("old", "x"), ("new", "x")}
    assert lines[-1].endswith("lie in the past: 'old+x' on 2024-01-09 07:00:00")


def test_closed_hours_get_no_forecast_and_no_place_in_the_season():
    frame = small_frame(24 * 54)  # from a Monday to a Friday
    frame = frame[frame["date"].dt.hour.between(9, 17) & (frame["date"].dt.day_of_week < 5)]
    run = tiny_run(frame)
    assert run.predict(frame)["date"].tolist() == list(
        pd.date_range("2024-02-26 09:00", periods=6, freq="h")
    )
    assert run.settings.season == 9


def test_a_day_on_which_one_series_is_closed_is_left_out_of_its_forecast():
    frame = small_frame(step="D")
    both = panel(open=frame, shut=frame[frame["date"].dt.day_of_week < 6])
    forecast = tiny_run(both, target="b").predict(both)
    assert forecast.groupby("site").size().to_dict() == {"open": 6, "shut": 5}


def test_forecast_times_keep_the_zone_and_cross_a_clock_change():
    times = pd.date_range(end="2024-03-31 00:00", periods=300, freq="h", tz="Europe/Paris")
    frame = small_frame().assign(date=times)
    lines = csv_bytes(tiny_run(frame).predict(frame)).decode().splitlines()
    assert [line[11:25] for line in lines[1:3]] == ["01:00:00+01:00", "03:00:00+02:00"]


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "@SUM(A1)", " -x", "+1", 'a,"b"\rc', "-5", "Côte"]
    frame = pd.DataFrame([[-1.5] * 7] * 7, columns=names).assign(site=names)
    cells = pd.read_csv(io.BytesIO(csv_bytes(frame)), dtype=str)
    expected = [f"'{name}" for name in names[:4]] + names[4:]
    assert list(cells.columns[:7]) == cells["site"].tolist() == expected
    assert cells.iat[0, 0] == "-1.5"


def test_the_report_is_given_the_run_s_own_numbers(monkeypatch):
    pages = []
    monkeypatch.setattr(evaluation, "render_report", lambda data: pages.append(data) or "")
    run = tiny_run(model="informer", inverse=True, factor=1)
    (data,) = pages
    assert data.scores == run.metrics["test"]
    last = data.windows[-1]
    np.testing.assert_allclose(last.forecast, np.load(run.folder / "pred.npy")[-1], atol=1e-3)
    np.testing.assert_array_equal(last.truth, small_frame().iloc[-6:, 1:])
    assert last.times.tolist() == small_frame()["date"][-30:].tolist()
    (future,), saved = data.future, pd.read_csv(run.folder / "forecast.csv", parse_dates=["date"])
    np.testing.assert_allclose(future.forecast, saved[data.columns])
    assert future.times[-6:].tolist() == saved["date"].tolist()
    for layer in data.attention:
        is_uneven = np.ptp(layer.weights, axis=2) > 0
        assert [np.flatnonzero(head).tolist() for head in is_uneven] == layer.selected.tolist()
    assert [layer.weights.shape for layer in data.attention] == [(2, 24, 24), (2, 12, 12)]


def test_inspect_describes_a_frame():
    assert inspect(small_frame(), cols=["b"])["columns"] == ["b"]


def test_opening_a_run_unpickles_nothing(copied, monkeypatch):
    for module, name in ((torch, "load"), (np, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.delattr(module, name)
    assert len(Run(copied).predict(small_frame())) == 6


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.json", "model.safetensors", "scored.safetensors"]
)
def test_a_damaged_run_is_refused(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-20])
    with pytest.raises(UserError, match="is damaged"):
        Run(copied)


@pytest.mark.parametrize("name", ["model.safetensors", "scored.safetensors"])
def test_weights_that_were_partly_zeroed_or_lost_are_refused(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:-200] + bytes(200))
    for _ in range(2):
        with pytest.raises(UserError, match=f"is damaged.*{name}"):
            Run(copied)
        (copied / name).unlink(missing_ok=True)


def test_python_callers_get_the_notes_unless_they_ask_for_silence(run, capsys):
    frame, lines = small_frame()[::-1], []
    for method in (run.predict, run.evaluate):
        method(frame, say=None)
        assert capsys.readouterr() == ("", "")
        method(frame)
        assert capsys.readouterr().err.startswith("Note: Sorted the rows by time.\n")
    tiny_run(embed="fixed", say=lines.append)
    assert "Note: --embed has no effect on --model hybrid" in lines


def test_a_later_format_is_refused(copied):
    (copied / "run.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(UserError, match=r"has format 4.*upgrade"):
        Run(copied)


@pytest.mark.parametrize(
    ("trained", "later", "numbers"),
    [
        (["North", "South"], ["NORTH", "south"], [0, 1]),
        (["1", "20"], ["001", "2.0", "20.0"], [0, None, 1]),
        (["a", "b"], ["A", "a"], [None, 0]),
        (["1.5", "10"], ["1", "15"], [None, None]),
    ],
)
def test_a_series_is_known_under_another_spelling_unless_that_is_ambiguous(trained, later, numbers):
    old, new = (
        plan_for(panel(**dict.fromkeys(names, small_frame())), id_col="site")
        for names in (trained, later)
    )
    found = zip(new.table.series, old.record.schema.known_series(new.table), strict=True)
    assert {series.name: number for series, number in found} == dict(
        zip(later, numbers, strict=True)
    )


def test_added_names_give_way_to_the_user_s():
    frame = small_frame().drop(columns="date").set_axis(["row", "b", "b_q0.1"], axis=1)
    forecast = tiny_run(frame, quantiles=[0.1], time_col="none").predict(frame)
    assert list(forecast) == ["row_", "row", "row_q0.1", "b", "b_q0.1_", "b_q0.1", "b_q0.1_q0.1"]


def test_a_forecast_from_empty_last_rows_says_so(run):
    frame, lines = small_frame(), []
    frame.loc[200:, "a"] = frame.loc[297:, "OT"] = np.nan
    run.predict(frame, say=lines.append)
    assert lines[-1].endswith("from the past: 3 in 'OT', 100 in 'a'")


def test_evaluation_says_how_many_windows_it_left_out(run):
    lines = []
    run.evaluate(small_frame(400), say=lines.append)
    assert "95 of the file's 371 windows count" in lines[-1]


def test_a_forecast_that_overflows_blames_the_cell_alone(published):
    frame = small_frame()
    frame.loc[299, "b"] = 1e30
    with pytest.raises(UserError, match=r"'b' at 2024-01-13 11:00:00.*deviations out$"):
        published.predict(frame)


def test_the_report_s_period_covers_every_series(monkeypatch):
    pages = []
    monkeypatch.setattr(evaluation, "render_report", lambda data: pages.append(data) or "")
    tiny_run(panel(a=small_frame(start="2024-01-02"), b=small_frame()))
    period = [pages[0].facts[f"Scored {end}"] for end in ("from", "to")]
    assert period == ["2024-01-11 12:00:00", "2024-01-14 11:00:00"]


def test_a_report_replaces_neither_the_data_nor_the_run(copied):
    small_frame().to_csv("data.csv", index=False)
    before = snapshot()
    for path in ("data.csv", "copy/true.npy", "copy/model.safetensors", "absent/page.html"):
        with pytest.raises(UserError, match=path):
            Run(copied).evaluate("data.csv", path)
    assert snapshot() == before


def test_the_api_takes_what_pandas_users_have(run):
    series = small_frame().set_index("date")["b"]
    assert inspect(series)["columns"] == ["b"]
    numbered = pd.DataFrame({0: series, 1: series.mask(series > 575, -999)})
    for marker in (-999, -999.0):
        assert inspect(numbered, cols=[1], na_values=marker)["missing"] == {
            "1": (series > 575).sum()
        }
    assert len(run.predict(small_frame(), say=None)) == 6
    with pytest.raises(UserError, match="not ndarray"):
        inspect(series.to_numpy())
    with pytest.raises(UserError, match="not 'gpu'"):
        Run(run.folder, "gpu")
