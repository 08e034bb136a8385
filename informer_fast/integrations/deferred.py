"""A tensor that is computed when it is first read, for results that most callers throw away.

It waits below autograd, so it has a true `grad_fn`, and any operation on it gives a plain tensor.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import torch_private
from informer_fast.kernels.torch_private import no_dispatch, tree_map_only

Compute = Callable[..., Tensor]


def defer(compute: Compute, shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
    """`compute(*inputs)`, which must be contiguous, with the first input's dtype and device."""
    return _Defer.apply(compute, shape, *inputs) if torch_private.CAN_DEFER else compute(*inputs)


class _Defer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Compute, shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
        ctx.compute = compute
        ctx.save_for_backward(*inputs)
        return Deferred(compute, shape, inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast(grad.device.type, enabled=False):
            # Views, so that each input has a gradient of its own even if two are one tensor.
            inputs = [x.view_as(x).requires_grad_() for x in ctx.saved_tensors]
            result = ctx.compute(*inputs)
        return None, None, *torch.autograd.grad(result, inputs, grad, create_graph=create_graph)


def _on_values(name: str) -> Callable[..., Any]:
    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.view_as(self), name)(*args, **kwargs)

    return method


class Deferred(Tensor):
    __torch_function__ = torch_private.disabled_torch_function

    def __new__(cls, compute: Compute, shape: tuple[int, ...], inputs: tuple[Tensor, ...]) -> Any:
        return torch_private.make_wrapper_subclass(
            cls, shape, dtype=inputs[0].dtype, device=inputs[0].device
        )

    def __init__(self, compute: Compute, shape: tuple[int, ...], inputs: tuple[Tensor, ...]):
        # Inference tensors do not count their changes, so only a copy is safe from them.
        kept = [x.clone() if x.is_inference() else x.detach() for x in inputs]
        self._content: Any = compute, kept, _versions(kept)

    def _read(self) -> Tensor:
        content = self._content
        if isinstance(content, Tensor):
            return content
        compute, inputs, versions = content
        if _versions(inputs) != versions:
            raise RuntimeError(
                "the queries or keys were changed in place before their map was read"
            )
        with (
            torch.inference_mode(self.is_inference()),
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
        ):
            self._content = compute(*inputs)
        return self._content

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        plain_args, plain_kwargs = tree_map_only(cls, cls._read, (args, kwargs or {}))
        result = func(*plain_args, **plain_kwargs)
        if torch.Tag.inplace_view in func.tags and isinstance(args[0], cls):
            with no_dispatch():
                args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
        return result

    # These read memory, or copy the object, without going through an operation.
    numpy, tolist, data_ptr, untyped_storage, __dlpack__ = map(
        _on_values, ("numpy", "tolist", "data_ptr", "untyped_storage", "__dlpack__")
    )

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.detach())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)


def _versions(tensors: list[Tensor]) -> list[int]:
    return [0 if x.is_inference() else x._version for x in tensors]
