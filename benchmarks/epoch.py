"""An epoch of `informer-fast train` beside as many bare steps: `python -m benchmarks.epoch`.

An epoch cuts its windows, validates and saves its state. The bare steps train on one fixed batch,
and then infer on as many batches as validation has. The two take turns in one process.
"""

import argparse
import re
import statistics
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.model_cases import OURS, ModelCase, build, make_step, standard_cases
from benchmarks.report import Row, judged, markdown, number
from informer_fast.forecast import train


def measure(case: ModelCase, rows: int, rounds: int) -> Row:
    values = np.random.default_rng(0).normal(size=(rows, case.columns))
    frame = pd.DataFrame(values).add_prefix("column ")
    frame.insert(0, "date", pd.date_range("2024-01-01", periods=rows, freq="h"))
    model = build(OURS, case)
    batches: dict[bool, float] = {}  # by whether they train
    epochs: list[float] = []
    bare: list[float] = []
    resumed = 0.0

    def time_bare(training: bool) -> float:
        step, count = make_step(model, case, training), max(round(batches[training]), 1)
        step()
        start = time.perf_counter()
        for _ in range(count):
            (forecast,) = step()
        forecast.cpu()
        return (time.perf_counter() - start) * batches[training] / count

    def on_line(line: str) -> None:
        nonlocal resumed
        if counts := re.match(r"Windows: (\d+) training, (\d+) validation", line):
            batches[True] = int(counts[1]) // case.batch
            batches[False] = int(counts[2]) / case.batch
        elif line.startswith("Epoch"):
            if resumed:  # the first epoch also warms up
                epochs.append(time.perf_counter() - resumed)
            bare.append(time_bare(True) + time_bare(False))
            resumed = time.perf_counter()

    options: dict[str, Any] = {
        **{"seq_len": case.length, "label_len": case.label_len, "pred_len": case.out_len},
        **{"d_model": case.d_model, "d_ff": 4 * case.d_model, "batch_size": case.batch},
        **{"train_epochs": rounds + 1, "patience": rounds + 1, "use_amp": case.bfloat16},
    }
    with TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        train(frame, out, model="informer", device=case.device, say=on_line, **options)
    ours, theirs = statistics.median(epochs), statistics.median(bare)
    return {
        "d_model": str(case.d_model),
        "training steps": str(batches[True]),
        "epoch, s": number(ours),
        "bare steps, s": number(theirs),
        "ratio": judged(ours / theirs, "x", 1.05, True),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.epoch", description=__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="of the generated table")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    [case] = standard_cases("cuda" if torch.cuda.is_available() else "cpu", (96,))
    cases = (case, replace(case, d_model=64))
    print(markdown([measure(each, args.rows, args.rounds) for each in cases]))


if __name__ == "__main__":
    main()
