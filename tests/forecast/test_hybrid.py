"""The default model: its repairs, blend, refit, and columns that are known or text."""

import numpy as np
import pandas as pd
import pytest
import torch

from informer_fast.forecast import UserError, finetune
from informer_fast.forecast.data.repair import filled, level_shift, stray_cells
from informer_fast.forecast.models.hybrid import MEMBERS
from informer_fast.forecast.training.selection import best_blend
from tests.forecast.small import TINY_FLAGS, command, plan_for, small_frame, tiny_run

pytestmark = pytest.mark.usefixtures("workspace", "no_report")
NAN = torch.nan


def shop(rows=300):
    """Sales that rise by 20 in the sun, and fall by 2 for each unit of price."""
    frame, random = small_frame(rows, step="D"), np.random.default_rng(0)
    sky, price = random.choice(["sun", "rain", "fog"], rows), random.uniform(5, 10, rows)
    sales = 50 + 20 * (sky == "sun") - 2 * price + 0.1 * frame["a"]
    return pd.DataFrame({"date": frame["date"], "sky": sky, "price": price, "sales": sales})


def test_missing_cells_take_their_season_s_shape_at_their_neighbour_s_level():
    rows = torch.tensor([NAN, NAN, NAN, 1, 5, 3, 2, NAN, 4])[None, :, None]
    assert filled(rows, 3).flatten().tolist() == [1, 4.5, 3, 1, 5, 3, 2, 5.5, 4]


@pytest.mark.parametrize(
    ("rows", "stray"),
    [([50], [50]), ([50, 51, 199], [50, 51, 199]), ([50, 102], []), ([196, 197, 198, 199], [])],
)
def test_a_seasonal_peak_and_a_new_level_are_not_stray(rows, stray):
    values = torch.arange(200.0).sin()[:, None]
    values[rows] = 100
    assert stray_cells(values, 52).nonzero()[:, 0].tolist() == stray


def test_only_a_lasting_change_is_a_shift_of_level():
    rows = torch.randn(98, generator=torch.Generator().manual_seed(0)).repeat(4, 1).T.clone()
    rows[90:, 0] += 30
    rows[97, 1] += 30
    rows[60:70, 2] += 30
    rows[:, 3] += 5 * torch.arange(98)
    shift, clarity = level_shift(rows[None], 7)
    assert (clarity > 5).flatten().tolist() == [True, False, False, False]
    assert shift[0, 89:91, 0].tolist() == pytest.approx([30, 0], abs=1)


def test_predict_follows_a_change_of_level_that_training_never_saw():
    frame = small_frame(1000)[["date", "b"]]
    run = tiny_run(frame, seq_len=168)
    before = run.predict(frame)["b"]
    frame.loc[976:, "b"] += 500
    np.testing.assert_allclose(run.predict(frame)["b"], before + 500, atol=3)


def test_a_real_spike_stays_in_the_scores():
    frame = small_frame()[["date", "b"]]
    frame.loc[270, "b"] = 1e5
    scores = tiny_run(frame).metrics
    assert scores["test"]["model"]["mae"] == pytest.approx(1e5 / scores["test_windows"], rel=0.01)


@pytest.mark.parametrize(
    ("linear", "network", "horizons", "share"),
    [(1, 4, 1000, 0.2), (1, 1.5, 1000, 0.4), (1, 1.5, 1, 0.6), (1, 8, 0.01, 0.2), (0, 1, 0.01, 0)],
)
def test_few_horizons_keep_a_blend_near_its_prior_unless_a_baseline_wins(
    linear, network, horizons, share
):
    products = torch.tensor([99.0, linear, 99, 99, 99, 99, network]).diag()[None].double()
    blend = best_blend(products, {"linear": 0.4, "network": 0.6}, horizons)
    assert blend[0, MEMBERS.index("network")] == pytest.approx(share, abs=0.01)


def test_the_blend_is_named_and_a_weekly_naive_is_scored():
    lines = []
    metrics = tiny_run(target="b", say=lines.append).metrics
    assert sum(metrics["blend"]["b"].values()) == pytest.approx(1)
    assert f"% {next(iter(metrics['blend']['b']))}" in "\n".join(lines)
    assert {"weekly_naive", "smoothing", "linear"} < set(metrics["test"])


def test_a_target_that_is_never_negative_gets_no_negative_forecast():
    frame = small_frame().assign(OT=lambda frame: (frame.OT + frame.a).clip(lower=0))
    run = tiny_run(frame, target=["OT", "a"], quantiles=[0.05, 0.95])
    past = run.backtest(frame, say=None).groupby("column")[["forecast", "q0.05"]].min()
    assert past.loc["OT"].tolist() == [0, 0]
    assert (past.loc["a"] < 0).all()
    assert run.predict(frame.assign(OT=frame["OT"] - 9))["OT"].max() < 0


def test_rows_that_the_refit_learned_are_never_passed_off_as_unseen():
    frame, lines = small_frame(400), []
    run = tiny_run(frame[:300])
    assert run.record.schema.refitted_to == frame["date"][299].isoformat()
    assert not torch.equal(run.network.ridge, run.scored.ridge)
    assert run.evaluate(frame[:300], say=lines.append)["test"] == run.metrics["test"]
    assert any("before that refit" in line for line in lines)
    past = run.backtest(frame, say=None)
    assert past["origin"].min() == frame["date"][300]
    first = past.query("column == 'b'")["forecast"][:6]
    np.testing.assert_allclose(first, run.predict(frame[:300])["b"], rtol=1e-6)


def test_a_published_data_set_is_not_refitted():
    assert plan_for(small_frame(), data="WTH", target="OT").record.schema.refitted_to is None


def test_known_numbers_and_labels_move_the_forecast_and_must_be_given():
    frame = shop(306)
    truth, future = frame["sales"][300:], frame.assign(sales=frame["sales"][:300])
    run = tiny_run(frame[:300], target="sales", known=["sky", "price"])
    assert not (run.folder / "forecast.csv").exists()
    np.testing.assert_allclose(run.predict(future)["sales"], truth, atol=1)
    tuned = finetune(run, future, train_epochs=1, epoch_steps=1, device="cpu", say=None)
    np.testing.assert_allclose(tuned.predict(future)["sales"], truth, atol=1)

    future.loc[301, "sky"] = "hail"
    assert run.predict(future, say=None)["sales"].notna().all()
    with pytest.raises(UserError, match="lacks the known column 'price' at 2024-10-31"):
        run.predict(future[:304], say=None)
    with pytest.raises(UserError, match="sky"):
        run.predict(future.drop(columns="sky"), say=None)


def test_a_published_decoder_reads_the_known_columns():
    frame = shop(306).assign(sales=lambda frame: frame["sales"][:300])
    run = tiny_run(frame, model="informer", features="MS", target="sales", known="price")
    before = run.predict(frame)
    frame.loc[303, "price"] += 5
    assert run.record.schema.columns == ["price", "sales"]
    assert not before.equals(run.predict(frame))


@pytest.mark.parametrize(
    ("options", "known", "pred_len"),
    [({}, 4, 5), ({"known": "price", "pred_len": 3}, 1, 3), ({"known": []}, 0, 24)],
)
def test_rows_after_the_last_target_say_what_is_known(options, known, pred_len):
    frame = shop().assign(sales=lambda frame: frame["sales"][:295])
    record = plan_for(frame, target="sales", **options).record
    assert (len(record.schema.known), record.settings.pred_len) == (known, pred_len)
    assert (len(record.schema.columns), record.splits[0].test) == (5, 295)


def test_the_command_takes_several_targets_and_names_a_bad_known_column(capsys):
    small_frame().to_csv("small.csv", index=False)
    assert command(f"train --target OT b small.csv --out run {TINY_FLAGS}") == 0
    assert list(pd.read_csv("run/forecast.csv")) == ["date", "b", "OT"]
    for known, cause in (("b", "both a --target and --known"), ("c", "no column 'c'")):
        assert command(f"train small.csv --target b --known {known}") == 2
        assert cause in capsys.readouterr().err
