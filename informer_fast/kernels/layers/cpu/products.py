"""Matrix products, by whichever of torch's libraries suits the processor.

Nothing here is recorded by autograd or recast by autocast.
"""

from functools import cache

import torch
from torch import Tensor

from informer_fast.kernels import cpu, native, torch_private
from informer_fast.kernels.layers.cpu.launch import empty, run

# A oneDNN call costs tens of microseconds more than a BLAS one.
_FEWEST_ONEDNN_MULTIPLIES = 2**23
# Outside these, the BLAS is as fast as csrc/cpu/layers/thin_product.h.
_THIN_ROWS, _FEWEST_THIN_WEIGHTS = (4, 384), 2**15
_FEW_COLUMNS = 32


@cache
def multiplies_natively(dtype: torch.dtype) -> bool:
    if dtype == torch.float32 or not torch.backends.mkldnn.is_available():
        return dtype == torch.float32
    return torch_private.onednn_multiplies[dtype]()


@cache
def blas_is_untuned() -> bool:
    """MKL keeps its kernels for thin products, and its AVX-512 ones, for Intel's processors."""
    return torch.backends.mkl.is_available() and native.load("_cpu").is_amd()


@cache
def onednn_is_wider() -> bool:
    """oneDNN goes by the instruction set alone."""
    has_avx512 = "avx512" in cpu.instruction_sets()
    return has_avx512 and blas_is_untuned() and torch_private.onednn_linear is not None


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    thin = _is_thin(a, b)
    if not thin and _suits_onednn(a, b):
        result = torch_private.onednn_linear(_by_rows(a), b.T, bias, "none", [], "")
        return result if out is None else out.copy_(result)
    if out is None:
        out = empty((a.shape[0], b.shape[1]), a.dtype)
    if thin:
        run("thin_product", out, a, b.T, bias)
        return out
    if bias is None:
        return torch.mm(a, b, out=out)
    return torch.addmm(bias, a, b, out=out)


def add_product(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if total.dtype != a.dtype or _suits_onednn(a, b):
        return total.add_(product(a, b))
    return total.addmm_(a, b)


def weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    """A BLAS is up to six times as fast with few rows in its result as with few columns."""
    if rows.shape[1] <= min(_FEW_COLUMNS, grad.shape[1]):
        return product(rows.T, grad).T.contiguous().float()
    return product(grad.T, rows).float()


def _is_thin(a: Tensor, b: Tensor) -> bool:
    return (
        _THIN_ROWS[0] <= a.shape[0] <= _THIN_ROWS[1]
        and b.numel() >= _FEWEST_THIN_WEIGHTS
        and blas_is_untuned()
        and a.dtype == torch.float32
        and a.is_contiguous()
        and b.T.is_contiguous()
    )


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        onednn_is_wider()
        and a.dtype == torch.float32
        and a.shape[0] * b.numel() >= _FEWEST_ONEDNN_MULTIPLIES
        and bool(torch.backends.mkldnn.enabled)
    )


def _by_rows(a: Tensor) -> Tensor:
    if a.is_contiguous():
        return a
    rows = empty(a.shape)
    run("transpose", rows, a.T)
    return rows
