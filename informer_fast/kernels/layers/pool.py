"""BatchNorm, ELU and max-pooling on `[B,L,C]` rows. It keeps only its input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.launch import empty, run


def norm_elu_pool(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running: Sequence[Tensor],
    momentum: float | None,
    eps: float,
) -> Tensor:
    """float32 `[B,ceil(L/2),C]`.

    Given a `momentum`, it normalises by the batch and updates the `running` mean and variance.
    """
    x = x.contiguous()
    mean, variance = running
    if momentum is not None:
        mean, variance = torch.batch_norm_update_stats(
            x.detach().flatten(0, 1), mean, variance, momentum
        )
    return _NormEluPool.run(x, weight, bias, mean.clone(), variance.clone(), momentum, eps)


def _scale_and_shift(
    weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    scale = weight * (variance + eps).rsqrt()
    return scale, bias - mean * scale


class _NormEluPool(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        weight, bias, mean, variance, momentum, eps = arguments
        batch, length, width = x.shape
        out = empty(batch, (length + 1) // 2, width)
        run("elu_pool", out, x, *_scale_and_shift(weight, bias, mean, variance, eps), length)
        ctx.by_batch, ctx.eps = momentum is not None, eps
        ctx.save_for_backward(x, weight, bias, mean, variance)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, *saved: Tensor) -> Gradients:
        weight, bias, mean, variance = saved
        grad_normed = empty(*x.shape, dtype=x.dtype)
        affine = _scale_and_shift(weight, bias, mean, variance, ctx.eps)
        run("elu_pool_backward", grad_normed, grad, x, *affine, x.shape[1])
        statistics = mean, variance, mean, (variance + ctx.eps).rsqrt(), ctx.by_batch, ctx.eps
        grad_x, grad_weight, grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad_normed.flatten(0, 1), x.flatten(0, 1), weight, *statistics, [True] * 3
        )
        return grad_x.reshape(x.shape), grad_weight, grad_bias
