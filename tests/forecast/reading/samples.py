"""Small tables whose right reading is known."""

import numpy as np
import pandas as pd

CLEAN = """\
date,OT,load
2024-02-01,1.5,10
2024-02-02,2.5,20
2024-02-03,3.5,30
2024-02-04,4.5,40
2024-02-05,5.5,50
"""
DAYS = pd.date_range("2024-02-01", "2024-02-05")
VALUES = [[1.5, 10], [2.5, 20], [3.5, 30], [4.5, 40], [5.5, 50]]


def stamped(stamps, header="date"):
    """A file with these cells as its times, and a value that counts the rows in halves."""
    return f"{header},x\n" + "".join(f"{stamp},{i / 2}\n" for i, stamp in enumerate(stamps))


def frame_of(times):
    return pd.DataFrame({"date": times, "x": np.arange(len(times)) / 2})


def assert_holds(table, times, values=None):
    """The table is one series on these times, by default with the values of `stamped`."""
    (series,) = table.series
    assert list(series.times) == list(times)
    expected = np.arange(len(times))[:, None] / 2 if values is None else values
    np.testing.assert_array_equal(series.values, np.reshape(expected, series.values.shape))


def assert_clean(table):
    assert (table.step, table.columns) == ("D", ["OT", "load"])
    assert_holds(table, DAYS, VALUES)


def noted(table, text):
    return any(text in note for note in table.notes)
