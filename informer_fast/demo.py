"""`python -m informer_fast.demo`: trains a small Informer on a generated series and forecasts."""

from functools import partial

import numpy as np
import pandas as pd

from informer_fast.forecast.experiment import Run, run_experiment
from informer_fast.forecast.network import choose_device
from informer_fast.forecast.settings import Settings
from informer_fast.forecast.table import Table

SETTINGS = Settings(
    features="MS",
    target="load",
    seq_len=48,
    label_len=24,
    pred_len=24,
    d_model=64,
    n_heads=4,
    d_ff=128,
    factor=3,
    dropout=0.0,
    learning_rate=3e-3,
    train_epochs=6,
)


def generated_table(hours: int = 8760) -> Table:
    """An office's hourly load: it follows working hours, and rises a day after heat or cold."""
    random = np.random.default_rng(0)
    times = pd.date_range("2023-01-02", periods=hours, freq="h")
    hour, is_workday = times.hour.to_numpy(), times.day_of_week.to_numpy() < 5
    spell = np.hanning(96)
    weather = np.convolve(random.normal(size=hours + 24 + len(spell) - 1), spell, mode="valid")
    today, yesterday = weather[24:], weather[:-24]
    temperature = 16 + today + 3 * np.sin((hour - 9) * np.pi / 12)
    occupancy = np.exp(-(((hour - 13) / 4.5) ** 4)) * np.where(is_workday, 1, 0.15)
    load = 40 + 45 * occupancy + 2 * np.abs(yesterday) + random.normal(scale=1.5, size=hours)
    values = np.column_stack([temperature, load])
    return Table("date", times, "h", ["temperature", "load"], ["load"], values)


def sample_forecast(run: Run) -> str:
    """Every third step of the last test window that starts at midnight."""
    first_origin, n_windows = run.split.validation, len(run.forecast)
    window = np.flatnonzero(run.table.times[first_origin:][:n_windows].hour == 0)[-1]
    times = run.table.times[first_origin + window :][: run.settings.pred_len]
    columns = {"forecast": run.forecast[window], "truth": run.truth[window]}
    rows = pd.DataFrame({name: run.scaler.unscale(x)[:, 0] for name, x in columns.items()}, times)
    return rows[::3].to_string(float_format="{:.1f}".format)


def main(settings: Settings = SETTINGS) -> Run:
    table = generated_table()
    print(table.summary())
    run = run_experiment(table, settings, choose_device(), partial(print, flush=True))
    print(f"\nA day of load that training never saw:\n{sample_forecast(run)}")
    return run


if __name__ == "__main__":
    main()
