"""What is measured: the shapes and options of each suite, and random inputs for them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.counts import row_count

LENGTHS = (96, 192, 336, 512, 720, 1024, 2048)
QUICK_LENGTHS = (96, 336, 720)
VARIANT_LENGTHS = (96, 720)
SCALING_LENGTHS = (1280, 2560, 5120, 10240, 20480)
MAX_INPUT_SETS = 64


@dataclass(frozen=True)
class Case:
    device: str
    dtype: torch.dtype
    batch: int
    length: int
    heads: int = 8
    head_size: int = 64
    factor: int = 5
    masked: bool = False
    dropout_p: float = 0.0
    padded: bool = False
    dense: bool = False  # stored as [B,H,L,D], not as the [B,L,H,D] that projections give
    variant: str = "plain"

    @property
    def n_top(self) -> int:
        """Queries selected and, as q and k have one length, keys sampled."""
        return int(row_count(self.length, self.factor))

    @property
    def tensor_bytes(self) -> int:
        return self.batch * self.heads * self.length * self.head_size * self.dtype.itemsize


class Inputs(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    grad_out: Tensor


def standard_case(device: str, length: int) -> Case:
    """Batch 32, as Informer trains; on a CPU, less where the quadratic peers would take minutes."""
    if device == "cuda":
        return Case(device, torch.bfloat16, 32, length)
    return Case(device, torch.float32, 2 ** min(5, max(1, int(math.log2(8192 / length)))), length)


def scaling_case(device: str, length: int) -> Case:
    return replace(
        standard_case(device, LENGTHS[0]), batch=8 if device == "cuda" else 2, length=length
    )


def variant_cases(device: str, length: int) -> list[Case]:
    """The standard case, then each departure from it."""
    base = standard_case(device, length)
    other_dtypes = [x for x in (torch.float32, torch.bfloat16, torch.float16) if x != base.dtype]
    return [
        base,
        replace(base, variant="masked", masked=True),
        *(replace(base, variant=dtype_name(dtype), dtype=dtype) for dtype in other_dtypes),
        replace(base, variant="batch 1", batch=1),
        *(replace(base, variant=f"head size {size}", head_size=size) for size in (16, 32, 128)),
        replace(base, variant="dropout", dropout_p=0.1),
        replace(base, variant="padding", padded=True),
        replace(base, variant="factor 10", factor=10),
        replace(base, variant="dense layout", dense=True),
    ]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def make_inputs(case: Case) -> Inputs:
    def draw() -> Tensor:
        shape = case.batch, case.length, case.heads, case.head_size
        rows = torch.randn(shape, device=case.device, dtype=case.dtype).transpose(1, 2)
        return rows.contiguous() if case.dense else rows

    return Inputs(draw(), draw(), draw(), draw())


def input_sets(case: Case) -> list[Inputs]:
    """Inputs to rotate among. On a GPU q, k and v fill L2 twice, so that it cannot serve them."""
    count = 1
    if case.device == "cuda":
        cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        count = min(max(2, math.ceil(2 * cache / (3 * case.tensor_bytes))), MAX_INPUT_SETS)
    return [make_inputs(case) for _ in range(count)]


def padding_mask(case: Case) -> Tensor:
    """Sequences that keep from all to three quarters of their rows."""
    lengths = torch.linspace(case.length, case.length * 0.75, case.batch, device=case.device)
    return torch.arange(case.length, device=case.device) >= lengths[:, None]
