"""The kernels on every instruction set, rebuilt with AddressSanitizer and UBSan."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pybind11 = pytest.importorskip("pybind11")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, ("g++", "cmake", "ninja"))),
    reason="needs g++, CMake and Ninja on Linux",
)

ROOT = Path(__file__).parents[3]
FLAGS = "-Og -fsanitize=address,undefined -fno-sanitize-recover=all -Werror"

SHARED_CASES = """
import pytest
files = [f"tests/kernels/{x}.py" for x in ("test_parity", "cpu/test_kernels", "layers/test_layers")]
raise SystemExit(pytest.main(["-qxs", "-p", "no:cacheprovider", "-k", "cpu", *files]))
"""

SHORT_VALUES = """
import torch
from informer_fast.kernels.prepared import gather_inputs
from informer_fast.kernels import dispatch
from informer_fast.kernels.arguments import Options
q = torch.ones(1, 1, 70, 16)
prepared = dispatch.prepare(q, q, q, None, Options(backend="cpu"))
prepared.forward(gather_inputs(q, q, q[:, :, 1:].clone(), 0, None, None))
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    tree = tmp_path_factory.mktemp("sanitized")
    settings = {
        "CMAKE_CXX_COMPILER": "g++",
        "CMAKE_CXX_FLAGS": FLAGS,
        "CMAKE_LIBRARY_OUTPUT_DIRECTORY": tree,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-S", ROOT, "-B", tree, "-G", "Ninja", *definitions], check=True)
    subprocess.run(["cmake", "--build", tree], check=True)
    return tree


def run_sanitized(build, script):
    # libstdc++ too, or the sanitizer finds no __cxa_throw to intercept when Python starts.
    runtimes = " ".join(
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    variables = {"LD_PRELOAD": runtimes, "ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "1"}
    prefer_build = f"import informer_fast.kernels as k; k.__path__.insert(0, {str(build)!r})"
    command = [sys.executable, "-c", prefer_build + script]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_the_cases_are_clean(build):
    result = run_sanitized(build, SHARED_CASES)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:3000]


def test_a_read_past_a_tensor_is_caught(build):
    assert "heap-buffer-overflow" in run_sanitized(build, SHORT_VALUES).stderr


def test_instruction_sets_share_no_code(build):
    """The linker would keep one copy of a shared function, perhaps one that the processor lacks."""
    objects = list(build.rglob("kernels.cpp.o"))
    assert objects
    for path in objects:
        symbols = subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()
        assert not [line for line in symbols if line.split()[1] in "TW"]
