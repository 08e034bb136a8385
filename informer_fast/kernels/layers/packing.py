"""Row-wise products that leave out a padded batch's padding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Context, Rows
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels

# Moving a row costs about as much as this many multiplications for each of its elements.
MOVE_COST = 100


def on_real_rows(
    context: Context,
    layer: Callable[[Rows | Tensor], Tensor],
    x: Rows | Tensor,
    padding: Tensor | None,
    multiplies: int,
) -> Tensor:
    """`layer(x)`, for `multiplies` a row. The rows of `padding` are left with any finite values."""
    if padding is None or context.kernels.name != "cpu":  # counting the rows would stall a GPU
        return layer(x)
    rows, real = context.rounded(x), ~padding.flatten()
    positions = real.nonzero()[:, 0]
    if (len(real) - len(positions)) * multiplies <= MOVE_COST * rows.numel():
        return layer(x)
    ranks = (real.cumsum(0) - 1).clamp(min=0)
    packed = _Move.run(rows, positions, ranks, padding, (1, -1), context.kernels)
    return _Move.run(layer(packed), ranks, positions, None, padding.shape, context.kernels)


def _select(kernels: Kernels, x: Tensor, index: Tensor, shape: tuple[int, ...]) -> Tensor:
    out = kernels.empty((len(index), x.shape[2]), x.dtype)
    return torch.index_select(x.flatten(0, 1), 0, index, out=out).view(*shape, x.shape[2])


class _Move(Layer):
    """Padding has no gradient, so the backward pass is the opposite move and adds nothing up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, *settings: Any) -> Tensor:
        ctx.cleared, shape, ctx.kernels = settings
        ctx.inverse, ctx.shape = inverse, x.shape[:2]
        return _select(ctx.kernels, x, index, shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        result = _select(ctx.kernels, grad, ctx.inverse, ctx.shape)
        if ctx.cleared is not None:
            result[ctx.cleared] = 0
        return (result,)
