import re

import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.table import read_table
from tests.forecast.small import small_frame

CLEAN = """\
date,OT,load
2024-02-01,1.5,10
2024-02-02,2.5,20
2024-02-03,3.5,30
2024-02-04,4.5,40
2024-02-05,5.5,50
"""
DAY_FIRST = re.sub(r"(2024)-(\d+)-(\d+)", r"\3/\2/\1", CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Settings(**settings))

    return read


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", "\n\n") + ",,\n  \n", {}),
        (CLEAN.replace("2024-02-0", "2024/2/"), {}),
        (CLEAN.replace("2024-02-0", "2024020"), {}),
        (CLEAN.replace("date", "when"), {}),
        (DAY_FIRST, {"date_format": "%d/%m/%Y"}),
        (CLEAN.replace("\n", ",note\n"), {"cols": ("load", "OT")}),
        ("".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.split()), {}),
    ],
)
def test_spellings_of_one_table(read, content, settings):
    table = read(content, **settings)
    assert list(table.times) == list(pd.date_range("2024-02-01", "2024-02-05"))
    assert (table.step, table.columns, table.targets) == ("D", ["load", "OT"], ["load", "OT"])
    assert table.values.tolist() == [[10, 1.5], [20, 2.5], [30, 3.5], [40, 4.5], [50, 5.5]]


def test_utc_offsets_are_taken_at_that_of_the_first_row(read):
    stamps = ["01:00+01:00", "03:00+02:00", "04:00+02:00"]
    table = read("date,x\n" + "".join(f"2024-03-31T{stamp},1\n" for stamp in stamps))
    assert list(table.times) == list(pd.date_range("2024-03-31 01:00", periods=3, freq="h"))


@pytest.mark.parametrize("step", ["10s", "15min", "B", "W-SUN", "MS", "ME"])
def test_the_step_is_found(read, step):
    assert read(small_frame(30, step).to_csv(index=False)).step == step


@pytest.mark.parametrize(
    ("settings", "columns", "targets"),
    [
        ({"features": "S"}, ["OT"], ["OT"]),
        ({"features": "MS", "target": "a"}, ["b", "OT", "a"], ["a"]),
        ({"features": "MS", "cols": ("b",)}, ["b", "OT"], ["OT"]),
        ({"cols": ("b", "a")}, ["b", "a"], ["b", "a"]),
    ],
)
def test_features_choose_the_columns(read, settings, columns, targets):
    frame = small_frame(5)
    table = read(frame.to_csv(index=False), **settings)
    assert (table.columns, table.targets) == (columns, targets)
    np.testing.assert_allclose(table.values, frame[columns])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (DAY_FIRST, r"line 2: '01/02/2024'.*--date_format"),
        (CLEAN.replace("02-04", "02-03"), "line 5 repeats the time 2024-02-03"),
        (CLEAN.replace("02-04", "01-04"), "line 5: .* sort the rows"),
        (CLEAN.replace("02-05", "02-07"), "not evenly spaced: line 6 "),
        (CLEAN.replace("02-01", "01-01"), "not evenly spaced: line 3 "),
        ("count,x\n4932,1\n8100,2\n1207,3\n", "line [24]: "),
        (CLEAN.replace("2024-02-03", ""), "line 4 has no time"),
        (CLEAN + "Total,17.5,150\n", "line 7: 'Total'"),
        (CLEAN.replace("\n", "\n\n", 1).replace("30", ""), "line 5: .*'load' is missing"),
        (CLEAN.replace("30", "NA"), "line 4: .*'load' is missing"),
        (CLEAN.replace("30", "inf"), "line 4: .*'inf', not a finite number"),
        (CLEAN.replace("30", '"1,030"'), "line 4: .*'1,030', not a finite number"),
        (CLEAN.replace("\n", ",True\n"), "line 2: .*'True', not a finite number.*--cols"),
        (CLEAN.replace(".", ","), "do not all fit the header.*line 2"),
        (CLEAN.replace("3.5", "3,5"), "do not all fit the header.*line 4"),
        (CLEAN.replace(",", ";"), "separated by commas"),
        ("Monthly report\n" + CLEAN, "header on line 1"),
        (CLEAN.split("\n", 1)[1], "line 1 must name the columns"),
        (CLEAN.replace("load", "OT"), "two columns are named 'OT'"),
        (CLEAN.replace("\n", ",\n"), "column 4 has no name"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("load", "débit").encode("latin-1"), "UTF-8"),
        ("", "line 1 is empty"),
        ("date,OT\n", "0 rows"),
    ],
)
def test_an_unclean_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@pytest.mark.parametrize("step", ["MS", "B"])
def test_a_gap_is_located_among_uneven_steps(read, step):
    with pytest.raises(UserError, match="not evenly spaced: line 19 "):
        read(small_frame(40, step).drop(17).to_csv(index=False))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"target": "Load"}, "no column 'Load'; --target may name 'OT', 'load'"),
        ({"cols": ("x",)}, "no column 'x'; --cols"),
        ({"cols": ("OT", "OT")}, "twice"),
        ({"date_format": "mixed"}, "--date_format must look like"),
        ({"date_format": "%Q"}, "--date_format '%Q' is not valid"),
        ({"date_format": "%d%d"}, "--date_format '%d%d' is not valid"),
        ({"date_format": "%d/%m/%Y"}, "line 2: .* does not match"),
    ],
)
def test_settings_that_do_not_fit_the_file_are_refused(read, settings, cause):
    with pytest.raises(UserError, match=cause):
        read(CLEAN, **settings)
