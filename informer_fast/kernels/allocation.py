"""How results are laid out, and uninitialised memory for them and for workspaces."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from informer_fast.kernels import torch_private
from informer_fast.kernels.arguments import Signature

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # shape, strides, dtype
Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]


def allocator(device: torch.device) -> Allocator:
    # Inductor's allocators take under half the time, but know only the current GPU.
    is_current = device.type != "cuda" or torch.cuda.device_count() == 1
    if is_current and (fast := torch_private.empty_strided.get(device.type)):
        return fast
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


@lru_cache(maxsize=1024)
def dense_layout(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides that an `Allocator` takes for a contiguous tensor."""
    return tuple(shape), tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def output_layouts(q: Signature, v: Signature, n_top: int) -> tuple[Layout, ...]:
    """Those of the fields of `Outputs`."""
    batch, heads = q.shape[:2]
    selected = (batch, heads, n_top), (heads * n_top, n_top, 1), torch.int64
    lse_dtype = torch.promote_types(q.dtype, torch.float32)
    lse = (batch, heads, n_top, 2), (heads * n_top * 2, n_top * 2, 2, 1), lse_dtype
    return _rows_like(q, v.shape[3]), selected, lse


def gradient_layouts(*qkv: Signature) -> tuple[Layout, ...]:
    return tuple(_rows_like(x, x.shape[3]) for x in qkv)


def _rows_like(like: Signature, width: int) -> Layout:
    """A `[B,H,L,width]`, stored as `[B,L,H,width]` if `like` is stored that way."""
    batch, heads, length, _ = like.shape
    if like.strides[1] < like.strides[2]:
        strides = length * heads * width, width, heads * width, 1
    else:
        strides = heads * length * width, length * width, width, 1
    return (batch, heads, length, width), strides, like.dtype
