"""One GPU backend against its targets, which are set for an H100: bfloat16, forward + backward."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import torch

from benchmarks.harness import timing
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.report import Key, Report, Row, for_each_backend, judged, number
from benchmarks.harness.settings import Settings, UsageError
from benchmarks.operator import contenders, floors
from benchmarks.operator.cases import Case, make_inputs
from benchmarks.operator.contenders import PUBLISHED, SDPA, per_query_name
from benchmarks.operator.measure import on, race
from benchmarks.operator.suites import LEGEND, best_plain, record_limits

SHAPES = ((32, 96), (32, 512), (32, 2048), (4, 2048))


class Goal(NamedTuple):
    label: str
    unit: str
    targets: tuple[float | None, ...]  # one for each of SHAPES
    at_most: bool = False


def gpu_cases(device: str) -> list[Case]:
    return [Case(device, torch.bfloat16, batch, length) for batch, length in SHAPES]


def run(settings: Settings) -> Report:
    if settings.device != "cuda" or settings.lengths:
        raise UsageError("the gpu suite needs a CUDA device, and has its own lengths")
    return for_each_backend("gpu", settings, measure_backend)


def measure_backend(settings: Settings, backend: str) -> None:
    """Needs a process that has not yet called the backend."""
    report, shapes = Report(settings, f"gpu-{backend}", LEGEND), gpu_cases(settings.device)
    record_limits(report, shapes[0])
    shared, sdpa = contenders.shared(backend), contenders.sdpa(settings.device)
    plain = contenders.plain() + ([] if settings.quick else contenders.plain_compiled())
    if not settings.quick and backend == settings.backends[0]:
        _compile_side_by_side(report, shapes)
    # An empty cache, so that first calls pay for their compilation as a new user's do.
    with TemporaryDirectory() as cache, patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        for case in shapes:
            with report.attempt(backend):
                report.add(Key("first_call", case, True, backend), _first_call(shared, case))
    if not report.figures:
        return
    for case in shapes:
        race(report, on(case, [shared, *sdpa, *plain, contenders.published()]), timing.eager, True)
        race(report, on(case, [shared, *sdpa]), timing.host_time, True)
    # Riskier runs come later: a failed capture or a faulting kernel can spoil the CUDA context.
    for case in shapes:
        race(report, on(case, [*sdpa, shared, *plain]), timing.graph_replay, True)
    for case in shapes:
        race(report, on(case, [contenders.per_query(backend)]), timing.graph_replay, True)
    report.table("Microseconds, forward + backward", _times(report, shapes))
    report.table(f"`{backend}` against its targets", scorecard(report, shapes, backend))


def scorecard(report: Report, shapes: list[Case], backend: str) -> list[Row]:
    rows: dict[str, Row] = {}
    for column, case in enumerate(shapes):
        for goal, value in _scores(report, case, backend).items():
            cell = judged(value, goal.unit, goal.targets[column], goal.at_most)
            rows.setdefault(goal.label, {"B, L": goal.label})[_heading(case)] = cell
    return list(rows.values())


def _scores(report: Report, case: Case, backend: str) -> dict[Goal, float]:
    def best(metric: str, name: str = backend) -> float:
        return report.best(metric, case, True, name)

    eager, device = best("eager"), best("graph_replay")
    eager_target, per_query_target = (1, 3) if backend == "cuda" else (None, None)
    return {
        Goal("speed-up over published, eager", "x", (5, 15, 20, 10)): (
            best("eager", PUBLISHED) / eager
        ),
        Goal("speed-up over best plain, eager", "x", (None,) * 4): (
            best_plain(report, "eager", case, True) / eager
        ),
        Goal("speed-up over best plain, device time", "x", (None,) * 4): (
            best_plain(report, "graph_replay", case, True) / device
        ),
        Goal("speed-up over sdpa, eager", "x", (eager_target, None, None, None)): (
            best("eager", SDPA) / eager
        ),
        Goal("speed-up over sdpa, device time", "x", (1.2, 2, 6, 4)): (
            best("graph_replay", SDPA) / device
        ),
        Goal("device time over traffic floor", "x", (None, 2, 1.5, 2.5), at_most=True): (
            device / floors.traffic_seconds(case, True)
        ),
        Goal("per-query over shared, device time", "x", (per_query_target,) * 4, at_most=True): (
            best("graph_replay", per_query_name(backend)) / device
        ),
        Goal("host time of an eager pair", " us", (120,) * 4, at_most=True): (
            best("host_time") * 1e6
        ),
        Goal("first call, shapes in this order", " s", (5,) * 4, at_most=True): best("first_call"),
    }


def _compile_side_by_side(report: Report, shapes: list[Case]) -> None:
    """Fills Inductor's cache on disk, from which every backend's process then loads the peers.

    Its tuner keeps each kernel's fastest run, which other processes on the GPU do not slow.
    """
    forms = range(len(contenders.plain_compiled()))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        jobs = [pool.submit(in_fresh_process, _compile, i, x) for x in shapes for i in forms]
    for job in jobs:
        with report.attempt("compiling ahead"):
            job.result()


def _compile(form: int, case: Case) -> None:
    _first_call(contenders.plain_compiled()[form], case)


def _first_call(contender: contenders.Contender, case: Case) -> float:
    (step,) = contenders.make_steps(contender.build(case), [make_inputs(case)], True)
    timing.synchronize()
    start = time.perf_counter()
    step()
    timing.synchronize()
    return time.perf_counter() - start


def _times(report: Report, shapes: list[Case]) -> list[Row]:
    rows: dict[str, Row] = {}
    for key, seconds in report.figures.items():
        if key.metric != "first_call":
            label = f"{key.metric}: {key.name} {key.form}".strip()
            blank = {"B, L": label} | dict.fromkeys(map(_heading, shapes), "-")
            rows.setdefault(label, blank)[_heading(key.case)] = number(seconds * 1e6)
    least = {_heading(x): number(floors.traffic_seconds(x, True) * 1e6) for x in shapes}
    return [*rows.values(), {"B, L": "traffic floor"} | least]


def _heading(case: Case) -> str:
    return f"{case.batch}, {case.length}"
