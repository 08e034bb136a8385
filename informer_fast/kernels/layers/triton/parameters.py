"""What the host passes to a layer kernel. A kernel's annotations are its signature.

A pointer is aligned to 16 bytes or null, so an absent tensor needs no binary of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton.language as tl


class Full(NamedTuple):
    """A pointer to the dtype of the weights and the residual stream."""


class Rounded(NamedTuple):
    """A pointer to the dtype of products."""


class Floats(NamedTuple):
    """A pointer to float32."""


class Integers(NamedTuple):
    """A pointer to int64."""


class Dropout(NamedTuple):
    """A `Mask`. Whichever form of the seed is absent is zero."""

    seed_address: Integers
    seed_low: tl.uint32
    seed_high: tl.uint32
    number: tl.int32
    threshold: tl.uint32
    keep_scale: tl.float32
    first_row: tl.int32


class Statistics(NamedTuple):
    """A `BatchNorm`."""

    weight: Full
    bias: Full
    mean: Floats
    variance: Floats
    eps: tl.float32


@dataclass(frozen=True)
class Blocks:
    """The tile that a program holds."""

    rows: int
    columns: int
    warps: int
    stages: int
    registers: int  # the most for a thread


@dataclass(frozen=True)
class Variant:
    """All that a binary is specialised on. No length is among it."""

    full_dtype: torch.dtype
    dtype: torch.dtype
    width: int
    blocks: Blocks
    early: bool = False  # no layer kernel starts before the kernel ahead of it ends
