"""What the layers ask of a device. csrc/cpu/layers/interface.h lists the kernels."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from informer_fast.kernels.arguments import Seed


class Mask(NamedTuple):
    """`sampler.keep_mask`, with `number` for the head, rows for queries and columns for keys."""

    seed: Seed = 0
    number: int = 0
    threshold: int = 0
    keep_scale: float = 1.0
    first_row: int = 0


class BatchNorm(NamedTuple):
    weight: Tensor
    bias: Tensor
    mean: Tensor  # float32, as is the variance
    variance: Tensor
    eps: float


class Kernels(Protocol):
    """One device's kernels for one pair of dtypes. Autograd and autocast see nothing of them."""

    name: str
    device: torch.device
    full_dtype: torch.dtype  # of the weights and the residual stream
    dtype: torch.dtype  # of products

    # The feed-forward block takes about this many hidden elements at a time. Past this many bytes,
    # it computes them again in the backward pass.
    chunk_elements: int
    most_kept_bytes: float

    def pays_to_skip(self, multiplies: int) -> bool:
        """Whether leaving this many out of a forward pass pays for moving the other rows."""

    def run(self, kernel: str, *arguments: Any) -> None:
        """Results come first. A tensor is passed as the dense rows of its last dimension."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor: ...

    def count_groups(self, rows: int, width: int, sequences: int = 1) -> int:
        """How many partial sums of the columns a kernel leaves, for `rows` in each sequence."""

    def product(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """`a @ b + bias`, for dense matrices or their transposes."""

    def add_product(self, total: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """`total + a @ b`, in place."""

    def weight_gradient(self, grad: Tensor, rows: Tensor) -> Tensor:
        """`grad.T @ rows`, in the weights' dtype."""

    def column_sums(self, rows: Tensor) -> Tensor: ...


def check_shapes(shape: tuple[int, ...], *tensors: Tensor | None) -> None:
    """Kernels read raw addresses, so a replaced weight must not be shorter than they expect."""
    for x in tensors:
        if x is not None and x.shape != shape:
            raise ValueError(
                f"a layer's input and weights differ in shape: {tuple(x.shape)} for {tuple(shape)}"
            )
