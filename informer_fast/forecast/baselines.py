"""The simple forecasts that a network has to beat."""

from collections.abc import Callable

import torch
from torch import Tensor

from informer_fast.forecast.windows import Windows

# From origins `[B]` to a scaled forecast `[B,pred_len,targets]`.
Forecaster = Callable[[Tensor], Tensor]

_RIDGE_PENALTIES = [10.0**power for power in range(-6, 3)]  # for each training example
_CHUNK_VALUES = 2**22


def seasonal_naive(windows: Windows, season: int) -> Forecaster:
    """Repeats the last `season` rows before the origin."""
    offsets = torch.arange(windows.settings.pred_len, device=windows.device) % season - season
    return lambda origins: windows.targets[origins[:, None] + offsets]


def linear(windows: Windows, train: range, validation: range) -> Forecaster:
    """One ridge map for all columns, from a column's mean-removed history to its future.

    It is solved in closed form, with the penalty that does best on the validation windows.
    """
    gram, cross = _moments(windows, train)
    check_gram, check_cross = _moments(windows, validation)
    spectrum, basis = torch.linalg.eigh(gram)
    rotated = basis.T @ cross

    def validation_error(weights: Tensor) -> float:
        """|XW - Y|^2, less the |Y|^2 that all candidates share."""
        return float((weights * (check_gram @ weights - 2 * check_cross)).sum())

    candidates = (basis @ (rotated / (spectrum[:, None] + p)) for p in _RIDGE_PENALTIES)
    weights = min(candidates, key=validation_error)

    def forecast(origins: Tensor) -> Tensor:
        history, level = _centred_history(windows, origins)
        return (weights.T @ history + level).float()

    return forecast


def _centred_history(windows: Windows, origins: Tensor) -> tuple[Tensor, Tensor]:
    history = windows.target_history(origins).double()
    level = history.mean(1, keepdim=True)
    return history - level, level


def _moments(windows: Windows, part: range) -> tuple[Tensor, Tensor]:
    """X'X and X'Y over the number of examples, where each column of each window is one."""
    seq_len, pred_len = windows.settings.seq_len, windows.settings.pred_len
    n_targets = windows.targets.shape[1]
    moments = torch.zeros(seq_len, seq_len + pred_len, dtype=torch.float64, device=windows.device)
    for origins in windows.batches(part, max(_CHUNK_VALUES // (moments.shape[1] * n_targets), 1)):
        history, level = _centred_history(windows, origins)
        examples = torch.cat([history, windows.truth(origins) - level], dim=1).mT.flatten(0, 1)
        moments.addmm_(examples[:, :seq_len].T, examples)
    moments /= len(part) * n_targets
    return moments[:, :seq_len], moments[:, seq_len:]
