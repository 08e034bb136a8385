"""The circular convolution of kernel 3 on `[B,L,C]` rows, as one product on their three taps."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Context, Rows
from informer_fast.kernels.layers.cpu.winograd import Winograd
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.layers.linear import linear

# Below these, changing the basis of the weights or of the rows costs more than it saves.
FEWEST_ROWS, FEWEST_CHANNELS = 512, 32


def circular_conv(context: Context, x: Rows | Tensor, affine: Affine) -> Tensor:
    """The weight is `[C_out,C_in,3]`."""
    x, (weight, bias) = context.rounded(x), affine
    if winograd_pays(context, x, weight):
        return Winograd.run(x, weight, bias)
    if context.kernels.name == "cpu":  # with few rows, they are cheaper to reorder than the weight
        taps = torch.stack([x.roll(1, 1), x, x.roll(-1, 1)], dim=3).flatten(2)
    else:
        taps, weight = _Taps.run(x, context.kernels), weight.mT
    return linear(context, taps, [weight.flatten(1)], [bias])


def winograd_pays(context: Context, x: Tensor, weight: Tensor) -> bool:
    """Half precision has too few bits for its interpolation."""
    large = x.shape[0] * x.shape[1] >= FEWEST_ROWS and min(weight.shape[:2]) >= FEWEST_CHANNELS
    return large and context.kernels.name == "cpu" and context.kernels.dtype == torch.float32


class _Taps(Layer):
    """`[B,L,3*C]`: the row before, the row itself and the row after."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Kernels) -> Tensor:
        batch, length, width = x.shape
        taps = kernels.empty((batch, length, 3, width), x.dtype)
        kernels.run("to_taps", taps, x, length)
        ctx.kernels = kernels
        return taps.flatten(2)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        batch, length, width = grad.shape
        grad_x = ctx.kernels.empty((batch, length, width // 3), grad.dtype)
        ctx.kernels.run("from_taps", grad_x, grad, length)
        return (grad_x,)
