"""Splits, scaling and windows."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from informer_fast.forecast.data.scaling import Scaler
from informer_fast.forecast.data.splits import (
    rows_since_value,
    split_rows,
    usable_origins,
    window_counts,
)
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.models.hybrid import build_network
from informer_fast.forecast.settings import Settings
from tests.forecast.small import panel, plan_for, small_frame, windows_for


def numbered(rows=40):
    return small_frame(rows)[["date"]].assign(level=np.arange(rows) + 0.5)


def row_numbers(windows, scaled, origins):
    return (windows.unscaled(scaled, origins) - 0.5).round().flatten().tolist()


@pytest.mark.parametrize(
    ("data", "rows", "ends", "windows"),
    [
        ("ETTh1", 17420, (8640, 11520, 14400), [8521, 2857, 2857]),
        ("ETTm2", 69680, (34560, 46080, 57600), [34441, 11497, 11497]),
        ("custom", 1005, (703, 804, 1005), [584, 78, 178]),
    ],
)
def test_the_published_splits(data, rows, ends, windows):
    split = split_rows(rows, data)
    assert split == ends
    assert window_counts([split], [np.zeros(rows)], Settings()).tolist() == [windows]


@pytest.mark.parametrize(
    "options",
    [{}, {"seq_len": 720, "pred_len": 1}, {"seq_len": 48, "pred_len": 720}],
)
def test_too_few_rows_says_how_many_would_do_and_what_would_fit(options):
    options = options | {"model": "informer"}
    with pytest.raises(UserError, match="has 60 rows") as error:
        plan_for(small_frame(60), **options)
    needed = int(re.search(r"need (\d+)", str(error.value))[1])
    plan_for(small_frame(needed), **options)
    with pytest.raises(UserError, match="too few"):
        plan_for(small_frame(needed - 1), **options)
    advice = re.findall(r"--(\w+) (\d+)", str(error.value).rpartition(";")[2])
    plan_for(small_frame(60), **options | {name: int(value) for name, value in advice})


@given(
    st.lists(st.booleans(), min_size=1, max_size=40),
    st.integers(1, 6),
    st.integers(1, 4),
    st.integers(0, 3),
)
def test_usable_windows_match_their_definition(is_known, seq_len, pred_len, max_gap):
    def is_usable(origin):
        rows = range(origin - seq_len, origin + pred_len)
        can_be_filled = all(any(is_known[max(row - max_gap, 0) : row + 1]) for row in rows)
        return can_be_filled and any(is_known[origin : origin + pred_len])

    settings = Settings(seq_len=seq_len, label_len=0, pred_len=pred_len, max_gap=max_gap)
    ages = rows_since_value(np.where(is_known, 1.0, np.nan)[:, None])
    expected = filter(is_usable, range(seq_len, len(is_known) - pred_len + 1))
    assert usable_origins(ages, range(len(is_known)), settings).tolist() == list(expected)


def test_no_window_crosses_a_long_gap():
    frame = numbered(400).drop(range(100, 140))
    windows, train, _, _ = windows_for(frame)
    first, last = (train - 24).numpy(), (train + 5).numpy()
    assert ((last < 140) | (first >= 140)).all()
    assert (first == 140).any()
    assert windows.truth(train)[1].any(1).all()


def test_gaps_that_leave_no_window_are_named_with_the_flag():
    frame = numbered(400).drop(range(265, 315))
    with pytest.raises(UserError, match=r"validation rows hold no window.*--max_gap"):
        windows_for(frame, model="informer")


def test_no_window_crosses_two_series_and_each_has_its_own_scale():
    low, high = numbered(200), numbered(200).assign(level=lambda frame: frame.level + 1000)
    windows, *parts = windows_for(panel(low=low, high=high))
    assert [len(part) for part in parts] == [2 * 111, 2 * 15, 2 * 35]
    origins = torch.cat(parts)
    rows = torch.cat([windows.inputs(origins).history, windows.truth(origins)[0]], dim=1)
    np.testing.assert_allclose(np.diff(windows.unscaled(rows, origins), axis=1), 1, atol=1e-3)
    assert sorted(windows.scaler.mean[:, 0]) == [70, 1070]


def test_one_date_parts_training_from_test_for_all_series():
    frame = numbered(400)
    late = frame[360:].assign(level=lambda frame: frame.level * 1000)
    data = panel(early=frame[:150], whole=frame, middle=frame[200:], late=late)
    windows, *parts = windows_for(data)
    times = [windows.times_of(windows.rows(part, 0, 6).flatten()) for part in parts]
    assert times[0].max() < times[1].min() <= times[1].max() < times[2].min()
    assert windows.schema.learned_from == [["2024-01-01T00:00:00", times[1].max().isoformat()]] * 4
    assert windows.scaler.mean.max() == late["level"][:24].mean()


@pytest.mark.parametrize(
    ("flags", "ends"),
    [
        ({"validation_from": 0.5, "test_from": "0.9"}, (200, 360)),
        ({"validation_from": "2024-01-05", "test_from": "2024-01-11T11:00Z"}, (96, 252)),
        ({"test_from": pd.Timestamp("2024-01-11")}, (210, 240)),
        ({"validation_from": 0.25}, (100, 200)),
        ({"test_from": 240, "time_col": "none"}, (210, 240)),
    ],
)
def test_flags_move_the_split(flags, ends):
    frame = small_frame(400)
    frame["date"] = frame["date"].dt.tz_localize("Europe/Paris")
    assert plan_for(frame, pred_len=6, **flags).record.splits == [(*ends, 400)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"test_from": "2030-01-01"}, "a time between 2024-01-01 00:00:00 and"),
        ({"test_from": "01/10/2024"}, "written like them"),
        ({"validation_from": 0.9, "test_from": 0.5}, "must come before"),
        ({"test_from": 0.99, "model": "informer"}, "test rows are too few.*--test_from"),
        ({"test_from": 0.5, "data": "ETTh1"}, "has its own split"),
    ],
)
def test_a_split_that_cannot_be_is_refused(flags, cause):
    with pytest.raises(UserError, match=cause):
        plan_for(small_frame(), pred_len=6, **flags)


def test_missing_cells_are_filled_from_the_past_and_marked():
    frame = numbered().assign(other=np.arange(40) ** 2.0)
    frame.loc[[0, 11, 12], "level"] = np.nan
    windows, *_ = windows_for(frame, model="informer", seq_len=4, label_len=2, pred_len=3)
    origin = torch.tensor([14])
    history = windows.unscaled(windows.inputs(origin).history, origin)
    np.testing.assert_allclose(history[0, :, 0], [10.5, 10.5, 10.5, 13.5], rtol=1e-6)
    assert windows.values[0, 0] == 0
    assert windows.truth(torch.tensor([10]))[1][0].T.tolist() == [[True, False, False], [True] * 3]


def test_the_scaler_uses_the_population_deviation_and_spares_constant_columns():
    values = np.array([[1.0, 0.1], [3.0, 0.1]] * 3 + [[np.nan, np.nan]])
    scaler = Scaler.fit([values])
    np.testing.assert_array_equal(scaler.scale(values[:6], 0), [[-1, 0], [1, 0]] * 3)
    np.testing.assert_allclose(scaler.unscale(np.array([[[2.0]]]), np.array([0])), [[[2.1]]])


def test_a_series_without_values_or_spread_borrows_from_the_others():
    scaler = Scaler.fit([np.array([[10.0], [30.0]]), np.full((2, 1), 7.0), np.empty((0, 1))])
    assert scaler.mean[:, 0].tolist() == [20, 7, 13.5]
    assert scaler.deviation[:, 0].tolist() == [10, 10, 10]


@pytest.mark.parametrize(("label_len", "padding"), [(2, 0), (0, 1)])
def test_a_published_network_is_given_the_right_rows(label_len, padding):
    sizes = {"seq_len": 4, "label_len": label_len, "pred_len": 3}
    windows, *_ = windows_for(numbered(), model="informer", embed="fixed", padding=padding, **sizes)
    network, origin = build_network(windows.settings, windows.schema), torch.tensor([10])
    x_enc, enc_marks, x_dec, dec_marks = network.informer_inputs(windows.inputs(origin))
    assert row_numbers(windows, x_enc, origin) == enc_marks[0, :, 3].tolist() == [6, 7, 8, 9]
    assert row_numbers(windows, x_dec[:, :label_len], origin) == [8, 9][2 - label_len :]
    assert x_dec[0, label_len:, 0].tolist() == [padding] * 3
    assert dec_marks[0, :, 3].tolist() == list(range(10 - label_len, 13))
    assert row_numbers(windows, windows.truth(origin)[0], origin) == [10, 11, 12]
    beyond_the_file = windows.inputs(torch.tensor([40]))[1]
    assert beyond_the_file[0, -3:, 3].tolist() == [16, 17, 18]


def test_the_hybrid_s_calendar_follows_the_local_clock():
    times = pd.date_range("2024-03-25", periods=300, freq="h", tz="Europe/Paris")
    windows, *_ = windows_for(small_frame().assign(date=times))
    at_noon = windows.marks[np.flatnonzero(times.hour == 12)]
    assert len(at_noon.unique(dim=0)) == 1


def test_values_that_overflow_are_refused():
    with pytest.raises(UserError, match="column 'b'"):
        windows_for(small_frame().assign(b=lambda frame: frame.a * 1e200))


def test_memory_does_not_grow_with_the_windows():
    frame, peaks = small_frame(20_000), []
    for seq_len in (24, 24, 2400):  # the first loads modules
        tracemalloc.start()
        windows, *_ = windows_for(frame, seq_len=seq_len)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert windows.values.shape == (20_006, 3)
    assert peaks[2] < 1.1 * peaks[1]


@pytest.mark.parametrize("hours", [range(9, 17), range(0, 24, 6)])
def test_the_default_history_spans_gaps_that_come_every_day(hours):
    frame = small_frame(2400)
    frame["b"] = frame["b"].where(frame["date"].dt.hour.isin(hours))
    assert plan_for(frame, target="b", gaps="missing").record.settings.seq_len >= 7 * 24


def test_a_horizon_longer_than_the_file_is_refused_with_advice():
    with pytest.raises(UserError, match=r"has 20 rows.*--pred_len 2 would fit"):
        plan_for(small_frame(20, step="MS"))


def test_a_part_without_a_target_is_named_as_the_cause():
    frame = small_frame()
    frame.loc[200:250, "b"] = np.nan
    with pytest.raises(UserError, match="the validation rows have no value to forecast"):
        plan_for(frame, target="b", pred_len=6)
