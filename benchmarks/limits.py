"""The least time in which this machine could run a case, from its measured ceilings.

The floor is the larger of two times: the bytes that must move at the rate of a large copy, and the
arithmetic at the rate of a large matrix product. A CPU's cache can hold a small case and beat it.
"""

from functools import cache, partial

import torch
import torch.nn.functional as F

from benchmarks import timing
from benchmarks.cases import Case

COPY_BYTES = 2**28


def bytes_moved(case: Case, backward: bool) -> int:
    """Forward reads q, k, v and writes the output; backward reads k, v and one gradient, and
    writes three."""
    return case.tensor_bytes * (10 if backward else 4)


def operations(case: Case, backward: bool) -> float:
    """Products of u by L by D: one to score, two to attend and four backward; a mask halves all
    but the first."""
    products = 1 + (6 if backward else 2) * (0.5 if case.masked else 1)
    return products * 2 * case.batch * case.heads * case.n_top * case.length * case.head_size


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


def arithmetic_dtype(case: Case) -> torch.dtype:
    """CPUs widen half types to float32."""
    return case.dtype if case.device == "cuda" else torch.float32


def traffic_seconds(case: Case, backward: bool) -> float:
    return bytes_moved(case, backward) / copy_bandwidth(case.device)


def floor_seconds(case: Case, backward: bool) -> float:
    rate = matmul_rate(case.device, arithmetic_dtype(case))
    return max(traffic_seconds(case, backward), operations(case, backward) / rate)


def _best(sampler: timing.Sampler) -> float:
    return min(sampler() for _ in range(timing.ROUNDS))
