"""Dropout that keeps a seed in place of a mask, and the embedding's sum fused with it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import sampler
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.launch import empty, run


class Mask(NamedTuple):
    """`sampler.keep_mask` of head 0, with rows for queries and columns for keys."""

    state: int = 0
    threshold: int = 0
    keep_scale: float = 1.0
    first_row: int = 0


def draw_mask(dropout_p: float) -> Mask:
    """Without dropout, torch's generator is left as it is."""
    if not dropout_p:
        return Mask()
    seed = int(sampler.draw_seed(torch.device("cpu")))
    state = sampler.absorb(sampler.seed_state(seed, sampler.DROPOUT_STREAM), 0)
    return Mask(state, sampler.drop_threshold(dropout_p), sampler.keep_scale(dropout_p))


def add_dropout(x: Tensor, positions: Tensor, other: Tensor, dropout_p: float) -> Tensor:
    """`dropout(x + positions + other)` in float32, for `[B,L,C]` rows and a constant `[L,C]`."""
    return _AddDropout.run(x, other, positions, draw_mask(dropout_p))


class _AddDropout(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, other: Tensor, positions: Tensor, mask: Mask) -> Tensor:
        ctx.mask = mask
        out = empty(*x.shape)
        run("add_dropout", out, x.contiguous(), positions.contiguous(), other.contiguous(), mask)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        if not ctx.mask.threshold:
            return grad, grad
        kept = empty(*grad.shape)
        run("add_dropout", kept, grad, None, None, ctx.mask)
        return kept, kept
