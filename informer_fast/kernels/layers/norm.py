"""`LayerNorm(x + dropout(branch))`. It keeps the normalised rows, in the products' dtype.

On a CPU it recovers them from its output where it can, since the next product keeps that anyway.
"""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Branch, Context, Form, Rows, empty_rows
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels, check_shapes

# Undoing a bias magnifies the output's rounding by up to its ratio to the weight.
_LARGEST_BIAS = 8
_SMALLEST_WEIGHT = 1e-6


def add_norm(
    context: Context,
    x: Rows | Tensor,
    branch: Branch | None,
    affine: Affine,
    eps: float,
    dropout_p: float,
    form: Form,
) -> Rows:
    x = context.full(x)
    added, added_bias = (context.rounded(branch.rows), branch.bias) if branch else (None, None)
    check_shapes(x.shape, added)
    check_shapes(x.shape[-1:], added_bias, *affine)
    settings = context.kernels, eps, context.draw_mask(dropout_p), form
    return Rows(*_AddNorm.run(x, added, added_bias, *affine, *settings)[:2])


def _can_be_undone(kernels: Kernels, form: Form, weight: Tensor, bias: Tensor) -> bool:
    """This reads the weights on the host, which would stall a GPU."""
    if kernels.name != "cpu" or kernels.dtype != torch.float32 or form is Form.FULL:
        return False
    return bool((weight.abs() > bias.abs() / _LARGEST_BIAS + _SMALLEST_WEIGHT).all())


class _AddNorm(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
        branch, branch_bias, weight, bias, kernels, eps, mask, form = arguments
        out, written = empty_rows(kernels, x.shape, form)
        inverse_deviations = kernels.empty((x.numel() // x.shape[-1],), torch.float32)
        normalised = None
        if any(ctx.needs_input_grad) and not _can_be_undone(kernels, form, weight, bias):
            normalised = kernels.empty(x.shape, kernels.dtype)
        results = *written, normalised, inverse_deviations
        kernels.run("add_norm", *results, x, branch, branch_bias, weight, bias, eps, mask)
        ctx.set_materialize_grads(False)
        ctx.kernels, ctx.mask = kernels, mask
        if normalised is None:
            ctx.save_for_backward(out.rounded, inverse_deviations, weight, bias)
        else:
            ctx.save_for_backward(normalised, inverse_deviations, weight, None)
        return *out, inverse_deviations  # the last is the output that `first_order` needs saved

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad_full: Tensor, grad_rounded: Tensor, _: None, kept: Tensor, *saved: Tensor
    ) -> Gradients:
        kernels, width = ctx.kernels, kept.shape[-1]
        for_branch, for_branch_bias = ctx.needs_input_grad[1:3]
        grad_x = kernels.empty(kept.shape, kernels.full_dtype)
        grad_branch = kernels.empty(kept.shape, kernels.dtype) if for_branch else None
        groups = kernels.count_groups(kept.numel() // width, width)
        sums = kernels.empty((groups, 3, width), torch.float32)
        inputs = grad_full, grad_rounded, kept, *saved
        kernels.run("add_norm_backward", grad_x, grad_branch, sums, *inputs, ctx.mask)
        of_weight, of_bias, of_branch_bias = sums.sum(0).unbind()
        return grad_x, grad_branch, of_branch_bias if for_branch_bias else None, of_weight, of_bias
