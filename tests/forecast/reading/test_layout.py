"""Separators, encodings, headers and footers."""

import gzip
import re

import numpy as np
import pytest

from informer_fast.forecast.errors import UserError
from tests.forecast.reading.samples import CLEAN, DAYS, VALUES, assert_clean, assert_holds, noted

HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SPELLINGS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "blank lines": CLEAN.replace("\n", "\n\n") + ",,\n  \n",
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "quoted lines": re.sub(r".+", r'"\g<0>"', CLEAN),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"(\d)\.5", r'"\1,5"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "psql": CLEAN.replace(",", " | ").replace("\n", "\n-----+--+--\n", 1) + "(5 rows)\n",
    "aligned": "# " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "declared separator": "sep=;\n" + GERMAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Monthly report, February\n\n" + CLEAN,
    "padded title": "Report;;\n;;\n" + GERMAN,
    "metadata": "Station,Alpha\nExported,2024-03-01\nLatitude,52.1\n" + CLEAN,
    "long metadata": "".join(f"# key {i}: {i}, or so\n" for i in range(90)) + CLEAN,
    "table above": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\n" + CLEAN,
    "groups": ",Sensors,\n" + CLEAN,
    "units": f"{HEADER}\n,°C,kW\n{BODY}",
    "units and kinds": f'"TOA5","CR1000","1","2"\n{HEADER}\nTS,Deg C,Volts\n,Smp,Avg\n{BODY}',
    "widths row": f"{HEADER}\n20d,14n,10s\n{BODY}",
    "total": CLEAN + "Total,17.5,150\n",
    "total without a label": CLEAN + ",17.5,150\n",
    "footer": CLEAN + "\nSource: own data, 2024, as of today, unchecked\n(5 rows affected)\n",
    "subtotals": re.sub(r"(?m)^(?=2024-02-0[35])", "Week 5 total,4,30\n", CLEAN),
    "comment": CLEAN.replace("2024-02-03", "# restarted at 12:00\n2024-02-03"),
    "joined files": CLEAN.replace("2024-02-03", f"{HEADER}\n2024-02-03"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty named column": f"{HEADER},spare\n{BODY}",
    "text column": CLEAN.replace("\n", ',"a, b\nc"\n'),
    "pandas index": "".join(f"{i - 1 if i else ''},{row}\n" for i, row in enumerate(CLEAN.split())),
    "unnamed time": CLEAN.replace("date", ""),
    "other time name": CLEAN.replace("date", "when"),
    "time last": re.sub(r"(?m)^([^,]+),(.*)$", r"\2,\1", CLEAN),
    "newest first": "\n".join([HEADER, *BODY.split()[::-1]]),
    "yahoo": f"Price,OT,load\nTicker,X,X\nDate,,\n{BODY}",
    "sideways": "\n".join(map(",".join, zip(*(r.split(",") for r in CLEAN.split()), strict=True))),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table(read, content):
    assert_clean(read(content))


def test_a_clean_file_has_no_notes(read):
    assert read(CLEAN).notes == []


def test_what_was_left_out_is_said(read):
    table = read("Report\n" + CLEAN.replace("\n", ",note\n") + "Total,17.5,150,\n")
    assert noted(table, "Skipped 1 row above")
    assert noted(table, "line 8: 'Total'")
    assert noted(table, "'note' (it is text)")
    with pytest.raises(UserError, match="'note' cannot be used: it is text"):
        table.find_column("Note")


def test_a_compressed_file_is_unpacked(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), name="table.csv.gz"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_names_keep_their_letters(read, encoding):
    table = read(CLEAN.replace("load", "débit °C €").encode(encoding))
    assert table.columns == ["OT", "débit °C €"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gbk", "销售额"),
        ("big5", "銷售量"),
        ("cp932", "売上データ"),
        ("cp949", "판매량"),
        ("cp1251", "Нагрузка"),
        ("cp1252", "Größe"),
        ("cp1252", "£"),
    ],
)
def test_a_code_page_is_found_from_one_name(read, encoding, name):
    table = read((CLEAN.replace("load", name) + BODY * 99).encode(encoding))
    assert table.columns == ["OT", name]
    assert noted(table, "--encoding")


def test_another_code_page_is_given_once(read):
    content = CLEAN.replace("load", "sprzedaż").encode("cp1250")
    table = read(content, encoding="cp1250")
    assert table.columns == read(content, table.conventions).columns == ["OT", "sprzedaż"]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (BODY, ["column 2", "column 3"]),
        ("date,0,1\n" + BODY, ["0", "1"]),
        ("date,2023,2024\n" + BODY, ["2023", "2024"]),
        ("date,a,a\n" + BODY, ["a (column 2)", "a (column 3)"]),
        (",North,South\ndate,load,load\n" + BODY, ["North load", "South load"]),
        ("Date,Wind,\n,mean,gust\n" + BODY, ["mean", "gust"]),
    ],
)
def test_names_from_unusual_headers(read, content, columns):
    table = read(content)
    assert table.columns == columns
    assert_holds(table, DAYS, VALUES)


@pytest.mark.parametrize(
    "header", ["Price,a,a,b,b\nTicker,x,y,x,y\nDate,,,,", ",a,,b\ndate,x,y,x,y"]
)
def test_two_rows_that_both_repeat_give_the_names_together(read, header):
    table = read(header + "\n" + BODY.replace("\n", ",1,2\n"))
    assert table.columns == ["a x", "a y", "b x", "b y"]


@pytest.mark.parametrize(
    "content",
    [
        "load\n1.5\n\n0.5\n7.5\n",
        "load\n1,5\nNA\n0,5\n7,5\n",
        '"load, kW"\n"1,5"\n"NA"\n"0,5"\n"7,5"\n',
        "Energy use\n1.5\nNA\n0.5\n7.5\nTotal\n",
        "1.5\nNA\n0.5\n7.5\n",
    ],
)
def test_a_single_column(read, content):
    table = read(content)
    assert (table.step, table.time_columns) == (None, [])
    assert_holds(table, range(4), [1.5, np.nan, 0.5, 7.5])


@pytest.mark.parametrize(
    ("times", "step"),
    [("2001,2002,2003", "YS"), ("1/30/20,1/31/20,2/1/20", "D"), ("d_1,d_2,d_3", "")],
)
def test_times_along_the_header(read, times, step):
    table = read(f"name,unit,{times}\nChad,t,1,2,4\nPeru,t,5,6,9\n")
    assert (table.columns, (table.step or "")[:2]) == (["Chad", "Peru"], step)
    assert table.series[0].values.tolist() == [[1, 5], [2, 6], [4, 9]]


@pytest.mark.parametrize("header", ["date,2001,2002,2003", "date,t1,t2,t3"])
def test_names_like_times_beside_real_times_are_names(read, header):
    assert read(header + "\n" + BODY.replace("\n", ",7\n")).columns == header.split(",")[1:]


def test_flags_override_the_layout(read):
    content = "date~a~b\n" + CLEAN.replace(",", "~")
    assert_clean(read(content, sep="~", skip_rows=1))
    assert read(CLEAN, cols=("LOAD", "OT")).columns == ["load", "OT"]


def test_a_short_row_has_missing_cells(read):
    table = read(CLEAN.replace(",30", ""))
    assert table.describe()["missing"] == {"OT": 0, "load": 1}
    assert noted(table, "line 4")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.replace(".", ","), {}, "line 2 has 4 cells, but the header names 3"),
        (CLEAN.replace("3.5", "3,5"), {}, "line 4 has 4 cells"),
        (CLEAN.replace("\n", ",\n").replace("3.5", "3,5"), {}, "line 4 has 5 cells"),
        (CLEAN.replace("\n", ",a\n").replace("30,a", '30,"a'), {}, "line 4 opens a quote"),
        (CLEAN.replace("2024-02-03", "date,load,OT\n2024-02-03"), {}, "line 4 is a second header"),
        ('{"date": "2024-01-01", "x": 1}\n', {}, "it is JSON"),
        ("", {}, "it is empty"),
        ("date,OT\n", {}, "no rows"),
        ("date,note\n2024-01-01,a\n2024-01-02,b\n", {}, "no column of numbers.*'note'"),
        (bytes(range(256)) * 9, {}, "not text"),
        (b"PK\3\4 broken", {}, "not a workbook"),
        (b"PAR1 broken", {}, "cannot be read"),
        (CLEAN.replace("load", "é").encode("cp1252"), {"encoding": "utf-8"}, "right --encoding"),
        (CLEAN, {"encoding": "klingon"}, "not a known encoding"),
        (CLEAN, {"sep": "ab"}, "--sep must be"),
        (CLEAN, {"skip_rows": 9}, "no rows"),
        (CLEAN, {"cols": ("x",)}, "no column 'x'"),
        (CLEAN, {"cols": ("OT", "ot")}, "twice"),
        (CLEAN, {"cols": ("date",)}, "it gives the time"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, options, cause):
    with pytest.raises(UserError, match=f"table.csv: .*{cause}"):
        read(content, **options)
