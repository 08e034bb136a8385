"""Measures how times are spaced within their series. Times here are plain numbers."""

import numpy as np

SECOND = 1_000_000  # times are in microseconds
DAY = 86400 * SECOND
WEEK = 7 * DAY
MONDAY = 4 * DAY  # the first of 1970


def series_order(times: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The rows by series, then by time, then as they came."""
    order = np.argsort(times, kind="stable")
    return order[np.argsort(codes[order], kind="stable")]


def gaps_within(times: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """From each time to the next of its series; zero where a time repeats."""
    order = series_order(times, codes)
    return np.diff(times[order])[np.diff(codes[order]) == 0]


def usual_gap(gaps: np.ndarray) -> float:
    """The median of the gaps that are not zero, taken from among them; zero if there are none."""
    positive = gaps[gaps > 0]
    return np.quantile(positive, 0.5, method="lower").item() if len(positive) else 0


def uneven(gaps: np.ndarray) -> np.ndarray:
    """Which gaps are not about the usual one."""
    usual = usual_gap(gaps)
    return np.abs(gaps - usual) >= 0.2 * usual
