"""What the operator hands to a backend, and what a backend must offer.

csrc/binding.h reads the tuples' fields by position.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from informer_fast.kernels.arguments import Seed


@dataclass(frozen=True)
class Plan:
    """The sizes and settings of a checked call. No size is zero when a kernel runs."""

    device: torch.device
    dtype: torch.dtype
    batch: int
    heads: int
    q_len: int
    k_len: int
    qk_dim: int
    v_dim: int
    n_top: int
    n_sample: int
    per_query: bool  # sample_index has a row for each query
    scale: float
    masked: bool
    mean_fill: bool  # masked calls fill with the running mean, not the running sum
    dropout_p: float
    padded: bool = False  # the inputs have `extents`


class Inputs(NamedTuple):
    """q, k and v have any strides but a dense last dimension; the rest are contiguous."""

    q: Tensor
    k: Tensor
    v: Tensor
    seed: Seed  # a tensor only on an accelerator, where reading it would stall the host
    sample_index: Tensor | None  # int64 [n] or [Lq,n] on q's device; absent in the backward pass
    # With padding, and then without sample_index. int32 [B,4]: each sequence's own q_len, k_len,
    # n_top and n_sample; it is empty if either length is zero. A backend reads only real rows, and
    # writes zeros to the others of every result (-1s to `selected`).
    extents: Tensor | None
    # int64 [B,Lq] and [B,Lk]: the positions of each sequence's real rows, ascending, and then of
    # its padding, ascending. Without one, the real rows come first. `selected`, the sample and
    # dropout count real rows only.
    query_order: Tensor | None = None
    key_order: Tensor | None = None


class Outputs(NamedTuple):
    out: Tensor  # [B,H,Lq,Dv], last dimension dense
    selected: Tensor  # int64 [B,H,u], contiguous, ascending
    # float32 (or 64) [B,H,u,2], contiguous: each selected row's log-sum-exp, as an offset and
    # 1 / sum(exp(logit - offset)). In one number, a large offset would round the sum away. Only
    # the backend that wrote it reads it, so the base is its own choice.
    lse: Tensor


class Gradients(NamedTuple):
    """`out` is given; a backend writes the other three. Last dimensions are dense."""

    out: Tensor
    q: Tensor
    k: Tensor
    v: Tensor


class UnsupportedError(RuntimeError):
    """A backend cannot run a plan; the message says why."""


class BuildError(UnsupportedError):
    """A backend should serve a plan, but its kernel failed to compile or load."""


class Kernels(Protocol):
    """One backend, set up for one plan. Building it raises `UnsupportedError` if it cannot serve.

    Instances are cached and shared between threads, so per-plan work belongs in the constructor.
    """

    def forward(self, inputs: Inputs, outputs: Outputs) -> None: ...

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None: ...
