"""Errors of a forecast over every window of a part, and how they are shown."""

import numpy as np
import torch

from informer_fast.forecast.baselines import Forecaster
from informer_fast.forecast.windows import Scaler, Windows

Scores = dict[str, float]


def forecast_all(forecaster: Forecaster, windows: Windows, part: range) -> np.ndarray:
    """Scaled, float32 `[windows, pred_len, targets]`."""
    settings = windows.settings
    result = torch.empty(len(part), settings.pred_len, windows.targets.shape[1])
    batches = windows.batches(part, settings.batch_size)
    for rows, origins in zip(result.split(settings.batch_size), batches, strict=True):
        rows.copy_(forecaster(origins))
    return result.numpy()


def score(forecaster: Forecaster, windows: Windows, part: range, scaler: Scaler) -> Scores:
    """Mean errors in the file's units and scaled, holding one batch at a time."""
    n_targets = windows.targets.shape[1]
    sums = torch.zeros(2, n_targets, dtype=torch.float64, device=windows.device)
    for origins in windows.batches(part, windows.settings.batch_size):
        errors = forecaster(origins).double() - windows.truth(origins)
        sums += torch.stack([errors.square().sum((0, 1)), errors.abs().sum((0, 1))])
    squared, absolute = sums.cpu().numpy() / (len(part) * windows.settings.pred_len)
    deviation = scaler.deviation[-n_targets:]
    return {
        "mse": float((squared * deviation**2).mean()),
        "mae": float((absolute * deviation).mean()),
        "mse_scaled": float(squared.mean()),
        "mae_scaled": float(absolute.mean()),
    }


def published_metrics(forecast: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """MAE, MSE, RMSE, MAPE and MSPE; the last two are not finite if the truth holds a zero."""
    errors = forecast - truth
    with np.errstate(all="ignore"):
        mse, ratios = np.square(errors).mean(), errors / truth
        return np.array(
            [np.abs(errors).mean(), mse, mse**0.5, np.abs(ratios).mean(), np.square(ratios).mean()]
        )


def format_scores(scores: dict[str, Scores]) -> str:
    """A table of forecasters, and a plain sentence if a baseline wins."""
    keys = list(scores["model"])
    lines = [f"{'':16}" + "".join(f"{key:>12}" for key in keys)]
    for name, row in scores.items():
        lines.append(f"{name:16}" + "".join(f"{row[key]:12.4g}" for key in keys))
    best = min(scores, key=lambda name: scores[name]["mse_scaled"])
    if best != "model":
        lines.append(f"The {best} baseline has a lower scaled MSE than the model.")
    return "\n".join(lines)
