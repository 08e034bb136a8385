"""What the host passes to a kernel: `Call` at run time and `Variant` at compile time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from informer_fast.kernels.triton.tiles import Blocks

# A launch runs the phases whose bits it is given.
PHASES = (1, 2, 4)


class Strided(NamedTuple):
    """A `[B,H,L,D]` tensor with dense rows. Strides count elements."""

    data: Any
    batch_stride: Any
    head_stride: Any
    row_stride: Any


class Settings(NamedTuple):
    """What every call with one plan shares."""

    heads: Any
    q_len: Any
    k_len: Any
    n_top: Any
    n_sample: Any
    scale: Any
    drop_threshold: Any
    keep_scale: Any
    # In float32 words; `Head` says what the parts hold.
    scratch_per_head: Any
    partials_offset: Any
    softmax_offset: Any


class Call(NamedTuple):
    q: Strided
    k: Strided
    v: Strided
    out: Strided
    selected: Any
    lse: Any
    scratch: Any
    # These five may be null, which keeps them from multiplying the variants.
    sample_index: Any
    extents: Any
    query_order: Any
    key_order: Any
    seed_address: Any
    seed_low: Any
    seed_high: Any
    settings: Settings


class Grads(NamedTuple):
    out: Strided
    q: Strided
    k: Strided
    v: Strided


@dataclass(frozen=True)
class Variant:
    """All that a binary is specialised on. No length is among it."""

    dtype: torch.dtype
    qk_dim: int
    v_dim: int
    qk_width: int  # the head sizes, padded to a tile
    v_width: int
    partial_width: int
    masked: bool
    mean_fill: bool
    dropout: bool
    per_query: bool  # forward only
    many_top: bool  # backward only: the selected queries do not fit one tile
    padded: bool  # the call has extents
    aligned: bool  # every row starts on a 16-byte boundary
    precision: str  # of matrix products
    exact_precision: str  # of those that also sum V
    early: bool  # launched while the kernel before it ends
    blocks: Blocks
