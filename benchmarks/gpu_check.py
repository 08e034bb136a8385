"""`make gpu-check`: build, test, sanitize and time the GPU's kernels on this machine's card.

Needs no network. The stages of a round run side by side, and one that takes timings runs alone.
Each stage's output goes to gpu-check.md as it ends, and one that fails does not stop the others.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from benchmarks.harness.report import Report
from benchmarks.harness.settings import Settings, UsageError

Command = tuple[str, ...]

ROOT = Path(__file__).parents[1]
PYTHON = (sys.executable, "-u")
PYTEST = (*PYTHON, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", "-p", "no:cacheprovider")
# A hung kernel must not take the later rounds with it.
STAGE_SECONDS, TOTAL_SECONDS = 180, 470
OPERATOR_CASES = (
    "test_named_case and not long and (cuda-whole or cuda-cluster or cuda-split) "
    "and (bfloat16 or usual or per_query or head_128)"
)
BLOCK_TESTS = "tests/integrations/test_blocks_routes.py"
LAYER_CASES = "sound and triton-float32-bfloat16"
# Parts of the names of the kernels in informer_fast/kernels/layers/triton.
LAYER_KERNELS = (
    "add_dropout",
    "activate",
    "add_norm",
    "batch_norm_backward",
    "elu_pool",
    "_taps",
    "spread",
)


def _tests(*paths: str) -> Command:
    # Each worker holds a CUDA context, and most of their time goes to compiling Triton kernels.
    workers = "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"
    on_gpu = "-k", "not cpu and not test_compile.py"
    return "env", "OMP_NUM_THREADS=1", *PYTEST, *workers, *on_gpu, *paths


def _sanitized(tool: str, kernels: tuple[str, ...], path: str, cases: str) -> Command:
    # Without torch's caching allocator, memcheck sees the true bounds of each tensor.
    uncached = "env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "OMP_NUM_THREADS=1"
    options = f"--tool={tool}", "--error-exitcode=1", *(f"--kernel-name=kns={x}" for x in kernels)
    return *uncached, "compute-sanitizer", *options, *PYTEST, path, "-k", cases


def rounds(out: Path, etth1: Path | None) -> list[dict[str, Command]]:
    """The model and the trainer come first, since users' time goes there."""

    def benchmark(*suites: str) -> Command:
        return *PYTHON, "-m", "benchmarks", *suites, "--out", str(out)

    sanitizers = {
        f"{subject}-{tool}": _sanitized(tool, kernels, path, cases)
        for subject, kernels, path, cases in (
            ("layers", LAYER_KERNELS, "tests/kernels/layers/test_triton_check.py", LAYER_CASES),
            ("operator", ("informer",), "tests/kernels/test_parity.py", OPERATOR_CASES),
        )
        for tool in ("memcheck", "racecheck")
    }
    published = {"published": benchmark("published", "--etth1", str(etth1))}
    operator_tests = "tests/kernels", "--ignore=tests/kernels/layers", "tests/test_doctor.py"
    return [
        {"build": (*PYTHON, "setup.py", "--quiet", "build_ext", "--inplace")},
        {
            # The build succeeds without the module, and leaves a note instead.
            "load": (*PYTHON, "-c", "import informer_fast.kernels.native as n; n.load('_cuda')"),
            "model-tests": _tests("tests/kernels/layers", "tests/model", BLOCK_TESTS),
            "trainer": (
                *PYTEST,
                "-k",
                "cuda",
                "tests/forecast/test_cuda.py",
                "tests/test_capture.py",
            ),
            "model-compile": benchmark("model-compile"),
        },
        {"model": benchmark("model")},
        {
            "operator-tests": _tests(*operator_tests, "tests/test_benchmarks.py"),
            **sanitizers,
            **(published if etth1 else {}),
        },
        {"doctor": (*PYTHON, "-m", "informer_fast.cli", "doctor")},
        {"operator": benchmark("gpu", "variants")},
        {"hosts": benchmark("hosts", "--only", "fused")},
    ]


def run_stage(name: str, command: Command, deadline: float) -> tuple[bool, str]:
    """Whether it passed, and its part of the log."""
    start = time.monotonic()
    if (seconds := min(STAGE_SECONDS, int(deadline - start))) < 1:
        return False, f"# {name}\n\n{name} FAILED: no time was left; run it with --only"
    result = subprocess.run(
        ("timeout", "--kill-after=5", str(seconds), *command),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    verdict = f"{'FAILED' if result.returncode else 'passed'} in {time.monotonic() - start:.0f} s"
    return not result.returncode, f"# {name}\n\n{result.stdout}\n{name} {verdict}"


def run_rounds(chosen: list[dict[str, Command]], report: Report) -> list[str]:
    """The stages that failed."""
    failed, deadline = [], time.monotonic() + TOTAL_SECONDS
    for stages in filter(None, chosen):
        with ThreadPoolExecutor(len(stages)) as pool:
            names = {pool.submit(run_stage, name, x, deadline): name for name, x in stages.items()}
            for job in as_completed(names):
                passed, text = job.result()
                failed += [] if passed else [names[job]]
                report.write(text)
    return failed


def run(settings: Settings) -> Report:
    if settings.device != "cuda":
        raise UsageError("torch sees no GPU")
    every = rounds(settings.out.resolve(), settings.etth1 and settings.etth1.resolve())
    [names] = settings.choose([name for stages in every for name in stages])
    report = Report(settings, "gpu-check")
    failed = run_rounds([{x: stages[x] for x in stages if x in names} for stages in every], report)
    report.write(f"Failed: {', '.join(failed)}" if failed else "Every stage passed")
    report.failed = bool(failed)
    return report
