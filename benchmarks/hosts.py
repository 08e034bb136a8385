"""Time and peak memory of each host's attention layer and whole model, before and after `swap`.

A step is a forward and a backward pass in training mode, in float32 on a CPU and under bfloat16
autocast on a GPU. The part `fused` is the whole model with `layers=True`. `torch` stands for its
Transformer, whose form `shared` has `sparsify=True`. `informer2020` and `library`
(Time-Series-Library) need their checkout on PYTHONPATH, one at a time.
"""

import argparse
import copy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from benchmarks import memory, timing
from benchmarks.cases import Case, standard_case
from benchmarks.contenders import Step
from benchmarks.hosts_models import BUILDERS, CHECKOUTS, Subject, is_present
from benchmarks.isolation import in_fresh_process
from benchmarks.report import Key, Report, Row, describe_machine, judged, number
from informer_fast import swap

LENGTHS = (96, 720, 2048)
PARTS = ("layer", "dropout", "masked", "model", "fused")
ROUNDS = 5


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


def make_steps(host: str, case: Case, backward: bool) -> dict[str, Step]:
    with torch.device(case.device):
        subject = BUILDERS[host][case.variant](case.batch, case.length)
    if case.dtype != torch.float32:
        subject = subject._replace(call=torch.autocast(case.device, case.dtype)(subject.call))
    modules = {"host": subject.module.to(case.device)}
    for form, options in swap_options(host, case.variant).items():
        modules[form] = copy.deepcopy(subject.module)
        swap(modules[form], **options)
    return {form: _step(subject._replace(module=x), backward) for form, x in modules.items()}


def _step(subject: Subject, backward: bool) -> Step:
    module, call, inputs = subject
    module.train(backward)
    if not backward:
        return torch.no_grad()(lambda: (call(module),))
    leaves = [*inputs, *(x for x in module.parameters() if x.requires_grad)]
    grad_out: list[torch.Tensor] = []

    def step() -> tuple[torch.Tensor, ...]:
        out = call(module)
        if not grad_out:
            grad_out.append(torch.randn_like(out))
        return out, *torch.autograd.grad(out, leaves, grad_out, allow_unused=True)

    return step


def time_steps(report: Report, host: str, case: Case, backward: bool, rounds: int) -> None:
    samplers = {form: timing.eager([x]) for form, x in make_steps(host, case, backward).items()}
    for form, seconds in timing.medians(samplers, rounds).items():
        report.add(Key("eager", case, backward, host, form), seconds)


def peaks(host: str, cases: list[Case], backward: bool) -> dict[Key, int]:
    """Runs in a process of its own."""
    memory.return_freed_blocks()
    found = {}
    for case in cases:
        peak = memory.allocator_peak if case.device == "cuda" else memory.resident_peak
        for step in make_steps(host, replace(case, batch=2, length=32), backward).values():
            step()  # starts the threads, and loads what is loaded on first use
        for form, step in make_steps(host, case, backward).items():
            found[Key("peak", case, backward, host, form)] = peak(step)
    return found


def row(report: Report, host: str, case: Case, backward: bool) -> Row:
    times, sizes = (report.forms(metric, case, backward, host) for metric in ("eager", "peak"))
    cells = {"part": case.variant, "B, L": f"{case.batch}, {case.length}"}
    for form, seconds in times.items():
        cells[f"{form}, ms"] = number(seconds * 1e3)
        if form != "host":
            speed_up = times["host"] / seconds
            cells[f"{form}, speed-up"] = judged(speed_up, "x", target(host, case, form), False)
    cells |= {f"{form}, MB": number(size / 1e6) for form, size in sizes.items()}
    if sizes:
        share = max(size for form, size in sizes.items() if form != "host") / sizes["host"]
        cells["largest share"] = judged(share, "", memory_target(host, case), True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hosts", description=__doc__)
    installed = [host for host in BUILDERS if is_present(host)]
    parser.add_argument("--hosts", nargs="+", choices=installed, default=installed)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS, metavar="L")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", choices=("time", "memory"))
    parser.add_argument("--inference", action="store_true", help="forward alone, in eval mode")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    args = parser.parse_args()
    if min(args.lengths) < 3 or args.rounds < 1:
        parser.error("a length must be at least 3, and --rounds at least 1")
    versions = {host: "checkout" if host in CHECKOUTS else version(host) for host in args.hosts}
    report = Report(args.out / "hosts.json", describe_machine(args.device) | versions)
    backward = not args.inference
    for host in args.hosts:
        cases = [
            replace(standard_case(args.device, length), variant=part)
            for part in args.parts
            for length in args.lengths
            if part in BUILDERS[host]
        ]
        if not cases:
            continue
        if args.only != "memory":
            for case in cases:
                time_steps(report, host, case, backward, args.rounds)
        if args.only != "time":
            for key, size in in_fresh_process(peaks, host, cases, backward).items():
                report.add(key, size)
        report.table(f"{host} {versions[host]}", [row(report, host, x, backward) for x in cases])


if __name__ == "__main__":
    main()
