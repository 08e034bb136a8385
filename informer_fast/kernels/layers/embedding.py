"""`dropout(convolution(x) + positions + times)`. It keeps a seed in place of a mask."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Branch, Context, Form, Rows, empty_rows
from informer_fast.kernels.layers.convolution import circular_conv, winograd_pays
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels, Mask, check_shapes
from informer_fast.kernels.layers.linear import as_matrix, linear

# Tensor cores want rows of whole 16-byte vectors.
_COLUMN_MULTIPLE = 8


class Marks(NamedTuple):
    """Time features, and the linear layer that embeds them."""

    features: Tensor
    weight: Tensor
    bias: Tensor


def embed(
    context: Context,
    x: Tensor,
    conv: Affine,
    positions: Tensor,
    times: Marks | Tensor,
    dropout_p: float,
    form: Form,
) -> Rows:
    """`x` is `[B,L,C_in]`, and `positions` a constant `[L,C]`. It keeps only a copy of `x`."""
    if winograd_pays(context, x, conv[0]):
        values = circular_conv(context, x.clone(), conv)
        if isinstance(times, Marks):
            times = linear(context, times.features, [times.weight], [times.bias])
        other: Tensor | None = times
    elif isinstance(times, Marks):
        values, other = _one_product(context, x, conv, times), None
    else:
        values, other = _one_product(context, x, conv), times
    check_shapes(values.shape, other)
    check_shapes(values.shape[1:], positions)
    addends = values, other if other is None else context.full(other), positions
    return Rows(*_AddDropout.run(*addends, context.kernels, context.draw_mask(dropout_p), form))


def dropout(context: Context, branch: Branch, dropout_p: float) -> Tensor:
    """The branch's bias stands for the positions."""
    rows, bias = context.rounded(branch.rows), branch.bias
    check_shapes(rows.shape[-1:], bias)
    bias = (
        rows.new_zeros(rows.shape[-1], dtype=context.kernels.full_dtype) if bias is None else bias
    )
    settings = context.kernels, context.draw_mask(dropout_p), Form.FULL
    return _AddDropout.run(rows, None, bias[None], *settings)[0]


def _one_product(context: Context, x: Tensor, conv: Affine, *marks: Marks) -> Tensor:
    """The inputs are narrow, so their taps, the marks and ones for the biases go side by side."""
    weight, bias = conv
    x = x.to(weight.dtype)
    wrapped = torch.cat([x[:, -1:], x, x[:, :1]], dim=1)
    features = [wrapped[:, :-2], x, wrapped[:, 2:], *(each.features.to(x.dtype) for each in marks)]
    weights = [*weight.unbind(2), *(each.weight for each in marks)]
    biases = [each[:, None] for each in (bias, *(each.bias for each in marks))]
    padding = -sum(each.shape[1] for each in (*weights, *biases)) % _COLUMN_MULTIPLE
    ones, zeros = x.new_ones(*x.shape[:2], len(biases) + padding), x.new_zeros(len(bias), padding)
    joined = torch.cat([*weights, *biases, zeros], dim=1)
    return linear(context, torch.cat([*features, ones], dim=2), [joined])


class _AddDropout(Layer):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        other: Tensor | None,
        positions: Tensor,
        kernels: Kernels,
        mask: Mask,
        form: Form,
    ) -> tuple[Tensor | None, ...]:
        out, written = empty_rows(kernels, x.shape, form)
        kernels.run("add_dropout", *written, x, positions, other, len(positions), mask)
        ctx.set_materialize_grads(False)
        ctx.kernels, ctx.mask, ctx.shape = kernels, mask, x.shape
        return (*out,)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_full: Tensor | None, grad_rounded: Tensor | None) -> Gradients:
        grad = ctx.kernels.empty(ctx.shape, ctx.kernels.dtype)
        ctx.kernels.run("add_dropout", None, grad, grad_rounded, None, grad_full, 1, ctx.mask)
        for_other, for_bias = ctx.needs_input_grad[1:3]
        grad_bias = ctx.kernels.column_sums(as_matrix(grad))[None] if for_bias else None
        return grad, grad if for_other else None, grad_bias
