"""Builds the CUDA kernels' own source for the host, against the twins in shim/hardware."""

import functools
import hashlib
import importlib.util
import itertools
import os
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pybind11

from informer_fast.kernels import cuda

ROOT = Path(__file__).parents[3]
SHIM = Path(__file__).parent / "shim"
ELEMENTS = ("Float32", "Half", "BFloat16", "TensorFloat32")
# Fibers switch stacks behind the sanitizer's back; UBSan still checks the bounds of local arrays.
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0")
# Names a build that replaces the plain one, in the subprocesses that test such builds.
LIBRARY_VARIABLE = "INFORMER_SHIM_LIBRARY"


def definitions(element, general):
    return f"-DINFORMER_ELEMENT={element}", f"-DINFORMER_GENERAL={general:d}"


def build(flags=("-O2",), csrc=ROOT / "csrc", only=None):
    """The path of the module. Objects are cached under build/ by their preprocessed source.

    With `only`, the usual kernels of that element type alone are taken from `csrc`, which saves
    compiling the others.
    """
    units = [[SHIM / "fibers.cpp"], [ROOT / "csrc/cuda/module.cpp", "-O1"]]
    for element, general in itertools.product(ELEMENTS, (0, 1)):
        tree = csrc if only is None or (only == element and not general) else ROOT / "csrc"
        unit = ["-xc++", tree / "cuda/kernels.cu", f"-I{tree}", *definitions(element, general)]
        if element == "TensorFloat32":  # no CPU call runs it
            unit += ["-O0", "-fno-sanitize=all"]
        units.append(unit)
    includes = (SHIM, ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include"))
    common = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    common += ["-fcf-protection=none", *(f"-I{path}" for path in includes)]

    def compile_unit(unit):
        command = ["g++", *flags, *unit, *common]
        source = subprocess.run([*command, "-E", "-P"], capture_output=True, check=True).stdout
        return _cached([*command, "-c"], source, ".o")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return _cached(["g++", *flags, "-shared", *pool.map(compile_unit, units)], b"", ".so")


def _cached(command, source, suffix):
    path = (
        ROOT / "build/shim" / (hashlib.sha1(repr(command).encode() + source).hexdigest() + suffix)
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            subprocess.run([*command, "-o", Path(scratch, "output")], check=True)
            Path(scratch, "output").replace(path)
    return path


@functools.cache
def _module():
    path = os.environ.get(LIBRARY_VARIABLE) or build()
    spec = importlib.util.spec_from_file_location("shim._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class HostKernels(cuda.Kernels):
    """The `cuda` backend on CPU tensors."""

    def __init__(self, plan, tuning=None, order="forward", shared_bytes=227 << 10):
        """`shared_bytes` is the most that a block may have; by default an H100's."""
        self._variables = {"INFORMER_SHIM_ORDER": order, "INFORMER_SHIM_SHARED": str(shared_bytes)}
        super().__init__(plan, tuning)

    def _load(self, plan):
        return _module()

    def _on_device(self, device, launch, *arguments):
        with mock.patch.dict(os.environ, self._variables):
            return launch(*arguments, 0)
