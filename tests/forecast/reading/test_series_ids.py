import numpy as np
import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions, read_table

DAYS = pd.date_range("2024-01-01", periods=30)


def panel(column="place", labels=("Oslo", "Rome"), shifts=("0h", "0h"), times=DAYS):
    sky = np.random.default_rng(0).choice(["sun", "rain", "fog"], (len(labels), len(times)))
    parts = [
        pd.DataFrame({"sky": sky[i], column: label, "date": times + pd.Timedelta(shifts[i % 2])})
        for i, label in enumerate(labels)
    ]
    return pd.concat(parts, ignore_index=True).assign(x=lambda frame: frame.index / 2)


def assert_series(table, column, names):
    assert (table.id_column, table.columns) == (column, ["x"])
    assert [series.name for series in table.series] == names
    values = np.concatenate([series.values[:, 0] for series in table.series])
    np.testing.assert_array_equal(values, np.arange(len(values)) / 2)


@pytest.mark.parametrize(
    ("column", "labels"),
    [("place", ["Oslo", "Rome"]), ("store", [2, 10]), ("k", [7, 9]), ("iso", ["DE", "NA"])],
)
@pytest.mark.parametrize("order", [None, "date", "sky"])
def test_stacked_series_are_found_in_any_order(read, column, labels, order):
    frame = panel(column, labels)
    table = read((frame.sort_values(order) if order else frame).to_csv(index=False))
    assert_series(table, column, list(map(str, labels)))
    assert all(list(series.times) == list(DAYS) for series in table.series)


@pytest.mark.parametrize("shift", ["5h", "12h", "20D", "29D", "100D"])
def test_series_need_not_share_their_times(shift):
    table = read_table(panel("sensor", shifts=("0h", shift)))
    assert_series(table, "sensor", ["Oslo", "Rome"])
    assert list(table.series[1].times) == list(DAYS + pd.Timedelta(shift))


def test_weeks_may_end_on_different_days():
    table = read_table(
        panel("site", shifts=("0h", "2D"), times=pd.date_range("2024", None, 9, "W"))
    )
    for series in table.series:
        assert table.future_times(series, 1)[0] == series.times[-1] + pd.Timedelta("7D")


def test_two_columns_may_name_a_series():
    frame = panel("item", [1, 2, 1, 2]).assign(store=np.repeat([1, 2], 60))
    frame = frame[["date", "store", "item", "x"]]
    names = ["1+1", "1+2", "2+1", "2+2"]
    assert_series(table := read_table(frame), "store+item", names)
    assert (table.id_columns, table.series[1].ids) == (["store", "item"], ("1", "2"))
    assert_series(read_table(frame, ReadOptions(id_col="Store+Item")), "store+item", names)


def test_decimal_commas_beside_text_do_not_separate(read):
    assert_series(
        read(panel().to_csv(index=False, sep=";", decimal=",")), "place", ["Oslo", "Rome"]
    )


def test_a_later_file_may_hold_one_series():
    frame = panel("store", [1, 2])
    later = frame[:30].rename(columns={"store": "Store"})
    assert_series(read_table(later, hints=read_table(frame).conventions), "Store", ["1"])


def test_overlapping_exports_of_a_panel():
    assert_series(read_table(pd.concat([panel(), panel()[10:50]])), "place", ["Oslo", "Rome"])


def test_labels_are_joined_unless_they_share_times():
    frame = panel()
    frame.loc[3, "place"], frame.loc[40, "place"] = "OSLO", " Rome."
    assert_series(read_table(frame), "place", ["Oslo", "Rome"])
    assert_series(read_table(panel(labels=["A", "a"])), "place", ["A", "a"])


def test_a_changing_label_does_not_split_one_series():
    frame = panel(labels=["Oslo"], times=pd.date_range("2024", periods=200, freq="h"))
    frame["weather_id"] = np.random.default_rng(0).choice([500, 800, 801], 40).repeat(5)
    frame["weekday"] = frame["date"].dt.day_name()
    table = read_table(pd.concat([frame.drop([50, 51]), frame[7:8].assign(sky="hail", x=0)]))
    assert (table.id_column, table.columns) == (None, ["x", "weather_id"])


def test_a_file_that_was_pasted_twice_is_one_series():
    frame = panel(labels=["Oslo"]).assign(sky=["sun", "rain"] * 15)
    assert_series(read_table(pd.concat([frame, frame])), None, [None])


def test_the_name_of_the_time_zone_is_no_id():
    times = pd.date_range("2024-11-02", periods=99, freq="h", tz="America/New_York")
    frame = panel(labels=["Oslo"], times=times.tz_localize(None)).assign(tz_cd=times.strftime("%Z"))
    assert_series(read_table(frame), None, [None])


def test_a_measured_time_of_day_does_not_refine_the_date():
    frame = panel()
    frame.insert(3, "sunrise", [f"06:{minute:02}" for minute in range(60)])
    assert list(read_table(frame).series[1].times) == list(DAYS)


def test_series_without_dates():
    table = read_table(panel("unit", [1, 2]).drop(columns="date"))
    assert_series(table, "unit", ["1", "2"])
    assert list(table.series[1].times) == list(range(30))


def test_periods_of_a_day_are_not_taken_for_series():
    frame = panel("slot", range(1, 49)).sort_values("date")
    with pytest.raises(UserError, match="--id_col"):
        read_table(frame)
    assert len(read_table(frame, ReadOptions(id_col="slot")).series) == 48


def test_the_id_can_be_turned_off():
    table = read_table(panel(), ReadOptions(id_col="none", repeats="sum"))
    assert [series.values[0, 0] for series in table.series] == [15]


def test_a_row_without_a_label_is_refused():
    frame = panel()
    frame.loc[5, "place"] = None
    with pytest.raises(UserError, match="row 5 names no series in column 'place'"):
        read_table(frame)
