"""The simple forecasts that a network has to beat."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.forecast.data.repair import known_mean
from informer_fast.forecast.data.schema import Schema
from informer_fast.forecast.models.linear import extend
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.time_marks import week_length

_NEVER = 1e9
# Half-lives of the weights: in seasons for the season, and in rows for the level and the slope.
_SEASON_MEMORIES, _SLOPE_MEMORIES = (_NEVER, 4, 2, 1, 0.2), (_NEVER, 8, 2)
_LEVEL_MEMORIES = (_NEVER, 32, 8, 2, 0.5, 0.1)
_DAMPINGS = (0.85, 1.0)


def seasons_of(settings: Settings, schema: Schema) -> list[int]:
    """The rows in a season and, if a week is longer, in a week."""
    season, week = settings.season or 1, week_length(schema.step, schema.rows_by_weekday)
    return [season, week] if week > season else [season]


def naive_forecasts(
    rows_at: Callable[[Tensor], Tensor],
    settings: Settings,
    seasons: list[int],
    device: torch.device,
) -> dict[str, Tensor]:
    """`rows_at` gives the targets at negative offsets from the origin, NaN before the first row."""
    steps = torch.arange(settings.pred_len, device=device)
    last = rows_at(steps * 0 - 1)
    forecasts = {"last_value": last}
    for name, season in zip(("seasonal_naive", "weekly_naive"), seasons, strict=False):
        repeated = rows_at(steps % season - season)
        forecasts[name] = repeated.where(~repeated[:, :1].isnan(), last)
    span = seasons[0] if 1 < seasons[0] <= settings.seq_len else settings.seq_len
    recent = rows_at(torch.arange(-span, 0, device=device))
    return forecasts | {"moving_average": known_mean(recent, 1).expand_as(last)}


def fit_smoothing(history: Tensor, future: Tensor, seasons: list[int]) -> Tensor:
    """Exponential smoothing of level, trend and season, as `[seq_len,pred_len]` weights.

    Each part is a least-squares fit whose weights halve with age, so the whole is linear. The
    half-lives are those that best give `future`, NaN where missing, from `history`.
    """
    length, device = history.shape[1], history.device
    times = torch.arange(1 - length, future.shape[1] + 1, dtype=torch.float64, device=device)
    ages, trend = -times[:length], times[:, None]

    def regression(columns: Tensor, half_life: float) -> Tensor:
        """From a history to the coefficients of `columns`."""
        weights = 0.5 ** (ages / half_life / 2)
        return torch.linalg.pinv(columns[:length] * weights[:, None]) * weights

    @cache
    def seasonal(season: int, memory: float) -> Tensor:
        places = F.one_hot(times.long() % season).double()
        columns = torch.cat([places, trend], dim=1) if length >= 2 * season else places
        effects = regression(columns, memory * max(season, 2))[:season]
        return places @ (effects - effects.mean(0))

    def weights(
        season: tuple[int, float], level_memory: float, slope: tuple[float, float]
    ) -> Tensor:
        cycle, (slope_memory, damping), ones = seasonal(*season), slope, torch.ones_like(trend)
        rest = torch.eye(length, device=device) - cycle[:length]
        rise = regression(torch.cat([trend, ones], dim=1), slope_memory)[:1] @ rest * bool(damping)
        level = regression(ones, level_memory) @ (rest - trend[:length] * rise)
        return (cycle[length:] + level + (damping ** trend[length:]).cumsum(0) * rise).T.float()

    @cache
    def error(*choice: Any) -> float:
        return float((extend(history, weights(*choice)) - future).square().nanmean())

    cycles = [(n, memory) for n in seasons if 1 < n <= length for memory in _SEASON_MEMORIES]
    slopes = [(memory, damping) for damping in _DAMPINGS for memory in _SLOPE_MEMORIES]
    options: list[list[Any]] = [
        [(1, _NEVER), *cycles],
        list(_LEVEL_MEMORIES),
        [(_NEVER, 0), *slopes],
    ]
    choice: list[Any] = [options[0][0], 8, options[2][0]]
    for part in (0, 1, 2, 1, 0, 2):  # one at a time, since all combinations would take long
        trials = ([*choice[:part], option, *choice[part + 1 :]] for option in options[part])
        choice = min(trials, key=lambda trial: error(*trial))
    return weights(*choice)
