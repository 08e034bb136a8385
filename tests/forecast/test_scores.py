"""Baselines, the linear path, and scores."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from informer_fast.forecast.models import linear
from informer_fast.forecast.models.baselines import fit_smoothing, naive_forecasts
from informer_fast.forecast.results.scores import Tally, verdict
from tests.forecast.small import panel, small_frame, windows_for


def linear_forecast(frame, **changes):
    windows, train, validation, test = windows_for(frame, **changes)
    ridge = linear.fit_ridge(windows, train, validation)
    return linear.extend(windows.inputs(test).history, ridge), windows.truth(test)[0]


@pytest.mark.parametrize(
    ("name", "season", "expected"),
    [
        ("last_value", 4, [29] * 6),
        ("seasonal_naive", 4, [26, 27, 28, 29, 26, 27]),
        ("seasonal_naive", 31, [29] * 6),
        ("weekly_naive", 4, [2, 3, 4, 5, 6, 7]),
        ("moving_average", 4, [27.5] * 6),
        ("moving_average", 1, [17.5] * 6),
    ],
)
def test_the_naive_baselines(name, season, expected):
    frame = small_frame(100)[["date"]].assign(level=np.arange(100) * 2.0)
    windows, *_ = windows_for(panel(first=frame, second=frame))
    origin = torch.tensor([windows.starts[1] + 30])
    seasons = [season, 7 * season]
    each = naive_forecasts(partial(windows.at, origin), windows.settings, seasons, origin.device)
    forecast = windows.unscaled(each[name], origin)
    np.testing.assert_allclose(forecast.flatten() / 2, expected, atol=1e-4)


def test_smoothing_follows_a_trend_and_the_longer_season():
    rows = torch.arange(200.0)
    examples = (rows / 10 + (rows % 12 == 3) + rows % 4).unfold(0, 56, 1)[..., None]
    history, future = examples[:, :48], examples[:, 48:]
    weights = fit_smoothing(history, future, [4, 12])
    assert_close(linear.extend(history, weights), future, atol=1e-4, rtol=0)


def test_the_linear_baseline_extends_waves_and_trends():
    steps = np.arange(300)
    frame = small_frame()[["date"]].assign(wave=5 + np.sin(steps / 3), line=steps / 50)
    assert_close(*linear_forecast(frame), atol=1e-4, rtol=0)


def test_the_linear_baseline_is_penalised_when_fitting_would_be_overfitting():
    forecast, _ = linear_forecast(small_frame()[["date", "a"]], seq_len=100)
    assert forecast.std() < 0.3  # of white noise with deviation 1


def test_the_linear_fit_leaves_out_missing_targets(monkeypatch):
    monkeypatch.setattr(linear, "_PENALTIES", [0.01])
    frame = small_frame(600)[["date", "OT"]]
    frame.loc[np.random.default_rng(0).random(600) < 0.2, "OT"] = np.nan
    windows, train, validation, _ = windows_for(frame, model="informer")
    history = windows.inputs(train).history[..., 0].double()
    truth, observed = windows.truth(train)
    level, known = history.mean(1, keepdim=True), observed[:, 2, 0]
    x, y = (history - level)[known], (truth[:, 2] - level)[known]
    exact = torch.linalg.solve(x.T @ x + 0.01 * len(train) * torch.eye(24), x.T @ y)
    assert_close(
        linear.fit_ridge(windows, train, validation)[:, 2], exact[:, 0].float(), atol=1e-3, rtol=0
    )


def test_scores_equal_their_definitions_and_leave_out_missing_targets():
    frame = small_frame()
    frame.loc[[250, 251, 280], "b"] = np.nan
    windows, _, _, test = windows_for(frame, quantiles=[0.25, 0.75])
    forecast = torch.randn(len(test), 6, 3, generator=torch.Generator().manual_seed(0))
    quantiles = forecast[..., None] + torch.tensor([-1, 1])
    tally = Tally(windows)
    for rows in torch.arange(len(test)).split(16):
        tally.add(test[rows], {"model": forecast[rows]}, quantiles[rows])

    truth = frame[["a", "b", "OT"]].to_numpy()[test.numpy()[:, None] + np.arange(6)]
    deviation, guess = windows.scaler.deviation[0], windows.unscaled(forecast, test)
    errors = np.abs(guess - truth)
    expected = {"smape": 200 * np.nanmean(errors / (np.abs(guess) + np.abs(truth)))}
    for suffix, each in (("", errors), ("_scaled", errors / deviation)):
        mse, mae = np.nanmean(each**2), np.nanmean(each)
        expected |= {f"mse{suffix}": mse, f"mae{suffix}": mae, f"rmse{suffix}": mse**0.5}
    assert tally.scores() == {"model": pytest.approx(expected, rel=1e-5)}
    by_step = np.nanmean((errors / deviation) ** 2, (0, 2))
    np.testing.assert_allclose(tally.scaled_mse_by_step()["model"], by_step, rtol=1e-5)
    np.testing.assert_allclose(
        tally.mae_by_column()["model"], np.nanmean(errors, (0, 1)), rtol=1e-5
    )
    is_below = (truth[..., None] <= windows.unscaled(quantiles, test))[~np.isnan(truth)]
    assert tally.quantile_scores()["coverage"] == pytest.approx(is_below.mean(0))
    assert tally.quantile_scores()["interval_coverage"] == pytest.approx(np.ptp(is_below.mean(0)))


def test_forecasting_zero_for_zero_is_no_percentage_error():
    frame = small_frame()[["date", "b"]]
    frame.loc[200:, "b"] = 0
    windows, _, _, test = windows_for(frame)
    tally, forecast = Tally(windows), windows.truth(test)[0]
    tally.add(test, {"model": forecast}, forecast[..., None][..., :0])
    assert tally.scores()["model"]["smape"] == 0


def test_the_verdict_names_a_baseline_that_wins():
    def judged(ours):
        errors = {"model": ours, "last_value": 3.0, "linear": 2.0}
        return verdict({k: {"mse_scaled": v} for k, v in errors.items()})

    assert judged(1.0) is None
    assert judged(2.5).startswith("The linear baseline has a lower scaled MSE")
    assert judged(2.0000001) is None
