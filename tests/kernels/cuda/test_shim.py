"""The kernels under the sanitizers on the host, and proof that the shim catches planted faults."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.kernels.cuda import host
from tests.kernels.cuda.targets import CAN_EMULATE

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available() or not CAN_EMULATE, reason="the shim needs g++ on Linux, and no GPU"
)

SANITIZED = ("-O1", *host.SANITIZERS)


def run_shared_cases(library, selection, sanitized):
    environment = os.environ | {host.LIBRARY_VARIABLE: str(library), "OMP_NUM_THREADS": "1"}
    if sanitized:
        # libstdc++ too, or the sanitizer finds no __cxa_throw to intercept when Python starts.
        runtimes = [
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        environment |= {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", "pytest", "-qxs", "tests/kernels/test_parity.py", "-k"]
    return subprocess.run(
        [*command, selection], cwd=host.ROOT, env=environment, capture_output=True, text=True
    )


def planted(directory, *faults):
    """A copy of csrc with each (file, right, wrong) in it."""
    tree = shutil.copytree(host.ROOT / "csrc", directory / "csrc")
    for file, right, wrong in faults:
        source = (tree / "cuda" / file).read_text()
        assert source.count(right) == 1
        (tree / "cuda" / file).write_text(source.replace(right, wrong))
    return tree


def test_shared_cases_are_clean_under_the_sanitizers():
    selection = "shim-whole-forward or shim-cluster-reverse or shim-split-reverse"
    result = run_shared_cases(host.build(SANITIZED), selection, sanitized=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_a_removed_barrier_is_caught_in_both_orders(tmp_path):
    barrier = "sync_block();  // dS is complete"
    library = host.build(csrc=planted(tmp_path, ("backward.cuh", barrier, "")), only="Half")
    for order in ("forward", "reverse"):
        result = run_shared_cases(library, f"shim-whole-{order}-usual-torch.float16", False)
        assert "AssertionError: grad_q" in result.stdout


def test_a_late_wait_and_a_missing_one_are_caught(tmp_path):
    wait, later = "  wait_for_earlier_kernels();\n", "  if (block.step.phases != kMergeQueries)"
    late = ("backward.cuh", wait, ""), ("backward.cuh", later, wait + later)
    start = "void forward_kernel(INFORMER_PARAMETER Arguments arguments) {\n"
    missing = "forward.cuh", start, start + "if (arguments.problem.masked) return;"
    library = host.build(csrc=planted(tmp_path, *late, missing), only="Half")
    for case, error in (
        ("usual", "used before waiting"),
        ("usual_masked", "ended without waiting"),
    ):
        result = run_shared_cases(library, f"shim-whole-forward-{case}-torch.float16", False)
        assert error in result.stderr


def test_a_load_one_row_too_far_is_caught(tmp_path):
    tree = planted(
        tmp_path, ("tile.cuh", "return span.row(tile, r);", "return span.row(tile, r) + 1;")
    )
    library = host.build(SANITIZED, csrc=tree, only="Half")
    result = run_shared_cases(library, "shim-whole-forward-usual-torch.float16", sanitized=True)
    assert "heap-buffer-overflow" in result.stderr
    assert "READ of size 16" in result.stderr
