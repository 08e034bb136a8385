"""Line charts as SVG paths. x counts positions from 0, and y runs from 0 at the top to `HEIGHT`.

The page stretches the paths to any width and sets the labels as text, so they stay legible.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from informer_fast.forecast.report.axes import Ticks, ValueAxis, value_axis

HEIGHT = 400
MOST_POINTS = 1500  # of one line: about two to a pixel on a wide screen
_MOST_DOTTED = 20  # in a chart of so few positions, every point gets a dot

Line = tuple[str, np.ndarray]  # a CSS class, and values that end at the last position
Band = tuple[np.ndarray, np.ndarray]  # lower and upper values, placed likewise


@dataclass(frozen=True)
class Chart:
    """`paths` holds a CSS class and SVG path data for each shape, from back to front."""

    length: int
    x_ticks: Ticks
    y_axis: ValueAxis
    paths: list[tuple[str, str]]


def line_chart(
    lines: Sequence[Line],
    x_ticks: Ticks,
    *,
    bands: Sequence[Band] = (),
    mark: int | None = None,
    most_points: int = MOST_POINTS,
) -> Chart:
    """Values that are not finite leave gaps. `mark` is the position of a vertical line."""
    length = max(len(values) for _, values in lines)
    drawn = [values for _, values in lines] + [edge for band in bands for edge in band]
    axis = value_axis(np.concatenate(drawn))
    run = math.ceil(2 * length / most_points)

    def points(values: np.ndarray) -> np.ndarray:
        values = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
        kept = _extremes(values, run)
        y = (axis.high - values[kept]) / (axis.high - axis.low) * HEIGHT
        return np.stack([kept + length - len(values), y.round()], axis=1)

    paths = [] if mark is None else [("mark", f"M{mark} 0V{HEIGHT}")]
    for lower, upper in bands:
        outline = np.concatenate([points(lower), points(upper)[::-1]])
        paths.append(("band", _path(outline[~np.isnan(outline[:, 1])])))
    for style, values in lines:
        pieces = _unbroken(points(values))
        dots = [p for piece in pieces if len(piece) == 1 or length <= _MOST_DOTTED for p in piece]
        paths.append((style, "".join(map(_path, pieces))))
        paths.append((f"{style} dots", "".join(f"M{x:.0f} {y:.0f}h0" for x, y in dots)))
    return Chart(length, x_ticks, axis, [(style, path) for style, path in paths if path])


def _extremes(values: np.ndarray, run: int) -> np.ndarray:
    """Both ends, and the lowest, the highest and the first missing of every `run` values.

    Drawing only these positions loses no spike and bridges no gap.
    """
    if run <= 2:
        return np.arange(len(values))
    runs = np.pad(values, (0, -len(values) % run), mode="edge").reshape(-1, run)
    missing = np.isnan(runs)
    lowest = np.where(missing, np.inf, runs).argmin(1)
    highest = np.where(missing, -np.inf, runs).argmax(1)
    gap = np.where(missing.any(1), missing.argmax(1), lowest)
    kept = np.stack([lowest, highest, gap]) + np.arange(len(runs)) * run
    return np.union1d(kept, [0, len(values) - 1])


def _unbroken(points: np.ndarray) -> list[np.ndarray]:
    bounds = np.flatnonzero(np.diff(np.isnan(points[:, 1]), prepend=True, append=True))
    return [points[start:stop] for start, stop in bounds.reshape(-1, 2)]


def _path(points: np.ndarray) -> str:
    """Relative moves, which take half the bytes of absolute ones."""
    if len(points) < 2:
        return ""
    x, y, *moves = np.diff(points, axis=0, prepend=0).astype(int).ravel().tolist()
    return f"M{x} {y}l{' '.join(map(str, moves))}".replace(" -", "-")
