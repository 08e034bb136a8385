"""BatchNorm, ELU and max-pooling on `[B,L,C]` rows. It keeps only its input."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Context, Form, Rows, empty_rows
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import BatchNorm, check_shapes
from informer_fast.kernels.layers.linear import as_matrix


def norm_elu_pool(
    context: Context,
    x: Tensor,
    affine: Affine,
    running: tuple[Tensor, Tensor],
    momentum: float | None,
    eps: float,
    form: Form,
    padding: Tensor | None = None,
) -> Rows:
    """`[B,ceil(L/2),C]`.

    Given a `momentum`, it normalises by the batch and updates the `running` mean and variance.
    Those leave out the rows of `padding` `[B,L]`, which must repeat their sequence's last real one.
    """
    x, by_batch = context.rounded(x), momentum is not None
    check_shapes(x.shape[2:], *affine, *running)
    if momentum is None:
        # A later step may update them before this one's backward pass.
        statistics = [each.to(torch.float32, copy=torch.is_grad_enabled()) for each in running]
    elif x.shape[0] * x.shape[1] == 1:
        raise ValueError("BatchNorm needs more than 1 value per channel when training")
    elif padding is not None:
        statistics = _update_statistics(x.detach(), ~padding, running, momentum)
    else:
        of_batch = torch.batch_norm_update_stats(as_matrix(x.detach()), *running, momentum)
        statistics = [each.float() for each in of_batch]
        if x.is_cpu and x.dtype == torch.float32:  # there torch's own mean is less exact
            statistics[0] = _mean(x.detach(), x.shape[0] * x.shape[1])
    settings = context.kernels, by_batch, form, padding if by_batch else None
    return Rows(*_NormEluPool.run(x, *affine, *statistics, eps, *settings))


def _mean(x: Tensor, count: Tensor | int) -> Tensor:
    """To its last bit, which matters where an unscaled series' mean dwarfs its spread."""
    return (x.sum(0, dtype=torch.float32).sum(0, dtype=torch.float64) / count).float()


def _update_statistics(
    x: Tensor, real: Tensor, running: tuple[Tensor, Tensor], momentum: float
) -> list[Tensor]:
    count, real = real.sum(), real[..., None]
    mean = _mean(x * real, count)
    squares = (x - mean).mul_(real).square_().sum((0, 1))
    for kept, new in zip(running, (mean, squares / (count - 1).clamp(min=1)), strict=True):
        kept.lerp_(new.to(kept.dtype), momentum)
    return [mean, squares / count]


class _NormEluPool(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
        norm, (kernels, by_batch, form, ctx.padding) = BatchNorm(*arguments[:5]), arguments[5:]
        batch, length, width = x.shape
        out, written = empty_rows(kernels, (batch, (length + 1) // 2, width), form)
        kernels.run("elu_pool", *written, x, norm, length)
        ctx.set_materialize_grads(False)
        ctx.kernels, ctx.by_batch, ctx.eps = kernels, by_batch, norm.eps
        ctx.save_for_backward(x, *norm[:4])
        return (*out,)

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad_full: Tensor, grad_rounded: Tensor, x: Tensor, *saved: Tensor
    ) -> Gradients:
        kernels, norm = ctx.kernels, BatchNorm._make((*saved, ctx.eps))
        batch, length, width = x.shape
        grad_x = kernels.empty(x.shape, x.dtype)
        groups = kernels.count_groups((length + 1) // 2, width, batch)
        sums = kernels.empty((groups, 2, width), torch.float32)
        kernels.run("elu_pool_backward", grad_x, sums, grad_full, grad_rounded, x, norm, length)
        totals, padding = sums.sum(0), ctx.padding
        # The kernel divides them by the count of all rows.
        scaled = totals if padding is None else totals / (~padding).float().mean()
        kernels.run("batch_norm_backward", grad_x, scaled if ctx.by_batch else None, x, norm)
        if padding is not None:  # a tie's gradient went to the real row, which comes first
            grad_x.masked_fill_(padding[..., None], 0)
        return grad_x, *totals.unbind()
