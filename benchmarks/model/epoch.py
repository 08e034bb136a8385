"""An epoch of `informer-fast train` beside as many bare steps.

An epoch cuts its windows, validates and saves its state. The bare steps train on one fixed batch,
and then infer on as many batches as validation has.
"""

import re
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import timing
from benchmarks.harness.report import Key, Report, Row, judged, number
from benchmarks.harness.settings import Settings
from benchmarks.model.cases import OURS, ModelCase, build, make_step, standard_cases
from informer_fast.forecast import train

ROWS = 2000


def run(settings: Settings) -> Report:
    report, [case] = Report(settings, "epoch"), standard_cases(settings.device, (96,))
    report.table("Seconds", [measure(report, x) for x in (case, replace(case, d_model=64))])
    return report


def measure(report: Report, case: ModelCase) -> Row:
    values = np.random.default_rng(0).normal(size=(ROWS, case.columns))
    frame = pd.DataFrame(values).add_prefix("column ")
    frame.insert(0, "date", pd.date_range("2024-01-01", periods=ROWS, freq="h"))
    options: dict[str, Any] = {
        **{"seq_len": case.length, "label_len": case.label_len, "pred_len": case.out_len},
        **{"d_model": case.d_model, "d_ff": 4 * case.d_model, "batch_size": case.batch},
        **{"model": "informer", "train_epochs": 2, "use_amp": case.bfloat16, "device": case.device},
    }
    batches: dict[bool, float] = {}  # by whether they train

    def second_epoch() -> float:
        ends = []

        def on_line(line: str) -> None:
            if counts := re.match(r"Windows: (\d+) training, (\d+) validation", line):
                batches.update(
                    {True: int(counts[1]) // case.batch, False: int(counts[2]) / case.batch}
                )
            elif line.startswith("Epoch"):
                ends.append(time.perf_counter())

        with TemporaryDirectory() as folder:
            train(frame, Path(folder) / "run", say=on_line, **options)
        return ends[-1] - ends[-2]

    timers = {x: timing.eager([make_step(build(OURS, case), case, x)]) for x in (True, False)}
    keys = Key("eager", case, True, "epoch"), Key("eager", case, True, "bare steps")
    samplers = second_epoch, lambda: sum(timers[x]() * count for x, count in batches.items())
    report.race(dict(zip(keys, samplers, strict=True)))
    ours, bare = (report.figures[key] for key in keys)
    return {
        "d_model": str(case.d_model),
        "training steps": str(batches[True]),
        "epoch": number(ours),
        "bare steps": number(bare),
        "ratio": judged(ours / bare, "x", 1.05, True),
    }
