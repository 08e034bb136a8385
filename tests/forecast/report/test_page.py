"""What needs no browser: sizes, axes and thinning."""

import os
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from informer_fast.forecast.report import render_report
from informer_fast.forecast.report.axes import time_ticks, value_axis
from informer_fast.forecast.report.chart import HEIGHT, line_chart
from informer_fast.forecast.report.forecasts import window_label
from tests.forecast.report.examples import attention_map, report, window


@pytest.mark.parametrize(
    ("n_columns", "seq_len", "pred_len"), [(7, 2048, 720), (321, 336, 96), (321, 2048, 720)]
)
def test_the_page_stays_small(n_columns, seq_len, pred_len):
    maps = [attention_map("Layer", seq_len, heads=2, n_selected=40)] * 4
    data = report(n_columns, 12, seq_len, pred_len, attention=maps)
    page = render_report(replace(data, future=data.windows))
    assert len(page.encode()) < 3e6


def test_columns_and_heads_past_the_limits_are_counted_and_the_target_is_kept():
    maps = [attention_map("Layer", 8, heads=20, n_selected=2)]
    page = render_report(report(1200, 1, 8, 2, target="meter 1199", attention=maps))
    assert page.count("<template") == 1000
    assert "selected>meter 1199<" in page
    assert "all 1,200 columns" in page
    assert page.count("<img") == 16
    assert "first 16 of 20 heads" in page


def test_the_same_data_gives_the_same_page():
    assert render_report(report()) == render_report(report())


def test_a_file_name_that_is_not_utf8_can_be_saved():
    assert b"caf?.csv" in render_report(report(title=os.fsdecode(b"caf\xe9.csv"))).encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_degenerate_numbers_break_no_chart(value):
    data = report(n_windows=1)
    [only] = data.windows
    filled = only.history, only.truth, only.forecast, only.quantiles, data.attention[0].weights
    for array in (*filled, *data.horizon_errors.values()):
        array[...] = value
    paths = re.findall(r' d="([^"]*)"', render_report(data))
    assert paths
    assert all(re.fullmatch(r"[MHVZlh\d .-]*", path) for path in paths)


@given(st.lists(st.floats(-1e30, 1e30).map(lambda x: round(x, 30)), min_size=1, max_size=3))
def test_an_axis_holds_its_values_and_its_labels_are_true(values):
    axis = value_axis(np.array(values))
    slack = (axis.high - axis.low) / HEIGHT
    assert axis.low - slack < min(values) <= max(values) < axis.high + slack
    assert 2 <= len(axis.labels) <= 7
    read = [float(label.replace(",", "")) for label in axis.labels]
    assert read == pytest.approx(np.linspace(axis.low, axis.high, len(read)), rel=0, abs=slack)


@pytest.mark.parametrize(
    ("step", "zone", "labels", "start"),
    [
        ("s", None, ["22:00:01", "22:00:13"], "2024-03-29 22:00:48"),
        ("5min", None, ["23:00", "00:00"], "2024-03-30 02:00"),
        ("h", "Europe/Berlin", ["30 Mar", "31 Mar"], "2024-03-31 23:00+02:00"),
        ("B", None, ["Apr 2024", "May 2024"], "2024-06-05"),
        ("MS", None, ["2025", "2026"], "2028-04-01"),
    ],
)
def test_times_are_labelled_to_suit_the_step(step, zone, labels, start):
    daily = step in ("B", "MS")
    times = pd.date_range("2024-03-29 22:00", periods=60, freq=step, tz=zone, normalize=daily)
    assert list(time_ticks(times).values())[:2] == labels
    assert window_label(replace(window(seq_len=48, pred_len=12), times=times)) == start


@given(
    arrays(float, st.integers(30, 300), elements=st.floats(0, 9, width=16) | st.just(np.nan)),
    st.integers(2, 40),
)
def test_thinning_keeps_the_extremes(values, most_points):
    def heights(**options):
        paths = [path for _, path in line_chart([("a", values)], {}, **options).paths]
        pieces = "".join(paths).replace("h0", "").split("M")[1:]
        moves = [np.array(re.findall(r"-?\d+", piece), int)[1::2] for piece in pieces]
        return [y for piece in moves for y in piece.cumsum()]

    thin, whole = heights(most_points=most_points), heights()
    assert len(thin) <= most_points + 3
    assert sorted(thin)[:1] + sorted(thin)[-1:] == sorted(whole)[:1] + sorted(whole)[-1:]


def test_thinning_keeps_a_gap_of_one_row():
    values = np.sin(np.arange(5000.0))
    values[2501] = np.nan
    [(_, path)] = line_chart([("a", values)], {}, most_points=100).paths
    assert path.count("M") == 2
