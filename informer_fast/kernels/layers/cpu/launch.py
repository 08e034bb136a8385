"""Runs the kernels of csrc/cpu/layers, and allocates for them."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import allocation, cpu, native
from informer_fast.kernels.layers.interface import BatchNorm

_ABSENT = (0, 0, 0, 0)
_allocate = allocation.allocator(torch.device("cpu"))
_HUGE_PAGE = 2 << 20


@cache
def kernels() -> Any:
    return native.load("_cpu").Layers(cpu.instruction_sets()[0], cpu.parallel_for_address())


def run(kernel: str, *arguments: Any) -> None:
    getattr(kernels(), kernel)(torch.get_num_threads(), *map(_passed, arguments))


def _passed(x: Any) -> Any:
    """As csrc/cpu/layers/binding.h unpacks it."""
    if x is None:
        return _ABSENT
    if not isinstance(x, Tensor):
        return tuple(map(_passed, x)) if type(x) is BatchNorm else x
    if not (x.is_cpu and x.is_contiguous()):
        raise ValueError("the layer kernels take contiguous CPU tensors")
    if x.dtype == torch.int64:
        return x.data_ptr()
    width = x.shape[-1]
    return x.data_ptr(), x.numel() // width, width, native.DTYPE_CODES[x.dtype]


def empty(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    result = _allocate(*allocation.dense_layout(shape), dtype)
    if result.nbytes > _HUGE_PAGE:
        _prefer_huge_pages()(result.data_ptr(), result.nbytes)
    return result


@cache
def _prefer_huge_pages() -> Any:
    return native.load("_cpu").prefer_huge_pages
