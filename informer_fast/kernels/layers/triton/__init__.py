"""The layers' kernels on a GPU: Triton for passes over memory, and cuBLAS for products."""

import math

import torch
from torch import Tensor

from informer_fast.kernels import gpu
from informer_fast.kernels.layers.triton.launch import Launcher


class Kernels(Launcher):
    name = "triton"
    chunk_elements = 2**27
    most_kept_bytes = math.inf
    # About what tensor cores do in the time of the 40 small launches that compact rows add. Without
    # them, float32 products are 16 times as slow.
    fewest_skipped_multiplies = 2**35

    def pays_to_skip(self, multiplies: int) -> bool:
        is_slow = self.dtype == torch.float32 and not gpu.tf32_allowed()
        return multiplies * (16 if is_slow else 1) >= self.fewest_skipped_multiplies

    def product(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        if out is None:  # autocast leaves a call with `out` alone
            out = self.empty((a.shape[0], b.shape[1]), a.dtype)
        return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)

    def add_product(self, total: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if total.dtype == a.dtype:
            return total.addmm_(a, b)
        return total.add_(self._widened_product(a, b))

    def weight_gradient(self, grad: Tensor, rows: Tensor) -> Tensor:
        if self.dtype == self.full_dtype:
            return self.product(grad.T, rows)
        return self._widened_product(grad.T, rows)

    def column_sums(self, rows: Tensor) -> Tensor:
        return rows.sum(0, dtype=self.full_dtype)

    def _widened_product(self, a: Tensor, b: Tensor) -> Tensor:
        """cuBLAS writes its float32 sums as they are, which spares a cast."""
        if a.dtype == torch.float16 and torch.backends.cuda.matmul.allow_fp16_accumulation:
            return self.product(a, b).float()  # the caller asked for float16 sums
        out = self.empty((a.shape[0], b.shape[1]), torch.float32)
        if a.is_cpu:  # under the interpreter; torch has `out_dtype` for GPUs only
            return torch.mm(a.float(), b.float(), out=out)
        return torch.mm(a, b, out_dtype=torch.float32, out=out)
