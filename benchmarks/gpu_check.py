"""`make gpu-check`: build, test, sanitize and time the GPU backends on this machine's card.

Needs no network. Each stage's output goes to gpu-check.md as it is printed, and a stage that
fails does not stop those after it.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
PYTEST = (
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "--tb=short",
    "--maxfail=20",
    "-p",
    "no:cacheprovider",
)
STAGE_SECONDS = 300  # a hung kernel must not take the later stages with it
SANITIZED_CASES = (
    "test_named_case and not long and (cuda-whole or cuda-cluster or cuda-split) "
    "and (bfloat16 or usual or per_query or head_128)"
)


def stages(out: Path) -> dict[str, tuple[str, ...]]:
    # Each worker holds a CUDA context, and most of their time goes to compiling Triton kernels.
    workers = ("-n", "auto", "--maxprocesses", "16", "--dist", "worksteal")
    gpu_tests = (
        "tests",
        "-k",
        "not cpu and not test_compile.py and not test_install",
        # These run on the CPU alone, but for the trainer's, which have a stage of their own.
        *(
            f"--ignore=tests/{x}"
            for x in ("forecast", "integrations", "citizenship", "test_cli.py")
        ),
    )
    sanitized = (*PYTEST, "tests/kernels/test_parity.py", "-k", SANITIZED_CASES)

    def sanitize(tool: str) -> tuple[str, ...]:
        # Without torch's caching allocator, memcheck sees the true bounds of each tensor.
        uncached = ("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1")
        options = (f"--tool={tool}", "--error-exitcode=1", "--kernel-name=kns=informer")
        return (*uncached, "compute-sanitizer", *options, *sanitized)

    return {
        "build": (sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"),
        # The build succeeds without the module, and leaves a note instead.
        "load": (sys.executable, "-c", "import informer_fast.kernels.native as n; n.load('_cuda')"),
        "tests": ("env", "OMP_NUM_THREADS=1", *PYTEST, *workers, *gpu_tests),
        "trainer": (*PYTEST, "tests/forecast/test_cuda.py"),
        "doctor": (sys.executable, "-m", "informer_fast.cli", "doctor"),
        "memcheck": sanitize("memcheck"),
        "racecheck": sanitize("racecheck"),
        "benchmarks": (sys.executable, "-m", "benchmarks", "gpu", "variants", "--out", str(out)),
        # Without the compiled peer, whose four compilations would outlast the stage.
        "model": (sys.executable, "-m", "benchmarks", "model", "--quick", "--out", str(out)),
    }


def run_stage(name: str, command: tuple[str, ...], log: Path) -> bool:
    start = time.monotonic()
    with log.open("a", encoding="utf-8", buffering=1) as file:

        def say(text: str) -> None:
            print(text, end="", flush=True)
            file.write(text)

        say(f"\n# {name}\n\n")
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(
            ("timeout", str(STAGE_SECONDS), *command),
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            for line in process.stdout or ():
                say(line)
        verdict = "FAILED" if process.returncode else "passed"
        say(f"\n{name} {verdict} in {time.monotonic() - start:.0f} s\n")
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--only", nargs="+", choices=stages(ROOT), metavar="STAGE")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    log = out / "gpu-check.md"
    log.write_text(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n", encoding="utf-8")
    failed = [
        name
        for name, command in stages(out).items()
        if name in (arguments.only or [name]) and not run_stage(name, command, log)
    ]
    print(f"Failed: {', '.join(failed)}" if failed else "Every stage passed", f"({log})")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
