import re

import numpy as np
import pandas as pd
import pytest
import torch

from informer_fast.forecast import baselines
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.scores import forecast_all, score
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.windows import Scaler, Windows, split_rows
from tests.forecast.small import as_table, small_frame, tiny_settings


def unscaled_windows(frame, **changes):
    width = frame.shape[1] - 1
    scaler = Scaler(np.zeros(width), np.ones(width))
    return Windows(as_table(frame), scaler, tiny_settings(**changes), "h", torch.device("cpu"))


@pytest.mark.parametrize(
    ("data", "rows", "ends", "windows"),
    [
        ("ETTh1", 17420, (8640, 11520, 14400), [8521, 2857, 2857]),
        ("ETTm2", 69680, (34560, 46080, 57600), [34441, 11497, 11497]),
        ("custom", 1005, (703, 804, 1005), [584, 78, 178]),
    ],
)
def test_the_published_splits(data, rows, ends, windows):
    split = split_rows(rows, Settings(data=data))
    assert split == ends
    assert [len(part) for part in split.origins(Settings())] == windows


@pytest.mark.parametrize(("seq_len", "pred_len"), [(96, 24), (720, 1), (48, 720)])
def test_too_few_rows_says_how_many_would_do(seq_len, pred_len):
    settings = Settings(seq_len=seq_len, pred_len=pred_len)
    with pytest.raises(UserError, match="has 20 rows") as error:
        split_rows(20, settings)
    needed = int(re.search(r"need (\d+)", str(error.value))[1])
    assert all(split_rows(needed, settings).origins(settings))
    with pytest.raises(UserError):
        split_rows(needed - 1, settings)


def test_the_scaler_uses_the_population_deviation_and_spares_constant_columns():
    values = np.array([[1.0, 0.1], [3.0, 0.1]] * 3)
    scaler = Scaler.fit(values)
    np.testing.assert_allclose(scaler.scale(values), [[-1, 0], [1, 0]] * 3, atol=1e-12)
    np.testing.assert_allclose(scaler.unscale(np.array([[2.0]])), [[2.1]])


@pytest.mark.parametrize(("label_len", "padding"), [(2, 0), (0, 1)])
def test_a_window_holds_the_right_rows(label_len, padding):
    frame = small_frame(20)[["date"]].assign(row=range(20))
    sizes = {"seq_len": 4, "label_len": label_len, "pred_len": 3}
    windows = unscaled_windows(frame, embed="fixed", padding=padding, **sizes)
    origin = torch.tensor([10])
    x_enc, enc_marks, x_dec, dec_marks = windows.model_inputs(origin)
    assert x_enc.flatten().tolist() == enc_marks[0, :, 3].tolist() == [6, 7, 8, 9]
    assert x_dec.flatten().tolist() == [8, 9][2 - label_len :] + [padding] * 3
    assert dec_marks[0, :, 3].tolist() == list(range(10 - label_len, 13))
    assert windows.truth(origin).flatten().tolist() == [10, 11, 12]
    beyond_the_file = windows.model_inputs(torch.tensor([20]))[3]
    assert beyond_the_file[0, -3:, 3].tolist() == [20, 21, 22]


def test_values_that_overflow_are_refused():
    with pytest.raises(UserError, match="column 'b'"):
        unscaled_windows(small_frame().assign(b=1e200))


def test_seasonal_naive_repeats_the_last_season():
    windows = unscaled_windows(small_frame(20)[["date"]].assign(row=range(20)))
    forecast = baselines.seasonal_naive(windows, 4)(torch.tensor([10]))
    assert forecast.flatten().tolist() == [6, 7, 8, 9, 6, 7]


def test_the_linear_baseline_extends_waves_and_trends():
    frame, steps = small_frame(), np.arange(300)
    frame = pd.DataFrame({"date": frame["date"], "wave": 5 + np.sin(steps / 3), "line": steps / 50})
    windows = unscaled_windows(frame)
    train, validation, test = split_rows(300, windows.settings).origins(windows.settings)
    forecast = forecast_all(baselines.linear(windows, train, validation), windows, test)
    np.testing.assert_allclose(forecast, forecast_all(windows.truth, windows, test), atol=1e-4)


def test_the_linear_baseline_is_penalised_when_fitting_would_be_overfitting():
    windows = unscaled_windows(small_frame()[["date", "a"]], seq_len=100)
    train, validation, test = split_rows(300, windows.settings).origins(windows.settings)
    forecast = forecast_all(baselines.linear(windows, train, validation), windows, test)
    assert forecast.std() < 0.3  # of white noise with deviation 1


def test_scores_cover_every_window_in_both_units():
    windows = unscaled_windows(small_frame()[["date", "a", "OT"]], batch_size=4)
    scaler = Scaler(np.zeros(2), np.array([10.0, 1.0]))

    def wrong_in_the_last_window(origins):
        return windows.truth(origins) + (origins == 34)[:, None, None] * torch.tensor([2.0, -4.0])

    scores = score(wrong_in_the_last_window, windows, range(30, 35), scaler)
    expected = {"mse": 208 / 5, "mae": 12 / 5, "mse_scaled": 10 / 5, "mae_scaled": 3 / 5}
    assert scores == pytest.approx(expected)
