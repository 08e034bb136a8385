"""The circular convolution of kernel 3 on float32 `[B,L,C]` rows, with half the multiplications.

Winograd's F(4,3) gets four rows from six products, where the direct form takes twelve. It
evaluates each tile of rows and the taps as polynomials at six points, multiplies, and interpolates.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.layers.cpu.launch import empty, run
from informer_fast.kernels.layers.cpu.products import product
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order

_TILE, _TAPS = 4, 3
# With infinity. Near-reciprocal pairs round less than the textbook's 1 and 2.
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
_PLANES = len(_POINTS) + 1


class _Bases(NamedTuple):
    inputs: Tensor  # [6,6]
    taps: Tensor  # [6,3]
    outputs: Tensor  # [6,4]


@cache
def _bases() -> _Bases:
    def evaluation(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in _POINTS]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")

    bases = evaluation(_PLANES).inverse().T, evaluation(_TAPS), evaluation(_TILE)
    return _Bases(*(basis.float().contiguous() for basis in bases))


def _to_tiles(x: Tensor, basis: Tensor) -> Tensor:
    batch, length, width = x.shape
    planes = empty((_PLANES, batch * -(length // -_TILE), width))
    run("to_tiles", planes, x, basis, length)
    return planes


def _plane_weights(weight: Tensor, basis: Tensor) -> Tensor:
    taps = weight.reshape(-1, _TAPS)
    return torch.mm(basis, taps.T, out=empty((_PLANES, len(taps)))).view(-1, *weight.shape[:2])


def _convolve(x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """`weights` is `[6,C_in,C_out]`."""
    planes = _to_tiles(x, _bases().inputs)
    products = empty((*planes.shape[:2], weights.shape[2]))
    for plane, weight, out in zip(planes, weights, products, strict=True):
        product(plane, weight, out=out)
    del planes, plane
    out = empty((*x.shape[:2], weights.shape[2]))
    run("from_tiles", out, products, _bases().outputs.T.contiguous(), bias, x.shape[1])
    return out


class Winograd(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _convolve(x, _plane_weights(weight, _bases().taps).mT, bias)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor) -> Gradients:
        for_x, for_weight, _ = ctx.needs_input_grad
        grad_weight = _weight_gradient(grad, x).view(weight.shape) if for_weight else None
        # The input's gradient is a convolution too, with the taps reversed.
        reversed_taps = _bases().taps.flip(1)
        grad_x = _convolve(grad, _plane_weights(weight, reversed_taps), None) if for_x else None
        return grad_x, grad_weight, grad.sum((0, 1))


def _weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    grads, planes = _to_tiles(grad, _bases().outputs), _to_tiles(x, _bases().inputs)
    products = empty((_PLANES, grad.shape[2], x.shape[2]))
    for grad_plane, plane, out in zip(grads, planes, products, strict=True):
        product(grad_plane.T, plane, out=out)
    return torch.mm(products.flatten(1).T, _bases().taps, out=empty((products[0].numel(), _TAPS)))
