"""Measure the operator and the model beside their peers; print tables, write JSON and a plot.

suites (the first four by default):
  latency    eager time against every peer, forward and forward + backward
  memory     peak memory above the inputs
  variants   masks, half types, head sizes, dropout, padding and more, against the plain call
  scaling    time and memory up to L = 20,480
  gpu        each GPU backend against its targets
  overhead   the host's cost of a call on tiny tensors
  rendering  our rendering of the published formulation against neuralforecast's
  model      the whole model's step, inference and memory against its targets
  model-variants  a small model, many columns, the stack, full attention, bfloat16 and more
  model-traffic   the launches and bytes of a step on a GPU, counted without one
  model-compile   compiles the model suite's peers side by side, ahead of it
  model-deployment   float32 inference beside int8 and ONNX Runtime
  model-padding      series of different lengths: one masked batch beside a loop
  model-derivatives  forward mode, per-sample gradients and a gradient penalty
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import contenders, gpu, model, model_modes, overhead, peers, suites
from benchmarks.isolation import in_fresh_process

SIDE_BY_SIDE = {
    "latency": suites.latency,
    "memory": suites.memory,
    "scaling": suites.scaling,
    "overhead": overhead.run,
    "rendering": suites.rendering,
    "model": model.run,
    "model-variants": model.variants,
    "model-traffic": model.traffic,
    "model-compile": model.compile_peers,
    "model-deployment": model_modes.deployment,
    "model-padding": model_modes.padding,
    "model-derivatives": model_modes.derivatives,
}
# Each backend gets a process, so that a kernel that faults loses only its own figures.
PER_BACKEND = {"variants": suites.variants, "gpu": gpu.run}
DEFAULT_SUITES = ("latency", "memory", "variants", "scaling")


def parse_arguments() -> tuple[list[str], suites.Settings]:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--device", choices=("cpu", "cuda"), default=contenders.present_device())
    parser.add_argument("--backends", nargs="+", choices=("reference", "cpu", "triton", "cuda"))
    parser.add_argument("--lengths", nargs="+", type=int, default=(), metavar="L")
    parser.add_argument("--quick", action="store_true", help="a short latency table, no compile")
    args = parser.parse_args()
    names = args.suites or list(DEFAULT_SUITES[: 1 if args.quick else None])
    if unknown := set(names) - {*SIDE_BY_SIDE, *PER_BACKEND}:
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    if "gpu" in names and (args.device != "cuda" or args.lengths):
        parser.error("the gpu suite needs a CUDA device, and has its own lengths")
    if "rendering" in names and not peers.has_neuralforecast():
        parser.error("the rendering suite needs neuralforecast")
    if min(args.lengths, default=2) < 2:
        parser.error("a length must be at least 2")
    backends = tuple(args.backends or contenders.KERNEL_BACKENDS[args.device])
    return names, suites.Settings(args.device, backends, args.out, args.quick, tuple(args.lengths))


def main() -> int:
    names, settings = parse_arguments()
    status, plotted = 0, []
    for name in names:
        if name in SIDE_BY_SIDE:
            usable = tuple(x for x in settings.backends if contenders.runs_here(settings.device, x))
            report = SIDE_BY_SIDE[name](replace(settings, backends=usable or ("reference",)))
            if name in ("latency", "memory") and report.figures:
                plotted.append(report)
            continue
        for backend in settings.backends:
            try:
                in_fresh_process(PER_BACKEND[name], settings, backend)
            except Exception as error:
                print(f"The {name} suite stopped for {backend}: {error!r}", flush=True)
                status = 1
    if plotted and not settings.quick:
        from benchmarks.plot import draw  # only this needs matplotlib

        draw(plotted, settings.out / "benchmarks.png")
    print(f"Results are in {settings.out}")
    return status


if __name__ == "__main__":
    sys.exit(main())
