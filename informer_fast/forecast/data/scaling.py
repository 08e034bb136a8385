"""The mean and deviation by which each column of each series is scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Beyond these, a column is taken to measure something other than what a run was trained on.
_FARTHEST_MEAN, _WIDEST_RATIO = 4, 8


@dataclass(frozen=True, eq=False)
class Scaler:
    """Both arrays are float64 `[series, columns]`."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, training_rows: Sequence[np.ndarray]) -> "Scaler":
        """Where a series has no value or no spread, the other series' typical one stands in."""
        means, deviations = map(np.stack, zip(*map(_moments, training_rows), strict=True))
        return cls(_filled(means, 0.0), _filled(deviations, 1.0))

    def scale(self, values: np.ndarray, series: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            return ((values - self.mean[series]) / self.deviation[series]).astype(np.float32)

    def unscale(self, scaled: np.ndarray, series: np.ndarray) -> np.ndarray:
        """The last columns, `[windows, steps, columns, ...]`, back in the file's units."""
        width, extra = scaled.shape[2], (None,) * (scaled.ndim - 3)
        index = (series, None, slice(-width, None), *extra)
        return unscaled(scaled, self.mean[index], self.deviation[index])

    def resembles(self, other: "Scaler") -> np.ndarray:
        ratio = other.deviation / self.deviation
        is_near = np.abs(other.mean - self.mean) < _FARTHEST_MEAN * self.deviation
        return is_near & (ratio < _WIDEST_RATIO) & (ratio > 1 / _WIDEST_RATIO)

    def where(self, keep: np.ndarray, other: "Scaler") -> "Scaler":
        return Scaler(
            np.where(keep, self.mean, other.mean), np.where(keep, self.deviation, other.deviation)
        )


def unscaled(scaled: Any, mean: Any, deviation: Any) -> Any:
    """Of arrays or tensors. What stands for 0 gives 0, though it was rounded to float32."""
    values = scaled * deviation + mean
    return values * (abs(values) > 2**-23 * abs(mean)) + 0.0  # the sum turns -0.0 into 0.0


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A constant column gets no deviation, since its computed one would be rounding noise."""
    is_known = ~np.isnan(values)
    counts = is_known.sum(0)
    with np.errstate(all="ignore"):
        mean = values.sum(0, where=is_known) / counts
        deviation = np.sqrt(np.square(values - mean).sum(0, where=is_known) / counts)
    highest = values.max(0, where=is_known, initial=-np.inf)
    is_constant = highest == values.min(0, where=is_known, initial=np.inf)
    return np.where(is_constant, highest, mean), np.where(is_constant, np.nan, deviation)


def _filled(statistics: np.ndarray, last_resort: float) -> np.ndarray:
    typical = np.ma.median(np.ma.masked_invalid(statistics), axis=0).filled(last_resort)
    return np.where(np.isnan(statistics), typical, statistics)
