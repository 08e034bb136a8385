"""The circular convolution of kernel 3 on `[B,L,C]` rows, as one product on their three taps."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Context, Rows
from informer_fast.kernels.layers.cpu.winograd import Winograd
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.layers.linear import as_matrix, linear

# Below these, changing the basis of the weights or of the rows costs more than it saves.
FEWEST_ROWS, FEWEST_CHANNELS = 512, 32


def circular_conv(context: Context, x: Rows | Tensor, affine: Affine) -> Tensor:
    """The weight is `[C_out,C_in,3]`."""
    x, (weight, bias) = context.rounded(x), affine
    if winograd_pays(context, x, weight):
        return Winograd.run(x, weight, bias)
    if context.kernels.name != "cpu":
        return _Convolve.run(x, weight, bias, context)
    # These rows are few or narrow, and cheaper to put in the weight's order than the reverse.
    taps = torch.stack([x.roll(1, 1), x, x.roll(-1, 1)], dim=3)
    return linear(context, taps.flatten(2), [weight.flatten(1)], [bias])


def winograd_pays(context: Context, x: Tensor, weight: Tensor) -> bool:
    """Half precision has too few bits for its interpolation."""
    large = x.shape[0] * x.shape[1] >= FEWEST_ROWS and min(weight.shape[:2]) >= FEWEST_CHANNELS
    return large and context.kernels.name == "cpu" and context.kernels.dtype == torch.float32


def _taps(kernels: Kernels, x: Tensor, direction: int) -> Tensor:
    batch, length, width = x.shape
    taps = kernels.empty((batch * length, 3, width), x.dtype)
    kernels.run("to_taps", taps, x, length, direction)
    return taps.flatten(1)


def _rounded(kernels: Kernels, weight: Tensor) -> Tensor:
    """Reordered and cast in one launch."""
    return kernels.empty(weight.shape, kernels.dtype).copy_(weight)


class _Convolve(Layer):
    """It keeps x and not its taps, since the gradient's own taps serve both backward products."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, context: Context) -> Tensor:
        kernels = ctx.kernels = context.kernels
        ctx.save_for_backward(x, weight)
        by_tap = _rounded(kernels, weight.mT).flatten(1)
        out = kernels.product(_taps(kernels, x, 1), by_tap.T, context.stacked(bias))
        return out.view(*x.shape[:2], -1)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor) -> Gradients:
        kernels, (for_x, for_weight, for_bias, _) = ctx.kernels, ctx.needs_input_grad
        taps, grad_x, grad_weight = _taps(kernels, grad, -1), None, None
        if for_x:
            by_tap = _rounded(kernels, weight.permute(2, 0, 1)).flatten(0, 1)
            grad_x = kernels.product(taps, by_tap).view(x.shape)
        if for_weight:
            by_tap = kernels.weight_gradient(taps, as_matrix(x)).unflatten(0, (3, -1))
            grad_weight = by_tap.permute(1, 2, 0).contiguous()
        return grad_x, grad_weight, kernels.column_sums(as_matrix(grad)) if for_bias else None
