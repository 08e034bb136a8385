"""`contract(dropout(activation(expand(x))))`, a chunk of rows at a time.

The hidden rows are the model's widest tensor. Only their value before the activation is kept, and
the activated rows and both gradients never exist for more than one chunk.
"""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.dropout import Mask, draw_mask
from informer_fast.kernels.layers.launch import empty, empty_group_sums, run
from informer_fast.kernels.layers.linear import Affine, as_matrix, column_sums
from informer_fast.kernels.layers.products import add_product, product, product_dtype

_ACTIVATION_CODES = {"gelu": 0, "relu": 1}
# A chunk has about this many hidden elements, and enough rows to pay for reading the weights.
CHUNK_ELEMENTS = 2**21
FEWEST_CHUNK_ROWS = 512
# Past this many bytes, hidden rows are computed again in the backward pass.
MOST_KEPT_BYTES = 48 * 2**20


def feed_forward(
    x: Tensor, expand: Affine, contract: Affine, activation: str, dropout_p: float
) -> Tensor:
    kept_bytes = MOST_KEPT_BYTES if torch.is_grad_enabled() else 0
    settings = _ACTIVATION_CODES[activation], draw_mask(dropout_p), kept_bytes
    return _FeedForward.run(x, *expand, *contract, *settings)


def _chunks(rows: int, hidden_width: int) -> list[slice]:
    """Of near-equal size, since a thin product is slow."""
    count = -(rows // -max(CHUNK_ELEMENTS // hidden_width, FEWEST_CHUNK_ROWS))
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


class _FeedForward(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        w1, b1, w2, b2, activation, mask, kept_bytes = arguments
        dtype = product_dtype()
        rows, expand, contract = (as_matrix(each, dtype) for each in (x, w1, w2))
        out = empty(*x.shape[:-1], len(w2), dtype=dtype)
        kept: list[Tensor | None] = []
        for chunk in _chunks(len(rows), len(w1)):
            activated = hidden = product(rows[chunk], expand.T)
            kept_bytes -= hidden.nbytes
            kept.append(hidden if kept_bytes >= 0 else None)
            if kept[-1] is not None:
                activated = empty(*hidden.shape, dtype=dtype)
            run("activate", activated, hidden, b1.contiguous(), activation, _from(mask, chunk))
            product(activated, contract.T, b2.contiguous(), out=out.view(len(rows), -1)[chunk])
            del activated, hidden
        ctx.activation, ctx.mask = activation, mask
        ctx.save_for_backward(x, w1, b1, w2, *kept)
        return out

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad: Tensor, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, *kept: Tensor | None
    ) -> Gradients:
        for_x, for_w1, _, for_w2 = ctx.needs_input_grad[:4]
        dtype = grad.dtype
        grad, rows, expand, contract = (as_matrix(each, dtype) for each in (grad, x, w1, w2))
        grad_x = empty(*rows.shape, dtype=dtype)
        grad_w1 = grad_w2 = None
        grad_b1 = b1.new_zeros(b1.shape)
        for chunk, hidden in zip(_chunks(len(rows), len(w1)), kept, strict=True):
            if hidden is None:
                activated = hidden = product(rows[chunk], expand.T)
            else:
                activated = empty(*hidden.shape, dtype=dtype)
            grad_hidden, sums = product(grad[chunk], contract), empty_group_sums(hidden)
            settings = b1.contiguous(), ctx.activation, _from(ctx.mask, chunk)
            run("activate_backward", activated, grad_hidden, sums, hidden, *settings)
            grad_b1 += sums.sum(0)
            if for_w2:
                grad_w2 = add_product(grad_w2, grad[chunk].T, activated)
            if for_w1:
                grad_w1 = add_product(grad_w1, grad_hidden.T, rows[chunk])
            if for_x:
                product(grad_hidden, expand, out=grad_x[chunk])
            del activated, grad_hidden
        return grad_x.view(x.shape) if for_x else None, grad_w1, grad_b1, grad_w2, column_sums(grad)


def _from(mask: Mask, chunk: slice) -> Mask:
    return mask._replace(first_row=chunk.start)
