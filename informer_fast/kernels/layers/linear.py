"""A linear layer on the products of products.py."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.products import product, product_dtype

Affine = tuple[Tensor, Tensor]  # a weight and its bias
_FEW_COLUMNS = 32


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = _Linear.run(x, weight, bias).view(*x.shape[:-1], -1)
    return out.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else out


def as_matrix(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Dense rows of the last dimension."""
    x = (x if x.dtype == dtype else x.to(dtype)).contiguous()
    return x if x.dim() == 2 else x.view(-1, x.shape[-1])


def column_sums(rows: Tensor) -> Tensor:
    return rows.sum(0).float()


def _weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    """A BLAS is up to six times as fast with few rows in its result as with few columns."""
    if rows.shape[1] < min(_FEW_COLUMNS, grad.shape[1]):
        return product(rows.T, grad).T.contiguous()
    return product(grad.T, rows)


class _Linear(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        dtype = product_dtype()
        ctx.shape = x.shape
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return product(as_matrix(x, dtype), as_matrix(weight, dtype).T, bias.contiguous())

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor) -> Gradients:
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            product(grad, as_matrix(weight, grad.dtype)).view(ctx.shape) if for_x else None,
            _weight_gradient(grad, as_matrix(x, grad.dtype)) if for_weight else None,
            column_sums(grad) if for_bias else None,
        )
