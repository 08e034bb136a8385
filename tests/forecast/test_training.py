from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from informer_fast import demo
from informer_fast.forecast import training
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.experiment import run_experiment
from informer_fast.forecast.settings import Settings
from tests.forecast.small import as_table, small_frame, tiny_settings


def train(frame=None, **changes):
    table = as_table(small_frame() if frame is None else frame)
    return run_experiment(table, tiny_settings(**changes), torch.device("cpu"))


def test_the_published_schedules():
    def rates(lradj, epochs):
        return [training.learning_rate(Settings(lradj=lradj), epoch) for epoch in epochs]

    assert rates("type1", range(1, 5)) == [1e-4, 1e-4, 5e-5, 2.5e-5]
    assert rates("type2", (1, 2, 3, 4, 5, 20, 21)) == [1e-4, 1e-4, 5e-5, 5e-5, 1e-5, 1e-7, 5e-8]


def test_the_seed_decides_the_run():
    first, again, other = (train(seed=seed).forecast for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_the_test_rows_change_neither_scaler_nor_weights():
    frame = small_frame()
    frame.loc[240:, ["a", "b", "OT"]] *= 7
    clean, changed = train(train_epochs=2), train(frame, train_epochs=2)
    assert_close(changed.model.state_dict(), clean.model.state_dict(), atol=0, rtol=0)
    assert_close(vars(changed.scaler), vars(clean.scaler), atol=0, rtol=0)
    assert changed.metrics["epochs"] == clean.metrics["epochs"]
    assert changed.metrics["test"] != clean.metrics["test"]


def test_early_stopping_reloads_the_best_epoch(monkeypatch):
    two_epochs = train(train_epochs=2)
    losses = iter([3.0, 1.0, 2.0, 1.5, 0.1])
    monkeypatch.setattr(training, "score", lambda *_: {"mse_scaled": next(losses)})
    stopped = train(train_epochs=9, patience=2)
    assert (stopped.metrics["best_epoch"], len(stopped.metrics["epochs"])) == (2, 4)
    assert_close(stopped.model.state_dict(), two_epochs.model.state_dict(), atol=0, rtol=0)


def test_inverse_takes_the_loss_in_the_file_s_units():
    frame = small_frame()[["date", "b"]]
    scaled, inverse = (train(frame, learning_rate=0, inverse=flag) for flag in (False, True))
    for loss in ("train_loss", "validation_loss"):
        ratio = inverse.metrics["epochs"][0][loss] / scaled.metrics["epochs"][0][loss]
        assert ratio == pytest.approx(scaled.scaler.deviation[0] ** 2, rel=1e-5)


@pytest.mark.parametrize(("row", "stage"), [(220, "validation loss"), (260, "test error")])
def test_an_outlier_that_overflows_is_located(row, stage):
    frame = small_frame()
    frame.loc[row, "a"] = 1e37
    with pytest.raises(UserError, match=f"{stage}.*row {row + 1} of the data"):
        train(frame)


def test_the_demo_beats_the_baselines(capsys):
    scores = demo.main(replace(demo.SETTINGS, train_epochs=2)).metrics["test"]
    assert scores["model"]["mse"] < min(scores["linear"]["mse"], scores["seasonal_naive"]["mse"])
    assert "forecast  truth" in capsys.readouterr().out
