"""Runs the kernels of csrc/cpu/layers, and allocates for them."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import cpu, native
from informer_fast.kernels.problem import UnsupportedError

_ABSENT = (0, 0, 0, 0)
_CPU = torch.device("cpu")
_HUGE_PAGE = 2 << 20


@cache
def kernels() -> Any:
    return native.load("_cpu").Layers(cpu.instruction_sets()[0], cpu.parallel_for_address())


@cache
def available() -> bool:
    try:
        kernels()
    except UnsupportedError:
        return False
    return True


def run(kernel: str, *arguments: Any) -> None:
    """A tensor is passed as the rows of its last dimension, and None as an absent one."""
    passed = [_array(x) if x is None or isinstance(x, Tensor) else x for x in arguments]
    getattr(kernels(), kernel)(torch.get_num_threads(), *passed)


def _array(x: Tensor | None) -> tuple[int, int, int, int]:
    if x is None:
        return _ABSENT
    if not (x.is_cpu and x.is_contiguous()):
        raise ValueError("the layer kernels take contiguous CPU tensors")
    width = x.shape[-1]
    return x.data_ptr(), x.numel() // width, width, native.DTYPE_CODES[x.dtype]


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    result = torch.empty(shape, dtype=dtype, device=_CPU)
    if result.nbytes > _HUGE_PAGE:
        _prefer_huge_pages()(result.data_ptr(), result.nbytes)
    return result


@cache
def _prefer_huge_pages() -> Any:
    return native.load("_cpu").prefer_huge_pages


def empty_group_sums(rows: Tensor, *shape: int) -> Tensor:
    """Room for the column sums of each group of `rows`."""
    groups = -(rows.numel() // rows.shape[-1] // -kernels().group_rows)
    return empty(groups, *shape, rows.shape[-1])
