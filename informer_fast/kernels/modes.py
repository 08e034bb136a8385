"""Which of torch's modes a call runs in, and so what may serve it.

Kernels read raw addresses, so they serve plain tensors in eager mode. Compilers and tracers record
the ops of ops.py. Whatever must see the arithmetic itself gets definition.py.
"""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import (
    _get_current_dispatch_mode_stack,
    is_in_torch_dispatch_mode,
)


def runs_eagerly(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(q) is type(k) is type(v) is Tensor
        and not (q.is_meta or torch._C._is_tracing() or is_in_torch_dispatch_mode())
        and not is_transformed()
    )


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """By forward-mode autograd or by `torch.func`."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_plain_operations() -> bool:
    if not torch.onnx.is_in_onnx_export():
        return is_transformed() or _counts_flops()
    if torch._C._is_tracing():
        raise RuntimeError("informer_fast exports to ONNX only with dynamo=True, torch's default")
    return True


def is_batched_or_dual(grad: Tensor) -> bool:
    """Whether a backward pass is transformed. `is_grads_batched` shows only in its tensors."""
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)


def is_lazy(x: Tensor) -> bool:
    """Whether a flag stands for a negation, or for zeros, that the memory does not hold."""
    return x.is_neg() or x._is_zerotensor()


def materialized(x: Tensor) -> Tensor:
    """Contiguous, and with its values in memory."""
    return x.clone(memory_format=torch.contiguous_format) if is_lazy(x) else x.contiguous()


def _counts_flops() -> bool:
    # Registering a formula instead would import the counter, and with it Triton.
    return not torch.compiler.is_compiling() and any(
        type(mode).__module__ == "torch.utils.flop_counter"
        for mode in _get_current_dispatch_mode_stack()
    )
