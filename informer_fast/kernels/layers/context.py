"""What the layers of one forward pass share, and what they hand to each other."""

from collections.abc import Sequence
from enum import Enum
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import sampler, torch_private
from informer_fast.kernels.arguments import Seed
from informer_fast.kernels.layers.interface import Kernels, Mask
from informer_fast.kernels.modes import materialized

Affine = tuple[Tensor, Tensor]  # a weight and its bias
_NO_DROPOUT = Mask()


class Rows(NamedTuple):
    """One `[B,L,C]` value as two outputs of a layer, whose backward pass adds their gradients.

    That spares a cast and a sum. Without autocast the two share their memory.
    """

    full: Tensor | None  # for the residual stream
    rounded: Tensor | None  # for products


class Form(Enum):
    """Which of its `Rows` a layer is to write. `FULL` alone is safe for any code to edit."""

    FULL = 1
    ROUNDED = 2
    BOTH = 3


class Branch(NamedTuple):
    """A product, and the bias that the next kernel is to add as it reads it."""

    rows: Tensor
    bias: Tensor | None = None


class Context:
    kept_share = 1.0  # of the kernels' `most_kept_bytes`

    def __init__(self, kernels: Kernels, seed: Seed | None = None) -> None:
        self.kernels = kernels
        self._seed = seed
        self._masks = 0
        self._spans: dict[int, tuple[int, int]] = {}  # in `_rounded_weights`, by a weight's id

    def draw_seed(self) -> Seed:
        return sampler.draw_eager_seed(self.kernels.device)

    def draw_mask(self, dropout_p: float) -> Mask:
        """A pass draws one seed for all its masks, and none without dropout."""
        if not dropout_p:
            return _NO_DROPOUT
        if self._seed is None:
            self._seed = self.draw_seed()
        self._masks += 1
        rate = sampler.drop_threshold(dropout_p), sampler.keep_scale(dropout_p)
        return Mask(self._seed, self._masks - 1, *rate)

    def full(self, x: Rows | Tensor) -> Tensor:
        return _dense(x[0] if isinstance(x, Rows) else x, self.kernels.full_dtype)

    def rounded(self, x: Rows | Tensor) -> Tensor:
        return _dense(x[1] if isinstance(x, Rows) else x, self.kernels.dtype)

    def round_weights(self, weights: Sequence[Tensor]) -> None:
        """Casts them for products in one launch, into one buffer."""
        if weights and self.kernels.dtype != self.kernels.full_dtype:
            sizes = [weight.numel() for weight in weights]
            spans = list(pairwise(accumulate(sizes, initial=0)))
            self._spans = dict(zip(map(id, weights), spans, strict=True))
            self._rounded_weights = self.kernels.empty((spans[-1][1],), self.kernels.dtype)
            with torch.no_grad():
                copies = self._rounded_weights.split_with_sizes(sizes)
                torch_private.copy_all(copies, [weight.view(-1) for weight in weights])

    def stacked(self, *weights: Tensor) -> Tensor:
        """Their rows, one after another, for products. It is called with autograd off."""
        spans = [span for weight in weights if (span := self._spans.get(id(weight)))]
        if len(spans) == len(weights) and all(a[1] == b[0] for a, b in pairwise(spans)):
            return self._rounded_weights[spans[0][0] : spans[-1][1]].view(-1, *weights[0].shape[1:])
        return _dense(weights[0] if len(weights) == 1 else torch.cat(weights), self.kernels.dtype)


def _dense(x: Tensor | None, dtype: torch.dtype) -> Tensor:
    assert x is not None, "the layer before was asked for another form"
    return materialized(x if x.dtype == dtype else x.to(dtype))


def empty_rows(kernels: Kernels, shape: tuple[int, ...], form: Form) -> tuple[Rows, Rows]:
    """What a layer returns, and what its kernel must write to fill that."""
    full = None if form is Form.ROUNDED else kernels.empty(shape, kernels.full_dtype)
    if full is not None and form is Form.BOTH and kernels.dtype == kernels.full_dtype:
        return Rows(full, full.detach()), Rows(full, None)
    rows = Rows(full, None if form is Form.FULL else kernels.empty(shape, kernels.dtype))
    return rows, rows
