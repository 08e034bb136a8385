"""Linear layers that read the same rows, as one product."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from informer_fast.kernels.layers.context import Context, Rows
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order


def linear(
    context: Context, x: Rows | Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor] = ()
) -> Tensor:
    """The outputs side by side. The weights have one shape, and each or none has a bias."""
    return _Linear.run(context.rounded(x), context, len(weights), *weights, *biases)


def as_matrix(x: Tensor) -> Tensor:
    return x.view(-1, x.shape[-1])


def parts(stacked: Tensor | None, count: int) -> Sequence[Tensor | None]:
    """The gradient of each weight that `Context.stacked` joined."""
    return (stacked,) * count if stacked is None or count == 1 else stacked.chunk(count)


class _Linear(Layer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, context: Context, count: int, *parameters: Tensor) -> Tensor:
        weights, biases = parameters[:count], parameters[count:]
        weight, bias = context.stacked(*weights), context.stacked(*biases) if biases else None
        ctx.kernels, ctx.count = context.kernels, count
        ctx.save_for_backward(x if any(ctx.needs_input_grad[3:]) else None, weight, *weights)
        out = context.kernels.product(as_matrix(x), weight.T, bias)
        return out.view(*x.shape[:-1], -1).detach()  # autograd forbids editing a view made here

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor, *_: Tensor) -> Gradients:
        kernels, count, needs = ctx.kernels, ctx.count, ctx.needs_input_grad
        grads, for_weights, for_biases = as_matrix(grad), needs[3 : 3 + count], needs[3 + count :]
        grad_x = kernels.product(grads, weight).view(*grad.shape[:-1], -1) if needs[0] else None
        grad_weight = kernels.weight_gradient(grads, as_matrix(x)) if any(for_weights) else None
        grad_biases = parts(kernels.column_sums(grads), count) if any(for_biases) else ()
        return grad_x, None, None, *parts(grad_weight, count), *grad_biases
