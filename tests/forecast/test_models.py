"""The default model, its defaults, and the options that every model has."""

from dataclasses import fields

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from informer_fast import demo
from informer_fast.forecast import UserError, train
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.settings import HYBRID_CHOOSES, Settings
from informer_fast.kernels.backends import BACKENDS
from informer_fast.model.attention import SAMPLINGS
from informer_fast.model.embedding import EMBEDDINGS
from informer_fast.model.layers import ACTIVATIONS
from tests.forecast.small import plan_for, small_frame, tiny_run, windows_for

pytestmark = pytest.mark.usefixtures("workspace", "no_report")


def network_for(**options):
    windows, train, *_ = windows_for(small_frame(), **options)
    return build_network(windows.settings, windows.schema).eval(), windows, train[:4]


def test_the_demo_has_a_fifth_less_error_than_the_linear_baseline(capsys):
    scores = demo.main(train_epochs=2).get("test")
    for error in ("mse", "mae"):
        assert scores["model"][error] < 0.8 * scores["linear"][error]
    assert "forecast  truth" in capsys.readouterr().out


def test_a_lagged_non_linear_effect_of_another_column_is_learned():
    frame = small_frame(2000)[["date", "a"]]
    frame["y"] = np.abs(np.roll(frame["a"], 8)) + 0.1 * small_frame(2000, seed=1)["a"]
    options = {"seq_len": 24, "pred_len": 4, "patch_len": 4, "d_model": 32, "batch_size": 32}
    run = train(frame, target="y", train_epochs=4, epoch_steps=80, say=None, **options)
    assert run.metrics["test"]["model"]["mse"] < 0.5 * run.metrics["test"]["linear"]["mse"]


def test_a_constant_column_is_forecast_as_that_constant():
    frame = small_frame().assign(b=1e-9)
    assert (tiny_run(frame).predict(frame)["b"] == 1e-9).all()


@pytest.mark.parametrize(
    ("rows", "step", "pred_len", "seq_len"),
    [(20_000, "h", 24, 336), (20_000, "h", 720, 672), (310, "D", 24, 49), (60, "MS", 12, 36)],
)
def test_the_default_history_suits_the_data(rows, step, pred_len, seq_len):
    assert plan_for(small_frame(rows, step), pred_len=pred_len).record.settings.seq_len == seq_len


def test_the_default_s_work_does_not_grow_with_the_file():
    small, large = (plan_for(small_frame(n)).record.settings for n in (20_000, 200_000))
    assert small == large
    assert 0 < large.epoch_steps * large.train_epochs <= 3000


def test_only_the_listed_defaults_differ_from_the_published_ones():
    frame = small_frame(20_000)
    published, hybrid = (
        plan_for(frame, model=m, target="b").record.settings for m in ("informer", None)
    )
    assert published == Settings(model="informer", target="b", season=24)
    differing = {name for name, value in vars(hybrid).items() if value != getattr(published, name)}
    assert differing - {"model"} == set(HYBRID_CHOOSES)


def test_the_flags_offer_the_model_s_choices():
    choices = {
        setting.name: set(setting.metadata.get("choices", ())) for setting in fields(Settings)
    }
    known = {"embed": EMBEDDINGS, "activation": ACTIVATIONS, "sampling": SAMPLINGS}
    for name, offered in (known | {"backend": ["auto", *BACKENDS]}).items():
        assert choices[name] == set(offered)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pred_length": 3}, "no setting 'pred_length'; try 'pred_len'"),
        ({"pred_len": 2.5}, "--pred_len must be of type int"),
        ({"quantiles": [0.5, 1]}, "--quantiles must be from"),
        ({"patch_len": 25}, r"--patch_len \(25\) cannot exceed"),
        ({"freeze": 1}, "--freeze is for finetune"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(UserError, match=cause):
        tiny_run(**options)


def test_quantiles_cover_their_share_and_follow_the_noise():
    frame = small_frame(3000)[["date", "a"]]
    frame["a"] *= np.where(frame["date"].dt.hour < 12, 0.2, 2)
    options = {"quantiles": [0.9, 0.1, 0.5], "train_epochs": 4, "batch_size": 32, "d_model": 16}
    run = tiny_run(frame, **options)
    assert run.metrics["quantiles"]["coverage"] == pytest.approx([0.1, 0.5, 0.9], abs=0.05)
    quiet, noisy = run.predict(frame[:-22]), run.predict(frame[:-10])
    assert list(quiet) == ["date", "a", "a_q0.1", "a_q0.5", "a_q0.9"]
    widths = [(each["a_q0.9"] - each["a_q0.1"]).mean() for each in (quiet, noisy)]
    assert 0 < 2 * widths[0] < widths[1]


@pytest.mark.parametrize("model", ["hybrid", "informer"])
def test_quantiles_never_cross_whatever_the_weights(model):
    network, windows, origins = network_for(model=model, quantiles=[0.1, 0.4, 0.5, 0.9])
    torch.nn.init.normal_(network.informer.projection.weight)
    assert (network.forecast(windows, origins)[..., 1:].diff() > 0).all()


def test_patches_hold_the_latest_rows_side_by_side():
    network, windows, origins = network_for(model="informer", patch_len=5)
    history, marks, *_ = window = windows.inputs(origins)
    x_enc, enc_marks, _, _ = network.informer_inputs(window)
    assert_close(x_enc, history[:, 4:].reshape(4, 4, 15))
    assert_close(enc_marks, marks[:, [8, 13, 18, 23]])


def test_a_step_s_bias_moves_that_step_alone():
    network, windows, origins = network_for(model="informer", step_bias=True)
    before = network.forecast(windows, origins)
    network.step_bias.data[2] = 1
    moved = (network.forecast(windows, origins) - before).mean((0, 2, 3))
    assert_close(moved, torch.tensor([0.0, 0, 1, 0, 0, 0]))


def test_a_closed_gate_passes_nothing():
    network, windows, origins = network_for(model="informer", gated_decoder=True)
    gate, projection = network.informer.projection
    assert network.forecast(windows, origins).std(0).min() > 0
    gate.bias.data.fill_(-100)
    assert_close(network.forecast(windows, origins)[..., 0], projection.bias.expand(4, 6, 3))


@pytest.mark.parametrize("model", ["hybrid", "informerstack"])
def test_all_options_together_are_trained_saved_and_opened(model):
    options = {"patch_len": 5, "step_bias": True, "gated_decoder": True, "horizon_weight": -0.5}
    run = tiny_run(model=model, quantiles=[0.1, 0.9], use_amp=True, **options)
    assert run.evaluate(small_frame())["test"] == run.metrics["test"]
    assert run.scored.step_bias.any() == (run.metrics["best_epoch"] > 0)
    assert not (run.folder / "checkpoint.pth").exists()
