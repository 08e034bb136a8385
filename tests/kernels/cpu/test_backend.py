"""How the `cpu` backend is chosen, and how it fails."""

import resource
import sys
import warnings
from pathlib import Path

import pytest
import torch

from informer_fast import probsparse_attention
from informer_fast.kernels import cpu, dispatch
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.problem import UnsupportedError
from tests.kernels.cpu.targets import needs_module

Q = torch.ones(1, 2, 30, 8)


@pytest.fixture
def without_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "informer_fast.kernels._cpu", None)
    dispatch.forget_plans()
    cpu._warn_once.cache_clear()
    yield
    dispatch.forget_plans()


@needs_module
def test_auto_takes_the_fastest_instruction_set():
    prepared = dispatch.prepare(Q, Q, Q, None, Options())
    assert prepared.backend == "cpu"
    wanted = {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability())
    assert prepared.kernels.instruction_set == (wanted or cpu.instruction_sets()[0])


@needs_module
def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="no instruction set 'mmx'"):
        cpu.Kernels(dispatch.prepare(Q, Q, Q, None, Options()).plan, "mmx")


@pytest.mark.usefixtures("without_module")
def test_without_the_module_auto_falls_back_and_says_so_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        probsparse_attention(Q.double(), Q.double(), Q.double())
        assert not caught
        for x in (Q, Q[:, :1], Q.bfloat16()):
            torch.testing.assert_close(probsparse_attention(x, x, x), x)
    assert len(caught) == 1
    assert "plain PyTorch operations" in str(caught[0].message)
    with pytest.raises(UnsupportedError, match="compiled module is not available"):
        probsparse_attention(Q, Q, Q, backend="cpu")


@needs_module
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space, as Linux counts it")
def test_scratch_that_cannot_be_allocated_raises_memory_error():
    # The output takes 16 MB, and a copy of every selected query 4 GB.
    q, k, v = torch.ones(256).expand(1, 1, 2**22, 256), torch.ones(1, 1, 1, 256), Q[:, :1, :1, :1]
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**31, limits[1]))
    try:
        with pytest.raises(MemoryError):
            probsparse_attention(q, k, v, n_top=2**22, backend="cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    torch.testing.assert_close(probsparse_attention(Q, Q, Q, backend="cpu"), Q)
