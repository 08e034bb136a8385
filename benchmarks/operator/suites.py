"""The suites that run on any device: what each measures, and the tables it prints."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from benchmarks.harness import limits, timing
from benchmarks.harness.report import Report, Row, for_each_backend, number
from benchmarks.harness.settings import Settings, UsageError
from benchmarks.operator import cases, contenders, floors, peers
from benchmarks.operator.cases import Case, dtype_name
from benchmarks.operator.contenders import (
    COMPILED,
    FULL,
    PEERS,
    PLAIN,
    PUBLISHED,
    SDPA,
    per_query_name,
)
from benchmarks.operator.measure import Entry, on, race, record_peaks

PASSES = {False: "forward", True: "forward + backward"}


LEGEND = {
    "cpu, triton, cuda": "our backends, with one sample of keys for all queries",
    "per-query": "the same with a sample for each query, as published",
    PUBLISHED: "the authors' formulation: neuralforecast's layer if installed, or our rendering",
    f"{PLAIN}, {COMPILED}": "our best plain PyTorch with a shared sample, and under torch.compile",
    f"{FULL}, {SDPA}": "exact attention with its L x L matrix, and torch's fused kernels",
    "limit": "the longer of the counted bytes and operations, at this machine's measured rates",
}


def standard_cases(settings: Settings) -> list[Case]:
    lengths = settings.lengths or (cases.QUICK_LENGTHS if settings.quick else cases.LENGTHS)
    return [cases.standard_case(settings.device, length) for length in lengths]


def record_limits(report: Report, case: Case) -> None:
    bandwidth = limits.copy_bandwidth(case.device)
    rate = limits.matmul_rate(case.device, floors.arithmetic_dtype(case))
    report.machine |= {"copy_bytes_per_second": bandwidth, "matmul_operations_per_second": rate}
    report.write(f"Limits: copy {bandwidth / 1e9:.0f} GB/s, matmul {rate / 1e9:.0f} GFLOP/s")


def latency_entries(settings: Settings, case: Case) -> list[Entry]:
    others = contenders.all_peers(case.device, compiled=not settings.quick)
    return on(case, [*contenders.ours(settings.backends), *others])


def latency(settings: Settings) -> Report:
    """Eager time of ours and every peer."""
    report, shapes = Report(settings, "latency", LEGEND), standard_cases(settings)
    record_limits(report, shapes[0])
    for backward in (True,) if settings.quick else PASSES:
        for case in shapes:
            race(report, latency_entries(settings, case), timing.eager, backward)
        title = _title(shapes[0], backward)
        rows = [_figures(report, "eager", case, backward, 1e-3) for case in shapes]
        report.table(f"Milliseconds, {title}", rows)
        for backend in settings.backends:
            rows = [speedups(report, case, backward, backend) for case in shapes]
            report.table(f"Speed-up of `{backend}`, {title}", rows)
    return report


def best_plain(report: Report, metric: str, case: Case, backward: bool) -> float:
    """The least time of any plain form, compiled or not."""
    times = (report.best(metric, case, backward, name) for name in (PLAIN, COMPILED))
    return min((time for time in times if not math.isnan(time)), default=math.nan)


def speedups(report: Report, case: Case, backward: bool, backend: str) -> Row:
    seconds = partial(report.best, "eager", case, backward)
    shared, per_query = seconds(backend), seconds(per_query_name(backend))
    return _shape(case) | {
        "over published": number(seconds(PUBLISHED) / shared, "x"),
        "over best plain": number(best_plain(report, "eager", case, backward) / shared, "x"),
        "over sdpa": number(seconds(SDPA) / shared, "x"),
        "per-query over published": number(seconds(PUBLISHED) / per_query, "x"),
        "per-query over sdpa": number(seconds(SDPA) / per_query, "x"),
        "share of limit": _share(case, backward, shared),
    }


def variant_entries(device: str, backend: str, length: int) -> list[Entry]:
    variants = cases.variant_cases(device, length)
    entries = [(contenders.shared(backend), case) for case in variants]
    return [*entries, (contenders.module(backend), replace(variants[0], variant="ProbAttention"))]


def variants(settings: Settings) -> Report:
    return for_each_backend("variants", settings, _variants_of)


def _variants_of(settings: Settings, backend: str) -> None:
    """One backend's time as each option departs from the standard case; device time on a GPU."""
    report = Report(settings, f"variants-{backend}", LEGEND)
    record_limits(report, standard_cases(settings)[0])
    timer = timing.device_timer(settings.device)
    for length in settings.lengths or cases.VARIANT_LENGTHS:
        entries = variant_entries(settings.device, backend, length)
        shapes = [case for _, case in entries]
        # Measured first, since a kernel that faults leaves the device unusable.
        least = {(x, y): floors.floor_seconds(x, y) for x in shapes for y in PASSES}
        for backward in PASSES:
            race(report, entries, timer, backward)
        rows = [{"variant": case.variant} for case in shapes]
        for backward, name in PASSES.items():
            times = [report.best(timer.__name__, case, backward, backend) for case in shapes]
            for row, case, time in zip(rows, shapes, times, strict=True):
                row[f"{name}, us"] = number(time * 1e6)
                row[f"{name} over plain"] = number(time / times[0], "x")
                row[f"{name} share of limit"] = number(100 * least[case, backward] / time, "%")
        report.table(f"`{backend}`, B={shapes[0].batch}, L={length}, {_setup(shapes[0])}", rows)


def memory(settings: Settings) -> Report:
    """Peak memory above the inputs, of ours and every eager peer."""
    report, shapes = Report(settings, "memory", LEGEND), standard_cases(settings)
    others = contenders.all_peers(settings.device, compiled=False)
    for backward in PASSES:
        for case in shapes:
            record_peaks(report, on(case, [*contenders.ours(settings.backends), *others]), backward)
        title = _title(shapes[0], backward)
        rows = [_figures(report, "peak", case, backward, 2**20) for case in shapes]
        report.table(f"Peak MiB above the inputs, {title}", rows)
        rows = [_figures(report, "peak", x, backward, result_bytes(x, backward)) for x in shapes]
        for backend in settings.backends:
            for row, case in zip(rows, shapes, strict=True):
                theirs, ours = (
                    report.best("peak", case, backward, x) for x in (PUBLISHED, backend)
                )
                row[f"published over {backend}"] = number(theirs / ours, "x")
        results = "output and gradients" if backward else "output"
        report.table(f"The same, as a multiple of the {results}", rows)
    return report


def result_bytes(case: Case, backward: bool) -> int:
    return case.tensor_bytes * (4 if backward else 1)


def scaling_entries(settings: Settings) -> list[Entry]:
    lengths = settings.lengths or cases.SCALING_LENGTHS
    shapes = [cases.scaling_case(settings.device, length) for length in lengths]
    return [
        (contender, case) for contender in contenders.ours(settings.backends) for case in shapes
    ]


def scaling(settings: Settings) -> Report:
    """Time (device time on a GPU) and memory at long lengths, against L ln L."""
    report, entries = Report(settings, "scaling", LEGEND), scaling_entries(settings)
    timer = timing.device_timer(settings.device)
    race(report, entries, timer, True)
    record_peaks(report, entries, True)
    for name in dict.fromkeys(contender.name for contender, _ in entries):
        shapes = [case for contender, case in entries if contender.name == name]
        rows = growth(report, timer.__name__, shapes, name)
        report.table(f"Growth of `{name}`, {_title(shapes[0], True)}", rows)
    return report


def growth(report: Report, metric: str, shapes: Sequence[Case], name: str) -> list[Row]:
    def measures(case: Case) -> tuple[float, ...]:
        time, peak = (report.best(x, case, True, name) for x in (metric, "peak"))
        return time, peak, case.length * math.log(case.length)

    first_time, first_peak, first_work = measures(shapes[0])
    return [
        _shape(case)
        | {
            "ms": number(time * 1e3),
            "peak MiB": number(peak / 2**20),
            "time grew": number(time / first_time, "x"),
            "memory grew": number(peak / first_peak, "x"),
            "L ln L grew": number(work / first_work, "x"),
        }
        for case, (time, peak, work) in zip(shapes, map(measures, shapes), strict=True)
    ]


def rendering(settings: Settings) -> Report:
    """Our rendering of the published formulation beside neuralforecast's."""
    if not peers.has_neuralforecast():
        raise UsageError("the rendering suite needs neuralforecast")
    report, rows = Report(settings, "rendering", LEGEND), []
    pair = [contenders.rendering(), contenders.neuralforecast()]
    for case in standard_cases(settings):
        inputs, results = [cases.make_inputs(case)], []
        for contender in pair:
            (step,) = contenders.make_steps(contender.build(case), inputs, True)
            torch.manual_seed(0)
            results.append(step())
        difference = max(float((a - b).abs().max()) for a, b in zip(*results, strict=True))
        rows.append(_shape(case) | {"largest difference": f"{difference:g}"})
        for backward, name in PASSES.items():
            race(report, on(case, pair), timing.eager, backward)
            times = report.forms("eager", case, backward, PUBLISHED)
            rows[-1][name] = number(times["rendering"] / times["neuralforecast"], "x")
    report.table("Output and gradients, and the rendering's time over neuralforecast's", rows)
    return report


def _figures(report: Report, metric: str, case: Case, backward: bool, unit: float) -> Row:
    names = dict.fromkeys(key.name for key in report.figures)
    ordered = sorted(names, key=lambda name: PEERS.index(name) if name in PEERS else -1)
    return _shape(case) | {
        x: number(report.best(metric, case, backward, x) / unit) for x in ordered
    }


def _share(case: Case, backward: bool, seconds: float) -> str:
    return number(100 * floors.floor_seconds(case, backward) / seconds, "%")


def _shape(case: Case) -> Row:
    return {"B": str(case.batch), "L": str(case.length)}


def _setup(case: Case) -> str:
    return f"{dtype_name(case.dtype)}, H={case.heads}, D={case.head_size}"


def _title(case: Case, backward: bool) -> str:
    return f"{PASSES[backward]}, {_setup(case)}"
