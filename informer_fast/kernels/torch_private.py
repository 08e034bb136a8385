"""The private functions of torch that the package uses, each with what stands in if torch drops it.

A stand-in is slower, or raises in one feature. None gives another result.
"""

from collections.abc import Callable
from contextlib import nullcontext
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

MISSING: list[str] = []  # which `informer-fast doctor` shows


def _find(name: str, stand_in: Any) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        if torch.version.cuda or "cuda" not in name:
            MISSING.append(name.replace(":", "."))
        return stand_in


def _needed_by(feature: str, name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError(f"{feature} needs {name}, which torch {torch.__version__} lacks")

    return _find(name, type("Missing", (), {"__new__": refuse}))  # it may serve as a base class


def _assume_so(*args: Any) -> bool:
    return True


# Faster forms of public calls, as torch's own compiled code uses them.
is_tracing = _find("torch._C:_is_tracing", torch.jit.is_tracing)
empty_strided = {
    device: _find(f"torch._C:_dynamo.guards._empty_strided_{device}", None)
    for device in ("cpu", "cuda")
}
copy_all: Callable[..., Any] = _find(
    "torch:_foreach_copy_", lambda copies, sources: list(map(Tensor.copy_, copies, sources))
)
current_raw_stream = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
current_device = _find("torch._C:_cuda_getDevice", torch.cuda.current_device)
is_zero_tensor = _find("torch:Tensor._is_zerotensor", lambda x: not x.data_ptr())

# Without these a mode or a hook is assumed, so plain PyTorch runs in place of the kernels.
is_in_dispatch_mode = _find("torch.utils._python_dispatch:is_in_torch_dispatch_mode", _assume_so)
is_in_func_transform = _find("torch._C:_are_functorch_transforms_active", _assume_so)
is_func_wrapped = _find("torch._C:_functorch.is_functorch_wrapped_tensor", _assume_so)
is_batched_gradient = _find("torch._C:_functorch.is_legacy_batchedtensor", _assume_so)
has_global_hooks = _find("torch.nn.modules.module:_has_any_global_hook", _assume_so)
function_modes = _find("torch.overrides:_get_current_function_mode_stack", lambda: [None])
DefaultDeviceMode = _find("torch.utils._device:DeviceContext", None)
_forward_ad: Any = torch.autograd.forward_ad
if _find("torch.autograd.forward_ad:_current_level", None) is None:
    _forward_ad = SimpleNamespace(_current_level=0)


def is_in_forward_mode() -> bool:
    return _forward_ad._current_level >= 0


# Without these a CPU multiplies in float32, through its BLAS.
onednn_linear = _find("torch:ops.mkldnn._linear_pointwise", None)
onednn_multiplies = {
    torch.bfloat16: _find("torch:ops.mkldnn._is_mkldnn_bf16_supported", bool),
    torch.float16: _find("torch:ops.mkldnn._is_mkldnn_fp16_supported", bool),
}

# Without these an attention map is computed whether or not it is read.
make_wrapper_subclass = _find("torch:Tensor._make_wrapper_subclass", None)
disabled_torch_function = _find("torch._C:_disabled_torch_function_impl", None)
no_dispatch = _find("torch.utils._mode_utils:no_dispatch", nullcontext)
CAN_DEFER = bool(make_wrapper_subclass and disabled_torch_function) and no_dispatch != nullcontext

# Without this `FlopCounterMode` counts the operator as zero.
dispatch_modes = _find("torch.utils._python_dispatch:_get_current_dispatch_mode_stack", list)

DispatchMode = _needed_by("adapt_factors", "torch.utils._python_dispatch:TorchDispatchMode")
assert_async = _needed_by("compiling a sparsified layer with a mask", "torch:_assert_async")
promise = _needed_by("compiling a padded training step", "torch:_check")
end_allocating_to_pool = _needed_by("a failed capture", "torch._C:_cuda_endAllocateToPool")
tree_flatten, tree_leaves, tree_map_only, tree_unflatten = (
    _needed_by("reading nested arguments", f"torch.utils._pytree:tree_{name}")
    for name in ("flatten", "leaves", "map_only", "unflatten")
)
