import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from tests.forecast.reading.samples import noted

NAN = np.nan


def column_of(cells, separator=";", beside="7"):
    days = pd.date_range("2024-01-01", periods=len(cells)).strftime("%Y-%m-%d")
    rows = [("date", "x", "y"), *((d, f'"{c}"', beside) for d, c in zip(days, cells, strict=True))]
    return "\n".join(map(separator.join, rows))


def assert_values(table, expected):
    np.testing.assert_array_equal(table.series[0].values[:, 0], expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12.25", "1,234,567"], [1234.5, 12.25, 1234567]),
        (["1.234,5", "12,25", "1.234"], [1234.5, 12.25, 1234]),
        (["1.234", "1.234.567", "12"], [1234, 1234567, 12]),
        (["1\u00a0234,5", "12\u202f000", "3"], [1234.5, 12000, 3]),
        (["1'234.5", "12\u2019000", "3"], [1234.5, 12000, 3]),
        (["12,34,567", "1,000", "3"], [1234567, 1000, 3]),
        (["0,123", "1,234", "2"], [0.123, 1.234, 2]),
        (["1,5E+03", "-,5", "+2"], [1500, -0.5, 2]),
        (["$1,200.50", "($3.00)", "-$4"], [1200.5, -3, -4]),
        (["1.200,50 €", "3,00 €", "0"], [1200.5, 3, 0]),
        (["5.5%", "-0.5%", "100%"], [5.5, -0.5, 100]),
        (["12.5 kWh", "3 kWh", "-"], [12.5, 3, NAN]),
        (["293.9K", "NA", "280K"], [293.9, NAN, 280]),
        (["1.5M", "2M"], [1.5, 2]),
        (["$1.5M", "$2M"], [1.5e6, 2e6]),
        (["1.25K", "3.4M", "950"], [1250, 3.4e6, 950]),
        (["\u22121.5", "2.5-", "\uff13"], [-1.5, -2.5, 3]),
        (["True", "false", ""], [1, 0, NAN]),
        (["1.5", "NA", "n/a", "#DIV/0!", "NULL", "?", "--", "nan", "."], [1.5, *[NAN] * 8]),
        (["1.5", "inf", "-Infinity", "1e999"], [1.5, NAN, NAN, NAN]),
        (["1,5", "inf", "2,5"], [1.5, NAN, 2.5]),
        (["0.1234567890123456789", "1e-320", "3"], [0.1234567890123456789, 1e-320, 3]),
    ],
)
def test_spellings_of_numbers(read, cells, expected):
    assert_values(read(column_of(cells)), expected)


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "first"),
    [
        (["1.234", "987"], ";", "0,5", 1234),
        (["1.234", "987"], ";", "0.5", 1.234),
        (["1,234", "987"], ";", "0,5", 1.234),
        (["1.234", "987"], ",", "7", 1.234),
        (["1,234", "987"], ",", "7", 1234),
        (["1,234", "2,345"], ",", "0.5", 1234),
        (["1.234", "2.345"], "\t", "7", 1.234),
    ],
)
def test_the_rest_of_the_file_settles_a_doubtful_mark(read, cells, separator, beside, first):
    assert read(column_of(cells, separator, beside)).series[0].values[0, 0] == first


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1.234", "987"], ";"), (["1,234", "2,345"], ";"), (["1,234", "2,345"], ",")],
)
def test_a_mark_that_nothing_settles_needs_the_flag_once(read, cells, separator):
    content = column_of(cells, separator)
    with pytest.raises(UserError, match=r"line 2: '1.234' in column 'x'.*--decimal"):
        read(content)
    mark, other = cells[0][1], {".": ",", ",": "."}[cells[0][1]]
    assert read(content, decimal=mark).series[0].values[0, 0] == 1.234
    table = read(content, decimal=other)
    assert read(content, table.conventions).series[0].values[0, 0] == 1234


@pytest.mark.parametrize("typo", ["about 5", "12o", "1..5", "3,5", "<0.1", "error", "5 MW"])
def test_a_rare_typo_is_missing_and_named(read, typo):
    table = read(column_of(["1.5"] * 150 + [typo]))
    assert_values(table, [1.5] * 150 + [NAN])
    assert noted(table, f"line 152: {typo!r} in column 'x'")


def test_frequent_words_among_numbers_need_a_decision(read):
    content = column_of(["1.5", "Calm", "2.5"])
    with pytest.raises(UserError, match=r"line 3: 'Calm' in column 'x'.*--na_values.*--cols"):
        read(content)
    table = read(content, na_values=("calm",))
    assert_values(read(content, table.conventions), [1.5, NAN, 2.5])
    assert read(content, cols=("y",)).columns == ["y"]


def test_mixed_units_are_refused(read):
    with pytest.raises(UserError, match="'1 MW'"):
        read(column_of(["900 kW", "950 kW", "1 MW"]))


def test_a_code_for_missing_can_be_given(read):
    assert_values(read(column_of(["1.5", "-1.0", "2.5"]), na_values=("-1",)), [1.5, NAN, 2.5])


def test_a_later_file_reads_a_suffix_as_the_first_did(read):
    kelvin, thousands = read(column_of(["293.9K", "280K"])), read(column_of(["1.5K", "950"]))
    assert noted(kelvin, "unit 'K'")
    assert_values(read(column_of(["290K", "291K", "292"]), kelvin.conventions), [290, 291, 292])
    assert_values(read(column_of(["1.5K", "2K"]), thousands.conventions), [1500, 2000])


def test_no_marks_for_missing_on_request(read):
    with pytest.raises(UserError, match="'NA'"):
        read(column_of(["1.5", "NA", "2.5"]), na_values=("none",))


def test_a_constant_column_is_kept_and_named(read):
    table = read(column_of(["1", "2"]))
    assert table.columns == ["x", "y"]
    assert noted(table, "never change: 'y'")
