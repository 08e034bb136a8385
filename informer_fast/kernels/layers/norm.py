"""`LayerNorm(x + dropout(branch))`. It keeps only its output, which the next layer keeps anyway."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.dropout import Mask, draw_mask
from informer_fast.kernels.layers.launch import empty, empty_group_sums, run

# Undoing a bias magnifies the output's rounding by up to its ratio to the weight.
_LARGEST_BIAS = 8
_SMALLEST_WEIGHT = 1e-6


def add_norm(
    x: Tensor, branch: Tensor, weight: Tensor, bias: Tensor, eps: float, dropout_p: float
) -> Tensor:
    """The result is float32."""
    mask = draw_mask(dropout_p)
    if not torch.is_grad_enabled() or _can_be_undone(weight.detach(), bias.detach()):
        return _AddNorm.run(x, branch, weight.contiguous(), bias.contiguous(), eps, mask)
    identity = weight.new_ones(weight.shape), weight.new_zeros(weight.shape)
    return torch.addcmul(bias, _AddNorm.run(x, branch, *identity, eps, mask), weight)


def _can_be_undone(weight: Tensor, bias: Tensor) -> bool:
    return bool((weight.abs() > bias.abs() / _LARGEST_BIAS + _SMALLEST_WEIGHT).all())


def _edit_counter(x: Tensor) -> Tensor:
    """Shares `x`'s version but not its memory. Checkpointing turns off autograd's own check."""
    counter = x.detach()
    counter.data = x.new_empty(0)
    return counter


class _AddNorm(Layer):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        branch: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        mask: Mask,
    ) -> Tensor:
        out, inverse_deviations = empty(*x.shape), empty(x.numel() // x.shape[-1])
        addends = x.contiguous(), branch.contiguous()
        run("add_norm", out, inverse_deviations, *addends, weight, bias, eps, mask)
        ctx.mask, ctx.branch_dtype = mask, branch.dtype
        ctx.edits = _edit_counter(out) if any(ctx.needs_input_grad) else None
        ctx.save_for_backward(out, inverse_deviations, weight, bias)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, *saved: Tensor) -> Gradients:
        if ctx.edits._version:
            raise RuntimeError("a fused LayerNorm's output was edited in place; edit a copy of it")
        grad_x, sums = empty(*grad.shape), empty_group_sums(grad, 2)
        for_branch = ctx.needs_input_grad[1]
        grad_branch = empty(*grad.shape, dtype=ctx.branch_dtype) if for_branch else None
        run("add_norm_backward", grad_x, grad_branch, sums, grad, *saved, ctx.mask)
        return grad_x, grad_branch, *sums.sum(0)
