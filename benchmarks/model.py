"""The whole model beside the published architecture, against its targets."""

import gc
import statistics
from collections.abc import Sequence
from dataclasses import replace
from math import isnan

import torch

from benchmarks import limits, memory, peers, timing
from benchmarks.gpu import Goal
from benchmarks.isolation import in_fresh_process
from benchmarks.model_cases import (
    ASSEMBLED,
    COMPILED,
    GRAPHED,
    OURS,
    PUBLISHED,
    SDPA,
    ModelCase,
    build,
    make_step,
    standard_cases,
    step_operations,
    variant_cases,
)
from benchmarks.report import Key, Report, Row, judged, number
from benchmarks.suites import Settings, start_report

ROUNDS = 5
MIB = 2**20


def run(settings: Settings) -> Report:
    report = start_report(settings, "model")
    cases = standard_cases(settings.device, settings.lengths)
    published = [PUBLISHED, *[ASSEMBLED] * peers.has_neuralforecast()]
    others = [SDPA, *[COMPILED] * (not settings.quick), *[GRAPHED] * (settings.device == "cuda")]
    dtype = torch.bfloat16 if cases[0].bfloat16 else torch.float32
    rate = report.machine["matmul_operations_per_second"] = limits.matmul_rate(
        settings.device, dtype
    )
    print(f"Best matrix product: {rate / 1e9:.0f} GFLOP/s", flush=True)
    for case in cases:
        for each in (case, replace(case, batch=1)):
            race(report, each, [OURS, *published], training=False)
        for name in (OURS, *published):
            with report.attempt(f"{name}, L={case.length}"):
                report.add(_key("peak", case, True, name), peak_bytes(name, case))
        race(report, case, [OURS, *published, *others], training=True)
    report.table("The whole model", _by_case(cases, [_figures(report, x) for x in cases]))
    report.table("Against its targets", _by_case(cases, [scores(report, x, rate) for x in cases]))
    return report


def variants(settings: Settings) -> Report:
    """Each departure from the standard case, with the peer changed in the same way."""
    report = start_report(settings, "model-variants")
    for standard in standard_cases(settings.device, settings.lengths or (96, 720)):
        rows = []
        for case in variant_cases(standard):
            rows.append({"variant": case.variant})
            for training, label in ((True, "step"), (False, "inference")):
                race(report, case, [OURS, PUBLISHED], training, rounds=3)
                ours, peer = (report.best("time", case, training, x) for x in (OURS, PUBLISHED))
                rows[-1][f"{label}, ms"] = number(ours * 1e3)
                rows[-1][f"{label} speed-up"] = number(peer / ours, "x")
        report.table(f"Variants at B={standard.batch}, L={standard.length}", rows)
    return report


def race(
    report: Report, case: ModelCase, names: Sequence[str], training: bool, rounds: int = ROUNDS
) -> None:
    """Records medians. Every round samples each model once, so that drift falls on all alike."""
    gc.collect()
    torch.compiler.reset()
    samplers = {}
    for name in names:
        with report.attempt(f"{name}, {case.variant} L={case.length}"):
            timer = timing.graph_replay if name == GRAPHED else timing.eager
            samplers[name] = timer([make_step(build(name, case), case, training)])
    samples = [[sampler() for sampler in samplers.values()] for _ in range(rounds)]
    for name, times in zip(samplers, zip(*samples, strict=True), strict=True):
        report.add(_key("time", case, training, name), statistics.median(times))


def peak_bytes(name: str, case: ModelCase) -> int:
    """Of a training step, above the weights and the optimiser's state. Gradients count."""
    if case.device == "cuda":
        return memory.allocator_peak(make_step(build(name, case), case, training=True))
    return in_fresh_process(_peak_on_cpu, name, case)


def _peak_on_cpu(name: str, case: ModelCase) -> int:
    memory.return_freed_blocks()
    step = make_step(build(name, case), case, training=True)
    step()  # Adam allocates its state, and the libraries their workspaces
    return memory.resident_peak(step)


def _key(metric: str, case: ModelCase, training: bool, name: str) -> Key:
    if name == ASSEMBLED:
        return Key(metric, case, training, PUBLISHED, ASSEMBLED)
    return Key(metric, case, training, name)


def _figures(report: Report, case: ModelCase) -> Row:
    measures = {
        "step, ms": ("time", case, True, 1e-3),
        "inference, ms": ("time", case, False, 1e-3),
        "batch 1, ms": ("time", replace(case, batch=1), False, 1e-3),
        "peak, MiB": ("peak", case, True, MIB),
    }
    values = {
        f"{label}: {name}": report.best(metric, each, training, name) / unit
        for label, (metric, each, training, unit) in measures.items()
        for name in (OURS, GRAPHED, PUBLISHED, SDPA, COMPILED)
    }
    return {label: number(value) for label, value in values.items() if not isnan(value)}


def scores(report: Report, case: ModelCase, rate: float) -> Row:
    def ratio(peer: str, of: str = OURS, each: ModelCase = case, training: bool = True) -> float:
        theirs, ours = (report.best("time", each, training, name) for name in (peer, of))
        return theirs / ours

    def goal(
        label: str, cpu: float | None, gpu: float | None = None, at_most: bool = False
    ) -> Goal:
        return Goal(label, "x", (gpu if case.device == "cuda" else cpu,), at_most)

    ours, peer = (report.best("peak", case, True, name) for name in (OURS, PUBLISHED))
    over_products = report.best("time", case, True, OURS) / (step_operations(case) / rate)
    values = {
        goal("step over its products' time", 1.25, at_most=True): over_products,
        goal("step, over published", 3 if case.length == 720 else 2.5, 3): ratio(PUBLISHED),
        goal("inference", 2.5): ratio(PUBLISHED, training=False),
        goal("inference, batch 1", 2.5): ratio(PUBLISHED, OURS, replace(case, batch=1), False),
        goal("published memory over ours", 3 if case.length >= 720 else None): peer / ours,
        goal("step, over sdpa", 2): ratio(SDPA),
        goal("step, over torch.compile", 1.5): ratio(COMPILED),
    }
    if case.device == "cuda":
        target = 5 if case.length == 96 else None
        values[goal("step in a CUDA graph, over published", None, target)] = ratio(
            PUBLISHED, GRAPHED
        )
    return {x.label: judged(value, x.unit, x.targets[0], x.at_most) for x, value in values.items()}


def _by_case(cases: Sequence[ModelCase], columns: Sequence[Row]) -> list[Row]:
    labels = dict.fromkeys(label for column in columns for label in column)
    headed = {f"{x.batch}, {x.length}": column for x, column in zip(cases, columns, strict=True)}
    return [
        {"B, L": label} | {heading: column.get(label, "-") for heading, column in headed.items()}
        for label in labels
    ]
