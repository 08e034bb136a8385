"""Which of torch's modes a call runs in, and so what may serve it.

Kernels read raw addresses, so they serve plain tensors in eager mode. Compilers and tracers record
the ops of ops.py. Whatever must see the arithmetic itself gets definition.py.
"""

import torch
from torch import Tensor

from informer_fast.kernels import torch_private
from informer_fast.kernels.torch_private import is_in_dispatch_mode, is_in_forward_mode, is_tracing


def runs_eagerly(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(q) is type(k) is type(v) is Tensor
        and not (q.is_meta or is_tracing() or is_in_dispatch_mode())
        and not is_transformed()
    )


def is_transformed() -> bool:
    """By forward-mode autograd or by `torch.func`."""
    return is_in_forward_mode() or torch_private.is_in_func_transform()


def needs_plain_operations() -> bool:
    if not torch.onnx.is_in_onnx_export():
        return is_transformed() or _counts_flops()
    if is_tracing():
        raise RuntimeError("informer_fast exports to ONNX only with dynamo=True, torch's default")
    return True


def is_batched_or_dual(grad: Tensor) -> bool:
    """Whether a backward pass is transformed. `is_grads_batched` shows only in its tensors."""
    return is_transformed() or torch_private.is_batched_gradient(grad)


def is_lazy(x: Tensor) -> bool:
    """Whether a flag stands for a negation, or for zeros, that the memory does not hold."""
    return x.is_neg() or torch_private.is_zero_tensor(x)


def materialized(x: Tensor) -> Tensor:
    """Contiguous, and with its values in memory."""
    return x.clone(memory_format=torch.contiguous_format) if is_lazy(x) else x.contiguous()


def _counts_flops() -> bool:
    # Registering a formula instead would import the counter, and with it Triton.
    return not torch.compiler.is_compiling() and any(
        type(mode).__module__ == "torch.utils.flop_counter"
        for mode in torch_private.dispatch_modes()
    )
