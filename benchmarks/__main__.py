"""Measure the operator, the model and `swap` beside their peers.

Each suite prints its tables, and writes them and every sample to --out.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import torch

import informer_fast
from benchmarks.harness import memory
from benchmarks.harness.settings import Settings, UsageError
from benchmarks.operator import contenders

# Each is imported on use, since some need packages of their own.
SUITES = {
    "latency": ("operator.suites:latency", "the operator's eager time against every peer"),
    "memory": ("operator.suites:memory", "its peak memory above the inputs"),
    "variants": ("operator.suites:variants", "masks, half types, head sizes, padding and more"),
    "scaling": ("operator.suites:scaling", "time and memory up to L = 20,480"),
    "gpu": ("operator.gpu:run", "each GPU backend against its targets"),
    "overhead": ("operator.overhead:run", "the host's cost of a call on tiny tensors"),
    "rendering": ("operator.suites:rendering", "our published peer against neuralforecast's"),
    "model": ("model.suites:run", "the whole model's step, inference and memory"),
    "model-variants": ("model.suites:variants", "a small model, many columns, the stack and more"),
    "model-traffic": ("model.suites:traffic", "a GPU step's launches and bytes, without a GPU"),
    "model-compile": ("model.suites:compile_peers", "compiles the model's peers ahead of it"),
    "model-deployment": ("model.modes:deployment", "float32 beside int8 and ONNX Runtime"),
    "model-padding": ("model.modes:padding", "one masked batch beside a loop over its series"),
    "model-derivatives": ("model.modes:derivatives", "forward mode, per-sample gradients and more"),
    "epoch": ("model.epoch:run", "an epoch of the trainer beside as many bare steps"),
    "hosts": ("hosts.suite:run", "other codebases before and after swap"),
    "sparsify": ("hosts.sparsify:run", "PatchTST and DistilBERT, exact and sparsified"),
    "accuracy": ("accuracy.forecasts:run", "the forecaster's test error beside its baselines"),
    "published": ("accuracy.forecasts:run_published", "the paper's five ETTh1 command lines"),
    "approximation": ("accuracy.approximation:run", "what ProbSparse costs in accuracy"),
    "gpu-check": ("gpu_check:run", "builds, tests, sanitizes and times on this machine's GPU"),
}
DEFAULT_SUITES = ("latency", "memory", "variants", "scaling")
_TIME_NO_KERNELS = {"gpu-check", "model-traffic"}


def build_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<18} {summary}" for name, (_, summary) in SUITES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=f"{__doc__}\nsuites (the first four by default):\n{listing}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", choices=SUITES, metavar="SUITE")
    add("--out", type=Path, default=Path("results"), help="default: results")
    add("--device", choices=("cpu", "cuda"), default=contenders.present_device())
    add("--backends", nargs="+", choices=("reference", "cpu", "triton", "cuda"), default=())
    add("--lengths", nargs="+", type=int, default=(), metavar="L")
    add("--rounds", type=int, default=Settings.rounds, help="timed samples of each contender")
    add("--heap", choices=("default", "kept"), default="default", help="kept: no page faults")
    add("--quick", action="store_true", help="a short latency table, and no compiled peers")
    add("--only", nargs="+", default=(), metavar="NAME", help="these hosts, parts, tasks or stages")
    add("--seeds", type=int, default=Settings.seeds, help="for sparsify and approximation")
    add("--etth1", type=Path, metavar="CSV", help="ETTh1.csv, with the other data sets beside it")
    add("--train_flags", nargs=argparse.REMAINDER, default=(), help="the rest goes to published")
    return parser


def with_usable_backends(settings: Settings) -> Settings:
    """Without the kernels, the figures called ours would be those of plain PyTorch."""
    usable = tuple(x for x in settings.backends if contenders.runs_here(settings.device, x))
    if not usable:
        raise UsageError(
            f"no kernels run in {Path(informer_fast.__file__).parent}. In a clone that folder "
            "hides an installed copy, so build it with `make install` or `pip install -e .`"
        )
    return replace(settings, backends=usable)


def main(argv: list[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    names = options.pop("suites") or DEFAULT_SUITES[: 1 if options["quick"] else None]
    options["backends"] = options["backends"] or contenders.KERNEL_BACKENDS[options["device"]]
    options |= {name: tuple(x) for name, x in options.items() if isinstance(x, list)}
    settings = Settings(**options)
    if settings.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    if min(settings.lengths, default=3) < 3 or min(settings.rounds, settings.seeds) < 1:
        parser.error("a length must be at least 3, and --rounds and --seeds at least 1")
    if settings.heap == "kept":
        memory.keep_freed_pages()
    try:
        if set(names) - _TIME_NO_KERNELS:
            settings = with_usable_backends(settings)
        reports = {name: resolve_name(f"benchmarks.{SUITES[name][0]}")(settings) for name in names}
    except UsageError as error:
        parser.error(str(error))
    plotted = [reports[x] for x in ("latency", "memory") if x in reports and reports[x].figures]
    if plotted and not settings.quick:
        resolve_name("benchmarks.operator.plot:draw")(plotted, settings.out / "benchmarks.png")
    print(f"Results are in {settings.out}")
    return any(report.failed for report in reports.values())


if __name__ == "__main__":
    sys.exit(main())
