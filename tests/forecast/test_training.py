from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from informer_fast.forecast import UserError, finetune
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.training import trainer
from informer_fast.forecast.training.losses import Loss
from informer_fast.forecast.training.process_group import ProcessGroup
from tests.forecast.small import panel, small_frame, tiny_run, windows_for

pytestmark = pytest.mark.usefixtures("workspace", "no_report")
both_models = pytest.mark.parametrize("model", ["hybrid", "informer"])


def assert_same_weights(one, other):
    assert_close(one.network.weights(), other.network.weights(), atol=0, rtol=0)


def test_the_schedules():
    def rates(lradj, epochs):
        return [trainer.learning_rate(Settings(lradj=lradj), epoch) for epoch in epochs]

    assert rates("type1", range(1, 5)) == [1e-4, 1e-4, 5e-5, 2.5e-5]
    assert rates("type2", (1, 2, 3, 4, 5, 20, 21)) == [1e-4, 1e-4, 5e-5, 5e-5, 1e-5, 1e-7, 5e-8]
    assert rates("constant", (1, 30)) == [1e-4, 1e-4]
    cosine = Settings(lradj="cosine", train_epochs=2, learning_rate=1)
    moments = [(1, 0), (1, 19), (2, 0), (2, 999)]
    found = [trainer.learning_rate(cosine, epoch, step, 1000) for epoch, step in moments]
    assert found == pytest.approx([0.05, 1, 0.5, 0], abs=1e-3)


def test_the_seed_decides_the_run_and_the_caller_s_generator_is_left_alone():
    before = torch.get_rng_state()
    runs = [tiny_run(model="informer", seed=seed) for seed in (1, 1, 2)]
    first, again, other = ((run.folder / "pred.npy").read_bytes() for run in runs)
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


@both_models
def test_the_test_rows_change_neither_settings_nor_scaler_nor_scored_weights(model):
    frame = small_frame()
    frame.loc[236:239, ["a", "b", "OT"]] = np.nan
    changed = frame.copy()
    changed.loc[240:, ["a", "b", "OT"]] *= 7
    changed.loc[240:255, ["a", "b", "OT"]] = np.nan
    options = {"model": model, "train_epochs": 2, "target": "OT", "quantiles": [0.2, 0.8]}
    options |= {"seq_len": None} if model == "hybrid" else {}
    options |= {"max_gap": 24}
    one, other = (tiny_run(each, **options) for each in (frame, changed))
    assert_close(one.scored.weights(), other.scored.weights(), atol=0, rtol=0)
    assert_close(vars(one.record.scaler), vars(other.record.scaler), atol=0, rtol=0)
    assert (one.settings, one.metrics["epochs"]) == (other.settings, other.metrics["epochs"])
    assert one.metrics["test"] != other.metrics["test"]


def test_early_stopping_reloads_the_best_epoch(monkeypatch):
    def run_with(losses, **options):
        remaining = iter(losses)
        monkeypatch.setattr(trainer, "validate", lambda *_: next(remaining))
        return tiny_run(model="informer", **options)

    stopped = run_with([3.0, 1.0, 2.0, 1.5, 0.1], train_epochs=9, patience=2)
    assert (stopped.metrics["best_epoch"], len(stopped.metrics["epochs"])) == (2, 4)
    assert_same_weights(stopped, run_with([3.0, 1.0], train_epochs=2))


def test_inverse_takes_the_loss_in_the_file_s_units():
    frame, options = small_frame()[["date", "b"]], {"model": "informer", "learning_rate": 0}
    scaled, inverse = (tiny_run(frame, inverse=flag, **options) for flag in (False, True))
    for loss in ("train_loss", "validation_loss"):
        ratio = inverse.metrics["epochs"][0][loss] / scaled.metrics["epochs"][0][loss]
        assert ratio == pytest.approx(scaled.record.scaler.deviation[0, 0] ** 2, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "errors", "expected"),
    [
        ({"loss": "mse"}, [2], [[4]] * 6),
        ({"loss": "mae"}, [-2], [[2]] * 6),
        ({"horizon_weight": 1}, [1], [[step / 3.5] for step in range(1, 7)]),
        ({"quantiles": [0.1, 0.7]}, [0, 2, -2], [[0, 0.2, 0.6]] * 6),
    ],
)
def test_the_loss_s_terms(options, errors, expected):
    frame = small_frame()[["date", "a", "b"]]
    frame.loc[50:55, "b"] = np.nan
    windows, *_ = windows_for(frame, **options)
    origin = torch.tensor([50])
    forecast = windows.truth(origin)[0][..., None] - torch.tensor(errors)
    terms, count = Loss(windows).terms(forecast, origin)
    assert_close(terms[0, :, 0], torch.tensor(expected).float(), atol=1e-5, rtol=0)
    assert (terms[0, :, 1].abs().sum(), count) == (0, 6)


def test_gradients_are_clipped():
    def gradient_norm(clip_grad):
        windows, train, validation, _ = windows_for(
            small_frame(), model="informer", clip_grad=clip_grad
        )
        network = build_network(windows.settings, windows.schema)
        trainer.Trainer(network, windows, train, validation, ProcessGroup()).step(train[:8])
        return torch.nn.utils.get_total_norm([p.grad for p in network.parameters()]).item()

    assert gradient_norm(0) > 0.1
    assert gradient_norm(0.01) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(("row", "stage"), [(220, "validation loss"), (260, "test error")])
def test_an_outlier_that_overflows_is_located_and_nothing_is_saved(row, stage):
    frame = small_frame()
    frame.loc[row, "a"] = 3e38
    with pytest.raises(UserError, match=f"{stage}.*'a' at 2024-01-1.*row {row + 1} of the data"):
        tiny_run(frame, "run", model="informer")
    assert not list(Path().iterdir())


@both_models
@pytest.mark.parametrize("kind", ["holes", "panel", "monthly", "undated", "constant"])
def test_awkward_tables_train_and_forecast(model, kind):
    frame = small_frame(step="MS" if kind == "monthly" else "h")
    if kind == "holes":
        frame[["a", "OT"]] = frame[["a", "OT"]].mask(
            np.random.default_rng(0).random((300, 2)) < 0.3
        )
        frame.loc[:215, "b"] = np.nan
    frame = {
        "panel": lambda: panel(long=frame, short=frame[:40]),
        "undated": lambda: frame.drop(columns="date"),
        "constant": lambda: frame.assign(b=1e-9),
    }.get(kind, lambda: frame)()
    run = tiny_run(frame, model=model)
    forecast = run.predict(frame)
    assert len(forecast) == (12 if kind == "panel" else 6)
    assert ("b" in forecast) == (kind != "holes")
    assert np.isfinite(forecast[["a", "OT"]]).all(axis=None)
    assert run.evaluate(frame)["test"] == run.metrics["test"]


@pytest.mark.parametrize("model", ["hybrid", "informerstack"])
def test_fine_tuning_leaves_frozen_layers_as_they_are(model, monkeypatch):
    old = tiny_run(model=model, s_layers=[2, 2])
    losses = iter([4.0, 3.0, 2.0, 1.0])
    monkeypatch.setattr(trainer, "validate", lambda *_: next(losses))
    later = small_frame(start="2025-01-01", seed=1)
    new = finetune(old, later, freeze=1, train_epochs=1, device="cpu", say=None)
    before, after = old.network.weights(), new.scored.weights()
    same = {name for name in before if torch.equal(before[name], after[name])}
    first = ("enc_embedding", "attn_layers.0", "conv_layers.0")
    assert {name for name in before if any(part in name for part in first)} <= same
    assert not any(name.endswith("attn_layers.1.norm1.weight") for name in same)
    assert_close(vars(new.record.scaler), vars(old.record.scaler))
    assert new.record.schema.learned_from == [["2024-01-01T00:00:00", "2025-01-10T23:00:00"]]


@both_models
def test_fine_tuning_starts_from_the_run_and_never_validates_worse(model):
    old = tiny_run(model=model, train_epochs=2)
    new = finetune(old.folder, small_frame(), learning_rate=10.0, train_epochs=1, say=None)
    best = min(epoch["validation_loss"] for epoch in old.metrics["epochs"])
    assert new.metrics["epochs"][0]["validation_loss"] == pytest.approx(best, rel=1e-4)
    assert new.metrics["best_epoch"] == 0


def test_fine_tuning_adapts_to_another_scale_and_rhythm():
    old, lines = tiny_run(target="b"), []
    other = small_frame(start="2025-01-01").assign(b=9e4 + 5e3 * np.sin(np.arange(300) * 0.9))
    new = finetune(old, other, train_epochs=1, say=lines.append)
    assert new.metrics["test"]["model"]["mse_scaled"] < 1e-3
    assert any("Scaled 'b' anew" in line for line in lines)


@pytest.mark.parametrize(
    ("options", "cause"), [({"pred_len": 7}, "--pred_len was fixed"), ({"freeze": 3}, "2 encoder")]
)
def test_fine_tuning_refuses_what_the_run_cannot_do(options, cause):
    with pytest.raises(UserError, match=cause):
        finetune(tiny_run(), small_frame(), say=None, **options)
