"""One run from start to end: split and scale a table, train, and score beside the baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from informer_fast.forecast import baselines, training
from informer_fast.forecast.datasets import PUBLISHED
from informer_fast.forecast.errors import UserError
from informer_fast.forecast.network import build_network, describe_compute, network_forecaster
from informer_fast.forecast.scores import forecast_all, format_scores, score
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.table import Table
from informer_fast.forecast.time_marks import check_freq, freq_of, season_length
from informer_fast.forecast.windows import Scaler, Split, Windows, split_rows
from informer_fast.model import Informer


@dataclass(frozen=True)
class Run:
    settings: Settings
    table: Table
    freq: str
    split: Split
    scaler: Scaler
    model: Informer
    compute: str
    metrics: dict[str, Any]
    # Scaled, `[windows, pred_len, targets]`: for the test windows, and after the table's last row.
    forecast: np.ndarray
    truth: np.ndarray
    beyond: np.ndarray | None
    maps: dict[str, np.ndarray] | None


def run_experiment(
    table: Table, settings: Settings, device: torch.device, report: Callable[[str], None] = print
) -> Run:
    freq = freq_of(table.times, table.step)
    if settings.freq is not None:
        check_freq(settings.freq, table.times, table.step)
    _check_column_counts(table, settings, report)
    split = split_rows(len(table.times), settings)
    train, validation, test = split.origins(settings)
    scaler = Scaler.fit(table.values[: split.train])
    windows = Windows(table, scaler, settings, freq, device)

    torch.manual_seed(settings.seed)
    model = build_network(settings, len(table.columns), len(table.targets), freq).to(device)
    compute = describe_compute(settings, device)
    report(f"Windows: {len(train)} training, {len(validation)} validation, {len(test)} test")
    report(f"Model: {sum(p.numel() for p in model.parameters()):,} parameters; {compute}")
    epochs, best = training.fit(model, windows, train, validation, scaler, report)

    network = network_forecaster(model, windows)
    forecast = forecast_all(network, windows, test)
    season = season_length(table.times, table.step)
    season = season if season <= test.start else 1
    forecasters: dict[str, baselines.Forecaster] = {
        "model": lambda origins: torch.from_numpy(forecast)[origins.cpu() - test.start].to(device),
        "seasonal_naive": baselines.seasonal_naive(windows, season),
        "linear": baselines.linear(windows, train, validation),
    }
    scores = {name: score(each, windows, test, scaler) for name, each in forecasters.items()}
    for name, errors in scores.items():
        training.check_finite(errors["mse"], f"the test error of {name}", windows)
    report(f"\nTest scores of epoch {best.number}:\n{format_scores(scores)}")

    metrics = {
        "test": scores,
        "test_windows": len(test),
        "season": season,
        "best_epoch": best.number,
        "epochs": [epoch._asdict() for epoch in epochs],
    }
    after_last_row = range(len(table.times), len(table.times) + 1)
    return Run(
        *(settings, table, freq, split, scaler, model, compute, metrics),
        forecast=forecast,
        truth=forecast_all(windows.truth, windows, test),
        beyond=forecast_all(network, windows, after_last_row) if settings.do_predict else None,
        maps=_encoder_maps(model, windows, test[-1]) if settings.output_attention else None,
    )


def _check_column_counts(table: Table, settings: Settings, report: Callable[[str], None]) -> None:
    inputs, outputs = len(table.columns), len(table.targets)
    for name, actual in (("enc_in", inputs), ("dec_in", inputs), ("c_out", outputs)):
        if (claimed := getattr(settings, name)) not in (None, actual):
            cause = f"--{name} is {claimed}, but the columns and --features give {actual}"
            if settings.data not in PUBLISHED:
                raise UserError(f"{cause}; leave it out")
            report(f"Note: {cause}, which is used, as published for --data {settings.data}")


def _encoder_maps(model: Informer, windows: Windows, origin: int) -> dict[str, np.ndarray]:
    """`[H,L,L]` for each layer, by name."""
    model.output_attention = True
    with torch.no_grad():
        _, maps = model(*windows.model_inputs(torch.tensor([origin], device=windows.device)))
    model.output_attention = False
    return {
        f"encoder{i}_layer{j}": weights[0].cpu().numpy()
        for i, layers in enumerate(maps if isinstance(maps[0], list) else [maps])
        for j, weights in enumerate(layers)
    }
