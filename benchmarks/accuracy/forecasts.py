"""The forecaster's test error beside its baselines.

The other data sets are looked for beside ETTh1.csv. docs/accuracy.md has the method and results.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from benchmarks.harness.report import Report, Row
from benchmarks.harness.settings import Settings
from informer_fast.demo import office_load
from informer_fast.forecast import train
from informer_fast.forecast.runs.run import Data

PRICES = {"target": "OT", "seq_len": 168, "pred_len": 24}
NP_KNOWN = {"known": ["Grid load forecast", "Wind power forecast"]}
DE_KNOWN = {"known": ["Wind power forecast", "Ampirion zonal load forecast"]}
DEMAND = {"target": "Demand", "pred_len": 48, "known": ["Temperature", "Holiday"]}
# Each task's file and options.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "NP": ("EPF_NP.csv", PRICES),
    "DE": ("EPF_DE.csv", PRICES),
    "NP-known": ("EPF_NP.csv", PRICES | NP_KNOWN),
    "DE-known": ("EPF_DE.csv", PRICES | DE_KNOWN),
    "ETTm1": ("ETTm1.parquet", {"dataset": "ETTm1", "seq_len": 336, "pred_len": 96}),
    "Illness": ("national_illness.csv", {"seq_len": 104, "pred_len": 24}),
    **{
        f"ETTh1-{horizon}": ("ETTh1.csv", {"dataset": "ETTh1", "seq_len": 336, "pred_len": horizon})
        for horizon in (96, 192, 336, 720)
    },
    "Victoria": ("vic_electricity.csv", DEMAND),
    "Bikes": ("bike_sharing.csv", {"target": "users", "pred_len": 72, "quantiles": [0.1, 0.9]}),
    "Tourism": ("australia_tourism.csv", {"target": "Trips", "pred_len": 8}),
}
OPTIONS: dict[str, dict[str, Any]] = {
    "no option": {},
    "--quantiles 0.1 0.5 0.9": {"quantiles": [0.1, 0.5, 0.9]},
    "--patch_len 8": {"patch_len": 8},
    "--step_bias": {"step_bias": True},
    "--horizon_weight -0.5": {"horizon_weight": -0.5},
    "--gated_decoder": {"gated_decoder": True},
}
ETT_96: dict[str, Any] = {"dataset": "ETTh1", "pred_len": 96}
SMALL_PUBLISHED = {"model": "informer", "d_model": 64, "d_ff": 128, "train_epochs": 3}
# The authors' scripts/ETTh1.sh without its `--itr 5`, and for each horizon the paper's test MSE.
PUBLISHED_FLAGS = "--model informer --data ETTh1 --features M --e_layers 2 --d_layers 1 --attn prob"
PUBLISHED_RUNS = {
    24: ("--seq_len 48 --label_len 48 --factor 3", 0.577),
    48: ("--seq_len 96 --label_len 48", 0.685),
    168: ("--seq_len 168 --label_len 168", 0.931),
    336: ("--seq_len 168 --label_len 168", 1.128),
    720: ("--seq_len 336 --label_len 336", 1.215),
}


class Trial(NamedTuple):
    label: str
    data: Data
    options: dict[str, Any]


def trials(etth1: Path) -> Iterator[tuple[str, Trial]]:
    """Each with the name that chooses it."""
    for name, (file_name, options) in TASKS.items():
        if (path := etth1 if file_name == "ETTh1.csv" else etth1.with_name(file_name)).is_file():
            yield name, Trial(name, path, options)
        else:
            print(f"{name} is left out, since there is no {path}", file=sys.stderr)
    yield "Office", Trial("Office", office_load(seed=1), {"target": "load", "pred_len": 24})
    # On a published network, where no linear path hides what an option does.
    for flag, option in OPTIONS.items():
        yield "options", Trial(flag, etth1, ETT_96 | SMALL_PUBLISHED | option)


def measure(trial: Trial, device: str) -> Row:
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        out = Path(folder) / "run"
        metrics = train(trial.data, out, device=device, say=None, **trial.options).metrics
        seconds = time.perf_counter() - start
    scores, band = metrics["test"], metrics.get("quantiles", {}).get("interval_coverage")
    best = min(scores.keys() - {"model"}, key=lambda name: scores[name]["mse_scaled"])
    shares = [blend.get("network", 0) for blend in metrics.get("blend", {}).values()]
    row = {
        "Task": trial.label,
        "MSE": f"{scores['model']['mse_scaled']:.4f}",
        "MAE": f"{scores['model']['mae_scaled']:.4f}",
        "MAE in units": f"{scores['model']['mae']:.4g}",
        "Linear MSE": f"{scores['linear']['mse_scaled']:.4f}",
        "Linear MAE in units": f"{scores['linear']['mae']:.4g}",
        "Best baseline": f"{best}, {scores[best]['mse_scaled']:.4f}",
        "Network's share": f"{mean(shares):.0%}" if shares else "",
        "Band holds": "" if band is None else f"{band:.1%}",
        "Seconds": f"{seconds:.0f}",
    }
    print(*row.values(), sep=" | ", file=sys.stderr, flush=True)  # the table may take long
    return row


def published(file: Path, more_flags: tuple[str, ...]) -> list[Row]:
    """Runs the five command lines side by side, as far as there are threads for them."""
    processes = min(len(PUBLISHED_RUNS), torch.get_num_threads())
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads() // processes)}

    def train_one(horizon: int) -> Row:
        flags, paper_mse = PUBLISHED_RUNS[horizon]
        with TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "informer_fast_launcher", "train", str(file)]
            command += f"{PUBLISHED_FLAGS} --pred_len {horizon} {flags}".split()
            command += [*more_flags, "--out", str(Path(folder) / "run")]
            start = time.perf_counter()
            subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
            seconds = time.perf_counter() - start
            seeds = [json.loads(x.read_bytes())["test"] for x in Path(folder).rglob("metrics.json")]
        row = {
            "Horizon": str(horizon),
            "Paper's MSE": str(paper_mse),
            "MSE": f"{mean(x['model']['mse_scaled'] for x in seeds):.3f}",
            "MAE": f"{mean(x['model']['mae_scaled'] for x in seeds):.3f}",
            "Linear MSE": f"{mean(x['linear']['mse_scaled'] for x in seeds):.3f}",
            "Seconds": f"{seconds:.0f}",
        }
        # At once, since a time limit may end the longer runs.
        print(f"Horizon {horizon}: MSE {row['MSE']}, the paper's {paper_mse}", flush=True)
        return row

    with ThreadPoolExecutor(processes) as pool:
        return list(pool.map(train_one, PUBLISHED_RUNS))


def run(settings: Settings) -> Report:
    report, named = Report(settings, "accuracy"), list(trials(settings.need_etth1()))
    [chosen] = settings.choose(dict(named))
    rows = [measure(trial, settings.device) for name, trial in named if name in chosen]
    report.table("Test errors, scaled unless in units, with seed 0", rows)
    return report


def run_published(settings: Settings) -> Report:
    report = Report(settings, "published")
    title = " ".join(["The published command lines", *settings.train_flags])
    report.table(title, published(settings.need_etth1(), settings.train_flags))
    return report
