"""The whole model beside the published architecture and harder peers, against its targets."""

import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from math import isnan, nan

import torch

from benchmarks.harness import limits, memory, timing
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.report import Key, Report, Row, judged, number
from benchmarks.harness.settings import Settings
from benchmarks.model import launches
from benchmarks.model.cases import (
    ASSEMBLED,
    COMPILED,
    OURS,
    PUBLISHED,
    SDPA,
    UNFUSED,
    ModelCase,
    build,
    make_step,
    standard_cases,
    step_operations,
    variant_cases,
)
from benchmarks.operator import peers

MIB = 2**20
# Those that use nothing of ours.
PEERS = (PUBLISHED, PUBLISHED + COMPILED, SDPA, SDPA + COMPILED)
LEGEND = {
    OURS: "`Informer` as it comes",
    UNFUSED: "its plain modules around our operator",
    PUBLISHED: "the faster of neuralforecast's layers and our rendering of the architecture",
    SDPA: "the plain modules with torch's exact attention, and nothing else of ours",
    "compiled, captured": "under torch.compile; replayed as a CUDA graph",
    "step": "forward, backward and fused Adam, in bfloat16 on a GPU and float32 on a CPU",
}
# By length, on an H100.
GPU_TARGETS: dict[str, dict[int, float]] = {
    "eager, over published": {96: 2, 720: 4, 2048: 4},
    "captured, over published": {96: 8, 720: 4, 2048: 4},
    "captured, over the hardest peer": {96: 1.1, 720: 1.3, 2048: 1.5},
    "published memory over ours": {720: 4, 2048: 4},
}
MOST_LAUNCHES, MOST_GIGABYTES = {96: 200}, {720: 5.5, 2048: 8}


def run(settings: Settings) -> Report:
    report = Report(settings, "model", LEGEND)
    cases = standard_cases(settings.device, settings.lengths)
    published = [PUBLISHED, *[ASSEMBLED] * peers.has_neuralforecast()]
    others = [SDPA, UNFUSED, *([] if settings.quick else _compiled_models(settings.device))]
    dtype = torch.bfloat16 if cases[0].bfloat16 else torch.float32
    rate = report.machine["matmul_operations_per_second"] = limits.matmul_rate(
        settings.device, dtype
    )
    report.write(f"Best matrix product: {rate / 1e9:.0f} GFLOP/s")
    for case in cases:
        for each in (case, replace(case, batch=1)):
            race(report, each, [OURS, *published], training=False)
        for name in (OURS, *published):
            with report.attempt(f"{name}, L={case.length}"):
                report.add(_key("peak", case, True, name), peak_bytes(name, case))
        race(report, case, [OURS, *published, *others], training=True)
    report.table("The whole model", _by_case(cases, [_figures(report, x) for x in cases]))
    judge = gpu_scores if settings.device == "cuda" else partial(scores, rate=rate)
    report.table("Against its targets", _by_case(cases, [judge(report, x) for x in cases]))
    return report


def _compiled_models(device: str) -> list[str]:
    """On a GPU the published draw, made on the host, keeps that model far behind the others."""
    return [name + COMPILED for name in (SDPA, UNFUSED, *[PUBLISHED] * (device == "cpu"))]


def compile_peers(settings: Settings) -> Report:
    """Fills torch.compile's cache on disk for the model suite, each in a process of its own."""
    report = Report(settings, "model-compile", LEGEND)
    cases = standard_cases(settings.device, settings.lengths)
    jobs = list(product(_compiled_models(settings.device), cases))
    with ThreadPoolExecutor(max(torch.get_num_threads() // 2, 1)) as pool:
        list(pool.map(lambda job: in_fresh_process(_take_a_step, *job), jobs))
    return report


def _take_a_step(name: str, case: ModelCase) -> None:
    make_step(build(name, case), case, training=True)()


def traffic(settings: Settings) -> Report:
    """Counted, so any machine gives the same table."""
    report = Report(settings, "model-traffic", LEGEND)
    cases = [replace(x, device="cpu") for x in standard_cases("cuda", settings.lengths)]
    columns = []
    for case in cases:
        (kernels, moved), (plain_kernels, plain_moved) = (
            launches.totals(launches.count(build(name, case), case)) for name in (OURS, UNFUSED)
        )
        columns.append(
            {
                "launches": judged(kernels, "", MOST_LAUNCHES.get(case.length), True),
                f"launches, {UNFUSED}": number(plain_kernels),
                "GB": judged(moved / 1e9, "", MOST_GIGABYTES.get(case.length), True),
                f"GB, {UNFUSED}": number(plain_moved / 1e9),
            }
        )
    title = "A step on a GPU without Adam, and its bytes outside products and attention"
    report.table(title, _by_case(cases, columns))
    return report


def variants(settings: Settings) -> Report:
    """Each departure from the standard case, with the peer changed in the same way."""
    report = Report(settings, "model-variants", LEGEND)
    for standard in standard_cases(settings.device, settings.lengths or (96, 720)):
        rows = []
        for case in variant_cases(standard):
            rows.append({"variant": case.variant})
            for training, label in ((True, "step"), (False, "inference")):
                race(report, case, [OURS, PUBLISHED], training)
                ours, peer = (report.best("time", case, training, x) for x in (OURS, PUBLISHED))
                rows[-1][f"{label}, ms"] = number(ours * 1e3)
                rows[-1][f"{label} speed-up"] = number(peer / ours, "x")
        report.table(f"Variants at B={standard.batch}, L={standard.length}", rows)
    return report


def race(report: Report, case: ModelCase, names: Sequence[str], training: bool) -> None:
    gc.collect()
    torch.compiler.reset()
    samplers = {}
    for name in names:
        with report.attempt(f"{name}, {case.variant} L={case.length}"):
            step = make_step(build(name, case), case, training)
            samplers[_key("time", case, training, name)] = timing.eager([step])
            # The published draw is made on the host, which a graph would do only once.
            is_published = name.startswith((PUBLISHED, ASSEMBLED)) or case.sampling == "published"
            if case.device == "cuda" and not is_published:
                samplers[_key("graph", case, training, name)] = timing.graph_replay([step])
    report.race(samplers)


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
        "captured step, ms": ("graph", case, True, 1e-3),
        "inference, ms": ("time", case, False, 1e-3),
        "batch 1, ms": ("time", replace(case, batch=1), False, 1e-3),
        "captured batch 1, ms": ("graph", replace(case, batch=1), False, 1e-3),
        "peak, MiB": ("peak", case, True, MIB),
    }
    values = {
        f"{label}: {name}": report.best(metric, each, training, name) / unit
        for label, (metric, each, training, unit) in measures.items()
        for name in (OURS, UNFUSED, UNFUSED + COMPILED, *PEERS)
    }
    return {label: number(value) for label, value in values.items() if not isnan(value)}


def _speed_up(
    report: Report, case: ModelCase, *peers: str, training: bool = True, ours: str = "time"
) -> float:
    """Over the fastest of the peers, whether eager or captured."""
    times = (report.best(x, case, training, name) for name in peers for x in ("time", "graph"))
    fastest = min((x for x in times if not isnan(x)), default=nan)
    return fastest / report.best(ours, case, training, OURS)


def _memory_ratio(report: Report, case: ModelCase) -> float:
    return report.best("peak", case, True, PUBLISHED) / report.best("peak", case, True, OURS)


def scores(report: Report, case: ModelCase, rate: float) -> Row:
    over, single = partial(_speed_up, report), replace(case, batch=1)
    over_products = report.best("time", case, True, OURS) / (step_operations(case) / rate)
    ratios = {
        "step, over published": (over(case, PUBLISHED), 3 if case.length == 720 else 2.5),
        "inference": (over(case, PUBLISHED, training=False), 2.5),
        "inference, batch 1": (over(single, PUBLISHED, training=False), 2.5),
        "published memory over ours": (
            _memory_ratio(report, case),
            3 if case.length >= 720 else None,
        ),
        "step, over the hardest peer": (over(case, *PEERS), 2),
        f"step, over {UNFUSED}": (over(case, UNFUSED, UNFUSED + COMPILED), None),
    }
    row = {label: judged(ratio, "x", target, False) for label, (ratio, target) in ratios.items()}
    return {"step over its products' time": judged(over_products, "x", 1.25, True)} | row


def gpu_scores(report: Report, case: ModelCase) -> Row:
    captured = partial(_speed_up, report, case, ours="graph")
    ratios = {
        "eager, over published": _speed_up(report, case, PUBLISHED),
        "captured, over published": captured(PUBLISHED),
        "captured, over the hardest peer": captured(*PEERS),
        f"captured, over {UNFUSED}": captured(UNFUSED, UNFUSED + COMPILED),
        "published memory over ours": _memory_ratio(report, case),
    }
    return {
        label: judged(ratio, "x", GPU_TARGETS.get(label, {}).get(case.length), False)
        for label, ratio in ratios.items()
    }


def _by_case(cases: Sequence[ModelCase], columns: Sequence[Row]) -> list[Row]:
    labels = dict.fromkeys(label for column in columns for label in column)
    headed = {f"{x.batch}, {x.length}": column for x, column in zip(cases, columns, strict=True)}
    return [
        {"B, L": label} | {heading: column.get(label, "-") for heading, column in headed.items()}
        for label in labels
    ]
