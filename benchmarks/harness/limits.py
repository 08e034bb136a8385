"""This machine's ceilings: the rates of a large copy and of a large matrix product."""

from functools import cache, partial

import torch
import torch.nn.functional as F

from benchmarks.harness import timing

COPY_BYTES = 2**28


@cache
def copy_bandwidth(device: str) -> float:
    """Bytes read plus bytes written, per second."""
    source = torch.rand(COPY_BYTES // 4, device=device)
    sampler = timing.eager([partial(torch.empty_like(source).copy_, source)])
    return 2 * COPY_BYTES / _best(sampler)


@cache
def matmul_rate(device: str, dtype: torch.dtype) -> float:
    """Operations per second. On a CPU, the better of torch's BLAS and oneDNN."""
    size = 4096 if device == "cuda" else 1536
    a, b = torch.randn(2, size, size, device=device, dtype=dtype)
    operands = [(a, b)]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        operands.append((a.to_mkldnn(), b.to_mkldnn()))
    return 2 * size**3 / min(_best(timing.eager([partial(F.linear, *x)])) for x in operands)


def _best(sampler: timing.Sampler) -> float:
    return min(sampler() for _ in range(9))
