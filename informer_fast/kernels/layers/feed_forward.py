"""`contract(dropout(activation(expand(x))))`, a chunk of rows at a time.

The hidden rows are the model's widest tensor. Only their value before the activation is kept, and
the activated rows and both gradients never exist for more than one chunk.
"""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.context import Affine, Branch, Context, Rows
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels, check_shapes
from informer_fast.kernels.layers.linear import as_matrix

_ACTIVATION_CODES = {"gelu": 0, "relu": 1}
# Enough to pay for reading the weights.
FEWEST_CHUNK_ROWS = 512


def feed_forward(
    context: Context,
    x: Rows | Tensor,
    expand: Affine,
    contract: Affine,
    activation: str,
    dropout_p: float,
) -> Branch:
    check_shapes(expand[0].shape[:1], expand[1])
    most_kept = context.kernels.most_kept_bytes * context.kept_share
    kept_bytes = most_kept if torch.is_grad_enabled() else 0
    settings = context, _ACTIVATION_CODES[activation], context.draw_mask(dropout_p), kept_bytes
    out = _FeedForward.run(context.rounded(x), *expand, contract[0], *settings)
    return Branch(out, contract[1])


def _chunks(kernels: Kernels, rows: int, hidden_width: int) -> list[slice]:
    """Of near-equal size, since a thin product is slow."""
    count = -(rows // -max(kernels.chunk_elements // hidden_width, FEWEST_CHUNK_ROWS))
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def _add_weight_gradient(
    kernels: Kernels, total: Tensor | None, grad: Tensor, rows: Tensor
) -> Tensor:
    if total is None:
        return kernels.weight_gradient(grad, rows)
    return kernels.add_product(total, grad.T, rows)


class _FeedForward(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, *settings: Any) -> Tensor:
        context, activation, mask, kept_bytes = settings
        kernels, expand, contract = context.kernels, context.stacked(w1), context.stacked(w2)
        out = kernels.empty((*x.shape[:-1], w2.shape[0]), x.dtype)
        rows, out_rows = as_matrix(x), as_matrix(out)
        ctx.chunks = _chunks(kernels, rows.shape[0], w1.shape[0])
        kept: list[Tensor | None] = []
        for chunk in ctx.chunks:
            activated = hidden = kernels.product(rows[chunk], expand.T)
            kept_bytes -= hidden.nbytes
            kept.append(hidden if kept_bytes >= 0 else None)
            if kept[-1] is not None:
                activated = kernels.empty(hidden.shape, x.dtype)
            own_mask = mask._replace(first_row=chunk.start)
            kernels.run("activate", activated, hidden, b1, activation, own_mask)
            kernels.product(activated, contract.T, out=out_rows[chunk])
            del activated, hidden
        ctx.kernels, ctx.activation, ctx.mask = kernels, activation, mask
        ctx.save_for_backward(x, w1, b1, w2, expand, contract, *kept)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, *saved: Tensor) -> Gradients:
        x, _, b1, _, expand, contract, *kept = saved
        for_x, for_w1, _, for_w2 = ctx.needs_input_grad[:4]
        kernels, grads, rows = ctx.kernels, as_matrix(grad), as_matrix(x)
        grad_x = kernels.empty(x.shape, x.dtype) if for_x else None
        grad_w1 = grad_b1 = grad_w2 = None
        for chunk, hidden in zip(ctx.chunks, kept, strict=True):
            own_grads, own_rows = grads[chunk], rows[chunk]
            if hidden is None:
                activated = hidden = kernels.product(own_rows, expand.T)
            else:
                activated = kernels.empty(hidden.shape, x.dtype)
            grad_hidden = kernels.product(own_grads, contract)
            groups = kernels.count_groups(*hidden.shape)
            sums = kernels.empty((groups, hidden.shape[1]), torch.float32)
            settings = b1, ctx.activation, ctx.mask._replace(first_row=chunk.start)
            kernels.run("activate_backward", activated, grad_hidden, sums, hidden, *settings)
            grad_b1 = sums.sum(0) if grad_b1 is None else grad_b1.add_(sums.sum(0))
            if for_w2:
                grad_w2 = _add_weight_gradient(kernels, grad_w2, own_grads, activated)
            if for_w1:
                grad_w1 = _add_weight_gradient(kernels, grad_w1, grad_hidden, own_rows)
            if grad_x is not None:
                kernels.product(grad_hidden, expand, out=as_matrix(grad_x)[chunk])
            del activated, grad_hidden
        return grad_x, grad_w1, grad_b1, grad_w2
