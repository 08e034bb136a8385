"""Small tables, and settings that train on them in a moment."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from informer_fast import cli
from informer_fast.forecast import train
from informer_fast.forecast.data.windows import Windows
from informer_fast.forecast.training.plan import make_plan

TINY = {"seq_len": 24, "label_len": 8, "pred_len": 6, "d_model": 8, "n_heads": 2, "d_ff": 8}
TINY |= {"train_epochs": 1, "batch_size": 64, "epoch_steps": 0}
TINY_FLAGS = " ".join(f"--{name} {value}" for name, value in TINY.items())
CPU = torch.device("cpu")
ROOT = Path(__file__).parents[2]


def small_frame(rows=300, step="h", start="2024-01-01", seed=0):
    noise = np.random.default_rng(seed).normal(size=(3, rows))
    wave = np.sin(np.arange(rows) * np.pi / 12)
    times = pd.date_range(start, periods=rows, freq=step)
    columns = {"a": noise[0], "b": 500 + 80 * wave + noise[1], "OT": 3 * wave + 0.1 * noise[2]}
    return pd.DataFrame({"date": times, **columns})


def panel(**frames):
    return pd.concat([frame.assign(site=name) for name, frame in frames.items()], ignore_index=True)


def tiny_run(frame=None, out=None, **changes):
    """Without `out`, it is saved under the working folder."""
    frame = small_frame() if frame is None else frame
    return train(frame, out, **{"device": "cpu", "say": None} | TINY | changes)


def plan_for(frame, **options):
    return make_plan(frame, options, None, CPU, lambda _: None)


def windows_for(frame, device=CPU, **changes):
    """The windows, and the origins of each part."""
    plan = plan_for(frame, **TINY | changes)
    record = plan.record
    windows = Windows(plan.table, record.schema, record.scaler, record.settings, device)
    parts = zip(*(split.parts() for split in record.splits), strict=True)
    return windows, *(windows.origins(rows) for rows in parts)


def command(line):
    try:
        return cli.main(line.split())
    except SystemExit as exit:
        return exit.code


def read_json(path):
    return json.loads(Path(path).read_text())


def snapshot(folder="."):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in paths}
