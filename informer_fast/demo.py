"""`python -m informer_fast.demo`: trains the default model on a generated series and forecasts."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from informer_fast.forecast import train

OPTIONS: dict[str, Any] = {"target": "load", "seq_len": 96, "train_epochs": 4}


def office_load(hours: int = 8760, seed: int = 0) -> pd.DataFrame:
    """An office's hourly load: it follows working hours, and rises a day after heat or cold."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2023-01-02", periods=hours, freq="h")
    hour, is_workday = times.hour.to_numpy(), times.day_of_week.to_numpy() < 5
    spell = np.hanning(96)
    weather = np.convolve(random.normal(size=hours + 24 + len(spell) - 1), spell, mode="valid")
    today, yesterday = weather[24:], weather[:-24]
    temperature = 16 + today + 3 * np.sin((hour - 9) * np.pi / 12)
    occupancy = np.exp(-(((hour - 13) / 4.5) ** 4)) * np.where(is_workday, 1, 0.15)
    load = 40 + 45 * occupancy + 2 * np.abs(yesterday) + random.normal(scale=1.5, size=hours)
    return pd.DataFrame({"date": times, "temperature": temperature, "load": load})


def main(**changes: Any) -> dict[str, Any]:
    def say(line: str) -> None:
        if not line.startswith("Saved"):  # in a folder that is about to go
            print(line, flush=True)

    frame = office_load()
    known, last_day = frame[:-24], frame[-24:]
    with TemporaryDirectory() as folder:
        run = train(known, Path(folder) / "run", say=say, **OPTIONS | changes)
    shown = run.predict(known).set_axis(["date", "forecast"], axis=1)
    shown["truth"] = last_day["load"].to_numpy()
    table = shown[::3].to_string(index=False, float_format="{:.1f}".format)
    print(f"\nThe day after the last row:\n{table}")
    return run.metrics


if __name__ == "__main__":
    main()
