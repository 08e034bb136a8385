"""The forecaster's test error beside its baselines: `python -m benchmarks.accuracy ETTh1.csv`.

docs/accuracy.md has the method and the results.
"""

import argparse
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

from benchmarks.report import Row, markdown
from informer_fast.demo import office_load
from informer_fast.forecast import train
from informer_fast.forecast.runs.run import Data

TARGETS = {96: 0.375, 192: 0.41, 336: 0.435, 720: 0.445}
OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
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
    labels: Row
    data: Data
    options: dict[str, Any]


def horizons(file: Path) -> Iterator[Trial]:
    for horizon, target in TARGETS.items():
        options = {"dataset": "ETTh1", "seq_len": 336, "pred_len": horizon}
        yield Trial({"Horizon": str(horizon), "Target": str(target)}, file, options)


def generated(_: Path) -> Iterator[Trial]:
    for seed, horizon in ((1, 24), (2, 24), (3, 168)):
        labels = {"Series": str(seed), "Horizon": str(horizon)}
        yield Trial(labels, office_load(seed=seed), {"target": "load", "pred_len": horizon})


def options(file: Path) -> Iterator[Trial]:
    """On a published network, where no linear path hides what an option does."""
    for flag, option in OPTIONS.items():
        yield Trial({"Option": flag}, file, ETT_96 | SMALL_PUBLISHED | option)


def quantiles(file: Path) -> Iterator[Trial]:
    yield Trial({}, file, ETT_96 | {"seq_len": 336, "quantiles": [0.1, 0.5, 0.9]})


TABLES = {table.__name__: table for table in (horizons, generated, options, quantiles)}


def measure(trial: Trial) -> Row:
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        metrics = train(trial.data, Path(folder) / "run", say=None, **trial.options).metrics
        seconds = time.perf_counter() - start
    scores, quantiles = metrics["test"], metrics.get("quantiles", {})
    return trial.labels | {
        "Validation loss": f"{min(epoch['validation_loss'] for epoch in metrics['epochs']):.4f}",
        "MSE": f"{scores['model']['mse_scaled']:.4f}",
        "MAE": f"{scores['model']['mae_scaled']:.4f}",
        "Linear MSE": f"{scores['linear']['mse_scaled']:.4f}",
        "Linear MAE": f"{scores['linear']['mae_scaled']:.4f}",
        "Seasonal MSE": f"{scores['seasonal_naive']['mse_scaled']:.4f}",
        "Coverage": ", ".join(f"{share:.1%}" for share in quantiles.get("coverage", ())),
        "Seconds": f"{seconds:.0f}",
    }


def published(file: Path, more_flags: list[str]) -> list[Row]:
    """Runs the five command lines side by side, as far as there are threads for them."""
    processes = min(len(PUBLISHED_RUNS), torch.get_num_threads())
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads() // processes)}

    def run(horizon: int) -> Row:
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
        return list(pool.map(run, PUBLISHED_RUNS))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("file", type=Path, help="ETTh1.csv")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    choice.add_argument(
        "--published",
        nargs=argparse.REMAINDER,
        help="run the paper's five command lines instead, each with any flags that follow",
    )
    args = parser.parse_args()
    if not args.file.is_file():
        parser.error(f"there is no file {args.file}")
    if args.published is not None:
        table = markdown(published(args.file, args.published))
        print("\n## The published command lines", *args.published, f"\n\n{table}")
        return
    for name in args.tables:
        rows = [measure(trial) for trial in TABLES[name](args.file)]
        filled = [key for key in rows[0] if any(row[key] for row in rows)]
        table = markdown([{key: row[key] for key in filled} for row in rows])
        print(f"## {name.capitalize()}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
