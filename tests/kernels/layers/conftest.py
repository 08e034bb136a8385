"""Every way of running the layers that this machine offers."""

import copy

import pytest
import torch

from informer_fast.kernels import cpu, native
from informer_fast.kernels.layers.backends import find_kernels
from informer_fast.kernels.layers.cpu import Kernels, launch, products
from tests.kernels.cpu import targets as cpu_targets
from tests.kernels.triton import targets as triton_targets

FLOAT = torch.float32
INSTRUCTION_SETS = cpu.instruction_sets() if cpu_targets.targets() else []
TRITON = triton_targets.targets()[:1]


def cpu_kernels(monkeypatch, instruction_set, library):
    """Each way to multiply, whatever this processor would choose."""
    if library == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("torch has no oneDNN")
    module = native.load("_cpu").Layers(instruction_set, cpu.parallel_for_address())
    monkeypatch.setattr(launch, "kernels", lambda: module)
    monkeypatch.setattr(products, "onednn_is_wider", lambda: library == "onednn")
    monkeypatch.setattr(products, "blas_is_untuned", lambda: library == "thin")
    monkeypatch.setattr(products, "_FEWEST_THIN_WEIGHTS", 0)
    monkeypatch.setattr(products, "_FEWEST_ONEDNN_MULTIPLIES", 0)
    monkeypatch.setattr(products, "multiplies_natively", lambda dtype: True)
    return Kernels(torch.bfloat16 if library == "bfloat16" else FLOAT)


def triton_kernels(monkeypatch, device, full_dtype, dtype):
    return copy.copy(
        find_kernels("triton", torch.empty(0, device=device).device, full_dtype, dtype)
    )


def ways(libraries):
    for name in INSTRUCTION_SETS:
        for library in libraries:
            yield pytest.param((cpu_kernels, name, library), id=f"cpu_{name}-{library}")
    for target in TRITON:
        for dtype in target.dtypes:
            for full_dtype in dict.fromkeys((FLOAT, dtype)):
                label = f"triton-{full_dtype}-{dtype}".replace("torch.", "")
                yield pytest.param((triton_kernels, target.device, full_dtype, dtype), id=label)


def poisoned(request, monkeypatch):
    """Results start as NaN, so that a cell nothing wrote shows."""
    build, *settings = request.param
    kernels = build(monkeypatch, *settings)
    empty = kernels.empty

    def poison(shape, dtype):
        result = empty(shape, dtype)
        result.untyped_storage().fill_(255)
        return result

    kernels.empty = poison
    return kernels


@pytest.fixture(params=list(ways(["blas", "bfloat16"])))
def kernels(request, monkeypatch):
    return poisoned(request, monkeypatch)


@pytest.fixture(params=list(ways(["blas", "onednn", "thin", "bfloat16"])))
def multiplying(request, monkeypatch):
    """For layers with products: on a CPU, through each library too."""
    return poisoned(request, monkeypatch)
