"""Installing on a machine that cannot build the kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

PROGRAM = """
import torch, warnings, informer_fast
warnings.simplefilter("always")
for length in (10, 20):
    x = torch.ones(1, 1, length, 4)
    assert torch.allclose(informer_fast.probsparse_attention(x, x, x), x)
informer_fast.probsparse_attention(x, x, x, backend="cpu")
"""


def test_without_a_compiler_it_installs_runs_and_says_so_once(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    built = shutil.ignore_patterns(".*", "build", "tests", "*.so", "*.skipped", "*.egg-info")
    shutil.copytree(ROOT, source, ignore=built)
    install = [
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        source,
    ]
    no_compiler = os.environ | {"CXX": str(tmp_path / "missing")}
    subprocess.run([sys.executable, "-m", "pip", *install], env=no_compiler, check=True)

    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=site, capture_output=True, text=True
    )

    warning, error = result.stderr.split("Traceback")[0], result.stderr.split("Traceback")[-1]
    assert warning.count("Warning:") == 1
    assert "backend 'cpu' cannot run this call" in error
    assert "the build failed at installation" in error
