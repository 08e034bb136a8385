"""The least time in which this machine could run a case, from its measured ceilings.

The floor is the larger of two times: the bytes that must move at the rate of a large copy, and the
arithmetic at the rate of a large matrix product. A CPU's cache can hold a small case and beat it.
"""

import torch

from benchmarks.harness import limits
from benchmarks.operator.cases import Case


def bytes_moved(case: Case, backward: bool) -> int:
    """Forward reads q, k, v and writes the output; backward reads k, v and one gradient, and
    writes three."""
    return case.tensor_bytes * (10 if backward else 4)


def operations(case: Case, backward: bool) -> float:
    """Products of u by L by D: one to score, two to attend and four backward; a mask halves all
    but the first."""
    products = 1 + (6 if backward else 2) * (0.5 if case.masked else 1)
    return products * 2 * case.batch * case.heads * case.n_top * case.length * case.head_size


def arithmetic_dtype(case: Case) -> torch.dtype:
    """CPUs widen half types to float32."""
    return case.dtype if case.device == "cuda" else torch.float32


def traffic_seconds(case: Case, backward: bool) -> float:
    return bytes_moved(case, backward) / limits.copy_bandwidth(case.device)


def floor_seconds(case: Case, backward: bool) -> float:
    rate = limits.matmul_rate(case.device, arithmetic_dtype(case))
    return max(traffic_seconds(case, backward), operations(case, backward) / rate)
