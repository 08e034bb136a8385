"""DataFrames, Parquet, workbooks, and sizes."""

import io
import json
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest

import informer_fast
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import memory, read_table
from tests.forecast.reading.samples import CLEAN, DAYS, VALUES, assert_clean, assert_holds, noted

FRAME = pd.read_csv(io.StringIO(CLEAN), parse_dates=["date"])
ROWS = [list(FRAME.columns), *FRAME.astype(object).to_numpy().tolist()]

FRAMES = {
    "typed": FRAME,
    "text": FRAME.astype(str),
    "index": FRAME.set_index("date"),
    "index and column": FRAME.set_index("date", drop=False),
    "unnamed index": FRAME.set_index("date").rename_axis(None),
    "periods": FRAME.set_index("date").to_period("D"),
    "date objects": FRAME.assign(date=FRAME["date"].dt.date),
    "seconds": FRAME.astype({"date": "datetime64[s]"}),
    "nanoseconds": FRAME.astype({"date": "datetime64[ns]"}),
    "shuffled": FRAME.iloc[[3, 1, 4, 0, 2]],
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": FRAME.astype({"OT": "float16", "load": "uint8"}),
    "categories": FRAME.astype("category"),
    "decimals": FRAME.assign(OT=FRAME["OT"].map(Decimal)),
    "bytes beside": FRAME.assign(shape=b"\xff"),
    "lists beside": FRAME.assign(tags=[["a", "b"]] * 5),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_frames_and_parquet(read, frame):
    before = frame.copy()
    assert_clean(read_table(frame))
    pd.testing.assert_frame_equal(frame, before)
    assert_clean(read(frame.to_parquet(), name="table.parquet"))


def test_levels_of_a_frame():
    wide = pd.concat({"a": FRAME.set_index("date"), "b": FRAME.set_index("date")}, axis=1)
    assert read_table(wide).columns == ["a OT", "a load", "b OT", "b load"]
    long = pd.concat({"a": FRAME.set_index("date"), "b": FRAME.set_index("date")}, names=["id"])
    assert [series.name for series in read_table(long).series] == ["a", "b"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"data": [["Report"], [], *([None, *row] for row in ROWS), [None, "Total", 17.5, 150]]},
        {"data": [[*row, None, 99 if i == 2 else None] for i, row in enumerate(ROWS)]},
        {"data": [row.replace(".", ",").split(";") for row in CLEAN.replace(",", ";").split()]},
        {"notes": [["Read me"], ["Version", 2]], "data": ROWS, "empty": []},
    ],
    ids=["plain", "title and total", "side note", "text", "other sheets"],
)
def test_workbooks(read, sheets):
    assert_clean(read(workbook(**sheets), name="table.xlsx"))


def test_a_workbook_with_the_clock_in_its_own_column(read):
    times = pd.date_range("2024-01-01", periods=6, freq="12h")
    rows = [[t.date(), t.time(), "#N/A" if i == 2 else 1.234] for i, t in enumerate(times)]
    table = read(workbook(data=[["Date", "Time", "x"], *rows]))
    assert_holds(table, times, [1.234, 1.234, np.nan, 1.234, 1.234, 1.234])


def test_a_number_in_a_workbook_is_never_in_doubt(read):
    rows = [["date", "x"], *([day, 1.234] for day in DAYS[:4]), [DAYS[4], 5], ["Total", "n/a"]]
    assert_holds(read(workbook(data=rows)), DAYS, [1.234] * 4 + [5])


def test_one_of_several_tables_is_chosen_by_name(read):
    content = workbook(north=ROWS[:4], south=ROWS)
    with pytest.raises(UserError, match=r"'north', 'south' all hold tables.*--sheet"):
        read(content)
    with pytest.raises(UserError, match="no sheet 'east'"):
        read(content, sheet="east")
    table = read(content, sheet="south")
    assert noted(table, "sheet 'south'")
    assert_holds(read(content, table.conventions), DAYS, VALUES)


@pytest.mark.parametrize("content", [CLEAN, FRAME.to_parquet(), workbook(a=ROWS)], ids=range(3))
def test_what_cannot_fit_in_memory_is_refused(read, monkeypatch, content):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100, available=100))
    with pytest.raises(UserError, match="GB of memory"):
        read(content)


@pytest.mark.parametrize(
    ("group", "folder", "limit", "used"),
    [
        ("0::/pod/box", "pod", "memory.max", "anon"),
        ("0::/", "", "memory.max", "anon"),
        ("4:memory:/docker/unmounted", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_a_container_is_seen(tmp_path, monkeypatch, group, folder, limit, used):
    (tmp_path / "pod/box").mkdir(parents=True)
    (tmp_path / "pod/box/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / limit).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"{used} 1000\nfile 3000\nanon_thp 7\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{group}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.memory_limits() == (5000, 4000)


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(UserError, match="is not a file"):
        read_table(tmp_path)


def test_the_description_and_the_hints_are_json(read):
    table = read(CLEAN.replace("2.5", ""), na_values=("x",), timezone="UTC")
    facts = json.loads(json.dumps(table.describe(), allow_nan=False))
    expected = {"start": "2024-02-01T00:00:00", "end": "2024-02-05T00:00:00", "step": "D"}
    expected |= {"rows": 5, "series": 1, "columns": ["OT", "load"], "missing": {"OT": 1, "load": 0}}
    assert {key: facts[key] for key in expected} == expected
    assert facts["conventions"] == table.conventions


@pytest.mark.parametrize(("module", "heavy"), [("reader", "torch"), ("options", "pandas")])
def test_reading_imports_nothing_heavier_than_it_needs(module, heavy):
    # The top package is stood in for, as what it imports is not the reader's doing.
    code = f"""
import sys, types
package = sys.modules["informer_fast"] = types.ModuleType("informer_fast")
package.__path__ = {list(informer_fast.__path__)!r}
import informer_fast.forecast.reading.{module}
assert {heavy!r} not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
