"""Time and peak memory of each host's attention layer and whole model, before and after `swap`.

A step is a forward and a backward pass in training mode, in float32 on a CPU and under bfloat16
autocast on a GPU. The part `fused` is the whole model with `layers=True`. `torch` stands for its
Transformer, whose form `shared` has `sparsify=True`. `informer2020` and `library`
(Time-Series-Library) need their checkout on PYTHONPATH, one at a time.
"""

import copy
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import torch

from benchmarks.harness import memory, timing
from benchmarks.harness.isolation import in_fresh_process
from benchmarks.harness.report import Key, Report, Row, judged, number
from benchmarks.harness.settings import Settings
from benchmarks.hosts.models import BUILDERS, CHECKOUTS, Subject, is_present
from benchmarks.operator.cases import Case, standard_case
from benchmarks.operator.contenders import Step
from informer_fast import swap

LENGTHS = (96, 720, 2048)
PARTS = ("layer", "dropout", "masked", "model", "fused")
LEGEND = {
    "host": "its own code, for a forward and a backward pass in training mode",
    "published, shared": "after `swap` with that sampling",
    "layer, dropout, masked": "one attention layer, as it is, with dropout and masked",
    "model, fused": "the whole model, after `swap` and after `swap(layers=True)`",
}


def target(host: str, case: Case, form: str) -> float:
    """The least speed-up that is acceptable."""
    if case.device == "cuda":
        return 1
    if case.variant == "fused" and host != "torch":
        if host == "transformers":
            return 1.5 if form == "shared" else 1
        return 1.9 if case.length >= 720 else 1.6
    if host in ("neuralforecast", "pypots") and case.variant != "model":
        return 12
    longest = (host, case.length, form) == ("transformers", 2048, "shared")
    return 3 if longest and case.variant in ("layer", "dropout") else 1


def memory_target(host: str, case: Case) -> float | None:
    """The largest share of the host's memory that is acceptable."""
    judges = (case.device, case.variant) == ("cpu", "fused") and host != "torch"
    return 0.5 if judges and case.length >= 720 else None


def swap_options(host: str, part: str) -> dict[str, dict[str, Any]]:
    """For each form but the host's own."""
    layers = {"layers": part == "fused"}
    if host != "torch":
        return {sampling: {"sampling": sampling, **layers} for sampling in ("published", "shared")}
    return ({"exact": layers} if part == "fused" else {}) | {"shared": {"sparsify": True, **layers}}


def make_steps(host: str, case: Case) -> dict[str, Step]:
    with torch.device(case.device):
        subject = BUILDERS[host][case.variant](case.batch, case.length)
    if case.dtype != torch.float32:
        subject = subject._replace(call=torch.autocast(case.device, case.dtype)(subject.call))
    modules = {"host": subject.module.to(case.device)}
    for form, options in swap_options(host, case.variant).items():
        modules[form] = copy.deepcopy(subject.module)
        swap(modules[form], **options)
    return {form: _step(subject._replace(module=x)) for form, x in modules.items()}


def _step(subject: Subject) -> Step:
    module, call, inputs = subject
    module.train()
    leaves = [*inputs, *(x for x in module.parameters() if x.requires_grad)]
    grad_out: list[torch.Tensor] = []

    def step() -> tuple[torch.Tensor, ...]:
        out = call(module)
        if not grad_out:
            grad_out.append(torch.randn_like(out))
        return out, *torch.autograd.grad(out, leaves, grad_out, allow_unused=True)

    return step


def peaks(host: str, cases: list[Case]) -> dict[Key, int]:
    """Runs in a process of its own."""
    memory.return_freed_blocks()
    found = {}
    for case in cases:
        peak = memory.allocator_peak if case.device == "cuda" else memory.resident_peak
        for step in make_steps(host, replace(case, batch=2, length=32)).values():
            step()  # starts the threads, and loads what is loaded on first use
        for form, step in make_steps(host, case).items():
            found[Key("peak", case, True, host, form)] = peak(step)
    return found


def row(report: Report, host: str, case: Case) -> Row:
    times, sizes = (report.forms(metric, case, True, host) for metric in ("eager", "peak"))
    cells = {"part": case.variant, "B, L": f"{case.batch}, {case.length}"}
    for form, seconds in times.items():
        cells[f"{form}, ms"] = number(seconds * 1e3)
        if form != "host":
            speed_up = times["host"] / seconds
            cells[f"{form}, speed-up"] = judged(speed_up, "x", target(host, case, form), False)
    cells |= {f"{form}, MB": number(size / 1e6) for form, size in sizes.items()}
    share = max(size for form, size in sizes.items() if form != "host") / sizes["host"]
    return cells | {"largest share": judged(share, "", memory_target(host, case), True)}


def run(settings: Settings) -> Report:
    report = Report(settings, "hosts", LEGEND)
    hosts, parts = settings.choose([host for host in BUILDERS if is_present(host)], PARTS)
    for host in hosts:
        cases = [
            replace(standard_case(settings.device, length), variant=part)
            for part in parts
            for length in settings.lengths or LENGTHS
            if part in BUILDERS[host]
        ]
        if not cases:
            continue
        for case in cases:
            steps = make_steps(host, case).items()
            report.race({Key("eager", case, True, host, x): timing.eager([y]) for x, y in steps})
        for key, size in in_fresh_process(peaks, host, cases).items():
            report.add(key, size)
        title = f"{host} {'checkout' if host in CHECKOUTS else version(host)}"
        report.table(title, [row(report, host, case) for case in cases])
    return report
