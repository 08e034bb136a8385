"""A small clean table, and settings that train on it in a moment."""

import numpy as np
import pandas as pd

from informer_fast.forecast.settings import Settings
from informer_fast.forecast.table import Table

TINY = {"seq_len": 24, "label_len": 8, "pred_len": 6, "d_model": 8, "n_heads": 2, "d_ff": 8}
TINY |= {"train_epochs": 1, "batch_size": 64}


def tiny_settings(**changes):
    return Settings(**TINY | changes)


def small_frame(rows=300, step="h"):
    noise = np.random.default_rng(0).normal(size=(3, rows))
    wave = np.sin(np.arange(rows) * np.pi / 12)
    times = pd.date_range("2024-01-01", periods=rows, freq=step)
    columns = {"a": noise[0], "b": 500 + 80 * wave + noise[1], "OT": 3 * wave + 0.1 * noise[2]}
    return pd.DataFrame({"date": times, **columns})


def as_table(frame):
    times, names = pd.DatetimeIndex(frame["date"], freq="infer"), list(frame.columns[1:])
    return Table("date", times, times.freqstr, names, names, frame[names].to_numpy(float))
