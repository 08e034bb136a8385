"""Errors over windows, one batch at a time, and how they are shown."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from informer_fast.forecast.data.table import joined
from informer_fast.forecast.data.windows import Windows

Scores = dict[str, float]


class Tally:
    """The errors of several forecasters on the same windows. Missing targets do not count."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._levels = windows.values.new_tensor(windows.settings.quantiles)
        self._sums: dict[str, Any] = {}  # float64 [statistics, pred_len, targets]
        self._count: Any = 0
        self._series_sums: dict[str, Tensor] = {}  # [series, 3]: of errors, scaled errors and 1s
        self._quantile_sums: Any = 0

    def add(self, origins: Tensor, forecasts: Mapping[str, Tensor], quantiles: Tensor) -> None:
        """`forecasts` are `[B,pred_len,targets]`; the model's `quantiles` have one more axis."""
        truth, observed = self._windows.truth(origins)
        mean, deviation = self._windows.units(origins)
        series = self._windows.series_of(origins)
        self._count = self._count + observed.sum(0)
        zero = -mean / deviation  # the file's 0, scaled
        truth_size = (truth - zero).abs_()
        for name, forecast in forecasts.items():
            error = (forecast.double() - truth).abs_().mul_(observed)
            in_units = error * deviation
            # Where both are 0 there is no error, which rounding in scaled units must not undo.
            share = error / (forecast - zero).abs_().add_(truth_size).clamp_(min=1e-5)
            sums = [x.sum(0) for x in (in_units.square(), in_units, share, error.square(), error)]
            self._sums[name] = self._sums.get(name, 0) + torch.stack(sums)
            if name not in self._series_sums:
                self._series_sums[name] = error.new_zeros(len(self._windows.ends), 3)
            sums = [x.sum((1, 2), dtype=error.dtype) for x in (in_units, error, observed)]
            self._series_sums[name].index_add_(0, series, torch.stack(sums, dim=1))
        if len(self._levels):
            excess = (truth[..., None] - quantiles)[observed].double()
            pinball = torch.maximum(self._levels * excess, (self._levels - 1) * excess)
            sums = [(excess <= 0).sum(0), (excess < 0).sum(0), pinball.sum(0)]
            self._quantile_sums = self._quantile_sums + torch.stack(sums)

    def scores(self) -> dict[str, Scores]:
        result = {}
        for name, sums in self._sums.items():
            mse, mae, share, scaled_mse, scaled_mae = (sums.sum((1, 2)) / self._total).tolist()
            result[name] = {"mse": mse, "mae": mae, "rmse": mse**0.5, "smape": 200 * share}
            result[name] |= {"mse_scaled": scaled_mse, "mae_scaled": scaled_mae}
            result[name]["rmse_scaled"] = scaled_mse**0.5
        return result

    def scaled_mse_by_step(self) -> dict[str, np.ndarray]:
        return {n: (s[3].sum(1) / self._count.sum(1)).cpu().numpy() for n, s in self._sums.items()}

    def mae_by_column(self) -> dict[str, np.ndarray]:
        return {n: (s[1].sum(0) / self._count.sum(0)).cpu().numpy() for n, s in self._sums.items()}

    def scores_by_series(self) -> dict[str, dict[str, Scores]]:
        """Of each series that has a window."""
        result: dict[str, dict[str, Scores]] = {}
        for name, sums in self._series_sums.items():
            for series, (mae, scaled, n) in zip(
                self._windows.table.series, sums.tolist(), strict=True
            ):
                if n:
                    scores = {"mae": mae / n, "mae_scaled": scaled / n}
                    result.setdefault(series.name or "", {})[name] = scores
        return result

    def quantile_scores(self) -> dict[str, Any]:
        at_or_below, below, pinball = (self._quantile_sums / self._total).tolist()
        return {
            "levels": list(self._windows.settings.quantiles),
            "coverage": at_or_below,
            "interval_coverage": at_or_below[-1] - below[0],
            "pinball_scaled": float(np.mean(pinball)),
        }

    @property
    def _total(self) -> Tensor:
        return self._count.sum()


def verdict(scores: Mapping[str, Scores]) -> str | None:
    """A plain sentence, if a baseline wins by more than rounding."""
    best = min(scores, key=lambda name: scores[name]["mse_scaled"])
    ours, theirs = scores["model"]["mse_scaled"], scores[best]["mse_scaled"]
    text = f"The {best} baseline has a lower scaled MSE than the model"
    return f"{text}: {theirs:.4g} against {ours:.4g}." if theirs < ours * (1 - 1e-5) else None


def describe_blend(blend: Mapping[str, Scores]) -> str:
    texts = [
        " + ".join(f"{share:.0%} {name}" for name, share in shares.items()) + f" for {target!r}"
        for target, shares in blend.items()
    ]
    return joined(texts, most=8)


def format_metrics(metrics: Mapping[str, Any]) -> str:
    keys = list(metrics["test"]["model"])
    lines = [f"{'':15}" + "".join(f"{key:>12}" for key in keys)]
    for name, row in metrics["test"].items():
        lines.append(f"{name:15}" + "".join(f"{row[key]:12.4g}" for key in keys))
    if blend := metrics.get("blend"):
        lines.append(f"The model, as chosen on the validation rows, is {describe_blend(blend)}.")
    if count := metrics.get("sampled_from"):
        lines.append(
            f"These are scores on an even sample of {metrics['test_windows']} of the {count} "
            "windows; --max_windows 0 scores all."
        )
    if quantiles := metrics.get("quantiles"):
        levels = quantiles["levels"]
        shares = zip(levels, quantiles["coverage"], strict=True)
        below = ", ".join(f"{share:.1%} for {level:g}" for level, share in shares)
        lines.append(f"Coverage, the share of values at or below each quantile: {below}")
        if len(levels) > 1:
            interval, covered = levels[-1] - levels[0], quantiles["interval_coverage"]
            lines.append(f"The {interval * 100:g}% interval holds {covered:.1%} of the values.")
    return "\n".join([*lines, *filter(None, [metrics.get("verdict")])])
