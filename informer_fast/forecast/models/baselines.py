"""The simple forecasts that a network has to beat."""

import torch
from torch import Tensor

from informer_fast.forecast.data.windows import Forecaster, Windows
from informer_fast.forecast.models.linear import extend


def baselines(windows: Windows, season: int, ridge: Tensor | None) -> dict[str, Forecaster]:
    pred_len, seq_len = windows.settings.pred_len, windows.settings.seq_len

    def last_rows(origins: Tensor, count: int) -> Tensor:
        return windows.targets[windows.rows(origins, -count, 0)]

    def moving_average(origins: Tensor) -> Tensor:
        span = season if 1 < season <= seq_len else seq_len
        return last_rows(origins, span).mean(1, keepdim=True).expand(-1, pred_len, -1)

    forecasters = {
        "last_value": seasonal_naive(windows, 1),
        "seasonal_naive": seasonal_naive(windows, season),
        "moving_average": moving_average,
    }
    if ridge is not None:
        forecasters["linear"] = lambda origins: extend(last_rows(origins, seq_len), ridge)
    return forecasters


def seasonal_naive(windows: Windows, season: int) -> Forecaster:
    """Repeats the last `season` rows, or the last row of a series that has no season behind it."""
    offsets = torch.arange(windows.settings.pred_len, device=windows.device) % season - season
    starts = torch.from_numpy(windows.starts).to(windows.device)

    def forecast(origins: Tensor) -> Tensor:
        has_season = origins - starts[windows.series_of(origins)] >= season
        return windows.targets[origins[:, None] + offsets.where(has_season[:, None], -1)]

    return forecast
