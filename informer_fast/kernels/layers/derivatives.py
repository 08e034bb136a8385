"""How the fused layers meet autograd."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.modes import is_batched_or_dual, materialized

Gradients = tuple[Tensor | None, ...]


class Layer(torch.autograd.Function):
    @classmethod
    def run(cls, *arguments: Any) -> Any:
        """`apply` for plain tensors in eager mode. Small models spend their time on overheads."""
        if torch.is_grad_enabled():
            return super(torch.autograd.Function, cls).apply(*arguments)  # type: ignore[misc]
        return cls.forward(_Unrecorded(), *arguments)


class _Unrecorded:
    """No backward pass will follow."""

    needs_input_grad = (False,) * 3

    def save_for_backward(self, *tensors: Tensor) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...


def first_order(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """Calls `backward(ctx, *grads, *saved_tensors)`, and refuses to differentiate its results.

    So a layer must save each input that its gradients depend on, or else one of its outputs.
    `once_differentiable` would not do: `torch.autograd.grad` passes its error by, and returns a
    partial derivative. Results are padded with a None for each input that they leave out.
    """

    @wraps(backward)
    def checked(ctx: Any, *grads: Tensor | None) -> Gradients:
        if any(x is not None and is_batched_or_dual(x) for x in grads):
            raise _refusal("batched or forward-mode backward pass")
        dense = [x if x is None else materialized(x) for x in grads]
        results: Gradients
        if all(x is None for x in grads):
            results = ()
        elif not torch.is_grad_enabled():
            results = backward(ctx, *dense, *ctx.saved_tensors)
        else:
            sources = *dense, *ctx.saved_tensors
            with torch.no_grad():
                results = backward(ctx, *sources)
            results = tuple(x if x is None else _Final.apply(x, *sources) for x in results)
        return *results, *[None] * (len(ctx.needs_input_grad) - len(results))

    return checked


class _Final(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise _refusal("second derivative")


def _refusal(missing: str) -> RuntimeError:
    return RuntimeError(
        f"informer_fast's fused layers have no {missing}; pass fused=False to the model, "
        "or layers=False to swap"
    )
