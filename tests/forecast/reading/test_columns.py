"""Missing codes, row counters, categories, and columns that are asked for by name."""

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions, read_table
from tests.forecast.reading.samples import CLEAN, assert_holds, frame_of, noted

DAYS = pd.date_range("2024-01-01", periods=200)
RANDOM = np.random.default_rng(0)
LEVEL, SALES = RANDOM.normal(100, 8, 200).round(1), RANDOM.poisson(0.4, 200)
WIDE = RANDOM.uniform(0, 1500, 200).round()
ROWS = [5, 50, 51, 120]


def holding(values, cells, rows=ROWS):
    frame = pd.DataFrame({"date": DAYS, "y": values.astype(float)})
    frame.loc[rows, "y"] = cells
    return frame


@pytest.mark.parametrize(
    ("values", "code", "rows"),
    [
        *((LEVEL, code, ROWS) for code in (-200, -1, -99.9, 999.9, 9999, 65535, 1e6)),
        *((LEVEL, code, [5]) for code in (-999, 9.96921e36, -3.4e38)),
        (LEVEL - 100, -200, ROWS),
        (LEVEL, [-999, -999, -9999, -9999], ROWS),
        (WIDE, -200, ROWS),
        (WIDE, -200, list(range(5, 180))),
        (SALES, -999, ROWS),
    ],
)
def test_a_missing_code_is_missing_and_named(values, code, rows):
    table = read_table(holding(values, code, rows))
    assert_holds(table, DAYS, holding(values, np.nan, rows)["y"])
    assert noted(table, "of 'y' (row 5")


@pytest.mark.parametrize(
    ("values", "cells", "rows"),
    [
        (LEVEL, 0, ROWS),
        (LEVEL, 3000, ROWS),
        (LEVEL, [5000, 7000, 6100, 9000], ROWS),
        *((LEVEL, spike, [5]) for spike in (5000, 9999, -500)),
        (WIDE, 1999, ROWS),
        *((SALES, cell, ROWS) for cell in (500, 999, -1)),
        *((np.zeros(200), flag, ROWS) for flag in (1, -1, 100)),
    ],
)
def test_zeros_flags_spikes_and_caps_are_values(values, cells, rows):
    frame = holding(values, cells, rows)
    assert_holds(read_table(frame), DAYS, frame["y"])


def test_a_code_can_be_kept_and_a_later_file_follows():
    frame = holding(LEVEL, -200)
    table = read_table(frame, ReadOptions(keep_values=(-200,)))
    assert_holds(table, DAYS, frame["y"])
    assert_holds(read_table(frame, hints=table.conventions), DAYS, frame["y"])
    later = read_table(frame[:6], hints=read_table(frame).conventions)
    assert_holds(later, DAYS[:6], [*LEVEL[:5], np.nan])


@pytest.mark.parametrize(
    "counter", [range(200), range(1000, 1200), np.delete(range(203), ROWS[1:])]
)
def test_a_row_counter_is_left_out_unless_it_is_asked_for(counter):
    frame = frame_of(DAYS).assign(n=counter)
    assert read_table(frame).columns == read_table(frame[::-1]).columns == ["x"]
    assert noted(read_table(frame), "'n' (it only counts the rows")
    assert read_table(frame, targets=["n"]).columns == ["x", "n"]
    assert read_table(frame, ReadOptions(cols=("x", "n"))).columns == ["x", "n"]


def test_counters_of_a_panel_are_left_out():
    frame = pd.concat(frame_of(DAYS).assign(shop=shop, own=range(200)) for shop in "ab")
    assert read_table(frame.sort_values("date").assign(row=range(400))).columns == ["x"]


def test_text_of_few_values_is_a_category():
    frame = frame_of(DAYS).assign(
        sky=["sun", "rain", "SUN", None, "sun"] * 40,
        event=["", "", "", "", "fair"] * 40,
        remark=[f"day {n}" for n in range(200)],
        source="meter",
    )
    table = read_table(frame.drop(6))
    assert (table.columns, table.find_input("SKY")) == (["x"], "sky")
    assert table.categories == {"sky": ["rain", "sun"], "event": ["", "fair"]}
    expected = [[1, 0, 1, np.nan, 1, 1, np.nan], [0, 0, 0, 0, 1, 0, np.nan]]
    np.testing.assert_array_equal(table.series[0].codes[:7].T, expected)
    with pytest.raises(UserError, match="'sky' cannot be used: it is text"):
        table.find_column("sky")

    later = read_table(frame[:3].assign(sky=["Sun", "hail", "sun"]), hints=table.conventions)
    assert later.categories == table.categories
    np.testing.assert_array_equal(later.series[0].codes.T, [[1, np.nan, 1], [0, 0, 0]])
    assert noted(later, "'hail'")


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_a_wrong_name_is_refused_before_the_rows_are_parsed(tmp_path, monkeypatch, write):
    write(frame_of(DAYS).assign(load=1), tmp_path / "table")
    monkeypatch.delattr(pyarrow.csv, "read_csv")
    monkeypatch.delattr(pyarrow.parquet.ParquetFile, "read")
    with pytest.raises(UserError, match=r"no column 'laod' \(did you mean 'load'"):
        read_table(tmp_path / "table", targets=["laod"])


def test_a_target_may_be_a_row_of_a_table_that_lies_sideways(tmp_path):
    rows = zip(*(row.split(",") for row in CLEAN.split()), strict=True)
    (tmp_path / "table").write_text("\n".join(map(",".join, rows)))
    assert read_table(tmp_path / "table", targets=["load"]).columns == ["OT", "load"]
