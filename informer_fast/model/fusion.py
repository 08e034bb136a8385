"""Runs a few modules as one fused layer where that is possible, and one after another elsewhere.

Each layer's function ends with the modules' own calls, which define what it computes. Those run on
accelerators, with weights that are not float32, under tracing and torch's other modes, and whenever
a module is hooked, wrapped or replaced.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.modules import module as modules
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from informer_fast.kernels import layers, native
from informer_fast.kernels.attention import runs_eagerly

_WITH_WEIGHTS = nn.Linear, nn.LayerNorm, nn.BatchNorm1d
_STATISTICS = "num_batches_tracked", "running_mean", "running_var"


def takes(*inputs: Tensor) -> bool:
    """Whether the fused layers can read these tensors."""
    for x in inputs:
        if not (runs_eagerly(x, x, x) and x.is_cpu and x.dtype in native.DTYPE_CODES and x.numel()):
            return False
    return layers.available() and forward_ad._current_level < 0 and not _is_intercepted()


def _is_intercepted() -> bool:
    """A default device is a function mode too, but changes nothing that the layers do."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `module` would do just what `kind` does, with any weights in float32."""
    return (
        type(module) is kind
        and "forward" not in vars(module)
        and getattr(kind.forward, "__globals__", {}).get("__name__") == kind.__module__
        and not (module._forward_hooks or module._forward_pre_hooks)
        and not (module._backward_hooks or module._backward_pre_hooks)
        and not modules._has_any_global_hook()
        and (kind not in _WITH_WEIGHTS or _has_plain_weights(module))
    )


def _has_plain_weights(module: nn.Module) -> bool:
    for name in ("weight", "bias"):
        x: Any = module._parameters.get(name)
        if type(x) not in (nn.Parameter, Tensor) or x.layout != torch.strided:
            return False
        if not x.is_cpu or x.dtype != torch.float32:
            return False
    return True


def affine(module: nn.Module, first_output: int = 0) -> layers.Affine:
    """A plain module's weight and bias."""
    parameters: Any = module._parameters  # attributes take ten times as long
    weight, bias = parameters["weight"], parameters["bias"]
    return (weight[first_output:], bias[first_output:]) if first_output else (weight, bias)


def _rate(dropout: Any) -> float:
    return dropout.p if dropout.training else 0.0


def linear(x: Tensor, module: nn.Linear) -> Tensor:
    if takes(x) and is_plain(module, nn.Linear):
        return layers.linear(x, *affine(module))
    return module(x)


def head(x: Tensor, module: nn.Linear) -> Tensor:
    """Too small to gain, unless torch would emulate autocast's products.

    The module has a second derivative, which methods that work on the last layer alone need.
    """
    return linear(x, module) if torch.is_autocast_enabled("cpu") else module(x)


def private(x: Tensor) -> Tensor:
    """A fused layer keeps its input, which the caller may go on to edit, as a roll-out does."""
    return x.clone() if takes(x) and torch.is_grad_enabled() else x


def add_dropout(values: Tensor, positions: Tensor, times: Tensor, dropout: nn.Dropout) -> Tensor:
    summable = takes(values, positions, times) and positions.dtype == torch.float32
    if summable and values.shape == times.shape and is_plain(dropout, nn.Dropout):
        return layers.add_dropout(values, positions, times, _rate(dropout))
    return dropout(values + positions + times)


def add_norm(
    x: Tensor, branch: Tensor, dropout: nn.Dropout, norm: nn.LayerNorm, result_of: Any = None
) -> Tensor:
    """The fused layer keeps its result, so it is not used if a hook on `result_of` sees that."""
    if takes(x, branch) and is_plain(dropout, nn.Dropout) and is_plain(norm, nn.LayerNorm):
        is_usual = branch.shape == x.shape and norm.normalized_shape == x.shape[-1:]
        if is_usual and not (result_of is not None and result_of._forward_hooks):
            return layers.add_norm(x, branch, *affine(norm), norm.eps, _rate(dropout))
    return norm(x + dropout(branch))


def feed_forward(
    x: Tensor, expand: nn.Linear, activation: nn.Module, dropout: nn.Dropout, contract: nn.Linear
) -> Tensor:
    if takes(x) and is_plain(expand, nn.Linear) and is_plain(contract, nn.Linear):
        gelu = is_plain(activation, nn.GELU) and activation.approximate == "none"
        if (gelu or is_plain(activation, nn.ReLU)) and is_plain(dropout, nn.Dropout):
            name = "gelu" if gelu else "relu"
            return layers.feed_forward(x, affine(expand), affine(contract), name, _rate(dropout))
    return contract(dropout(activation(expand(x))))


def circular_conv(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Kernel 3 along time, wrapping around at both ends."""
    if takes(x) and _has_plain_weights(conv):
        return layers.circular_conv(x, *affine(conv))
    wrapped = torch.cat([x[:, -1:], x, x[:, :1]], dim=1)
    if _trains_at_any_length(x):  # Inductor's backward pass of a convolution serves only one
        taps = torch.cat([wrapped[:, :-2], x, wrapped[:, 2:]], dim=2)
        return F.linear(taps, conv.weight.mT.flatten(1), conv.bias)
    return _as_rows(F.conv2d(_as_image(wrapped), conv.weight.unsqueeze(2), conv.bias))


def _trains_at_any_length(x: Tensor) -> bool:
    if not (torch.compiler.is_compiling() and torch.is_grad_enabled()):
        return False
    # Only the compiler imports this module, which is slow to load.
    return not torch.fx.experimental.symbolic_shapes.has_static_value(x.shape[1])


def norm_elu_pool(x: Tensor, norm: nn.BatchNorm1d) -> Tensor:
    """Pooling has kernel 3, stride 2 and padding 1 along time."""
    if takes(x) and is_plain(norm, nn.BatchNorm1d) and _has_usual_statistics(norm, x):
        batches, *running = (norm.get_buffer(name) for name in _STATISTICS)
        if norm.training:
            batches += 1
        momentum = norm.momentum if norm.training else None
        return layers.norm_elu_pool(x, *affine(norm), running, momentum, norm.eps)
    image = _as_image(F.elu(norm(x.flatten(0, 1))).view_as(x))
    return _as_rows(F.max_pool2d(image, kernel_size=(1, 3), stride=(1, 2), padding=(0, 1)))


def _has_usual_statistics(norm: nn.BatchNorm1d, x: Tensor) -> bool:
    """One row has no variance, which the module is left to refuse."""
    tracked = norm.track_running_stats and norm.momentum is not None
    return tracked and x.shape[0] * x.shape[1] > 1 and x.shape[2] == norm.num_features


def _as_image(rows: Tensor) -> Tensor:
    """Dense `[B,L,C]` rows are a channels-last image `[B,C,1,L]`, which torch reads as it lies."""
    return rows.unsqueeze(1).permute(0, 3, 1, 2)


def _as_rows(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1).contiguous()
