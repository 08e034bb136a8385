"""When fused layers may stand in for modules: only where nothing could tell the difference.

That rules out tracing and torch's other modes, and any part that is hooked, wrapped or replaced.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from informer_fast.kernels import torch_private
from informer_fast.kernels.layers import Context
from informer_fast.kernels.layers.backends import find_kernels, is_trusted
from informer_fast.kernels.modes import runs_eagerly
from informer_fast.model import fusable
from informer_fast.model.attention import AttentionLayer, FullAttention, ProbAttention
from informer_fast.model.decoder import Decoder, DecoderLayer
from informer_fast.model.embedding import CalendarEmbedding, Embedding, TimeFeatureEmbedding
from informer_fast.model.encoder import Distilling, Encoder, EncoderLayer, EncoderStack
from informer_fast.model.informer import Informer
from informer_fast.model.layers import CircularConv, FeedForward

Kinds = tuple[type[nn.Module], ...]

_PROJECTIONS = "query_projection", "key_projection", "value_projection", "out_projection"
_RESIDUAL: dict[str, Kinds] = {
    "feed_forward": (FeedForward,),
    "norm1": (nn.LayerNorm,),
    "norm2": (nn.LayerNorm,),
    "dropout": (nn.Dropout,),
}
# The parts that each fused route reads, and what each part, or each item of a list, may be.
_PARTS: dict[type[nn.Module], dict[str, Kinds]] = {
    Informer: {
        "enc_embedding": (Embedding,),
        "dec_embedding": (Embedding,),
        "encoder": (Encoder, EncoderStack),
        "decoder": (Decoder,),
    },
    Embedding: {
        "value_embedding": (CircularConv,),
        "temporal_embedding": (TimeFeatureEmbedding, CalendarEmbedding),
        "dropout": (nn.Dropout,),
    },
    TimeFeatureEmbedding: {"embed": (nn.Linear,)},
    EncoderStack: {"encoders": (Encoder,)},
    Encoder: {
        "attn_layers": (EncoderLayer,),
        "conv_layers": (Distilling,),
        "norm": (nn.LayerNorm,),
    },
    EncoderLayer: {"attention": (AttentionLayer,), **_RESIDUAL},
    Distilling: {"conv": (CircularConv,), "norm": (nn.BatchNorm1d,)},
    Decoder: {"layers": (DecoderLayer,), "norm": (nn.LayerNorm,)},
    DecoderLayer: {
        "self_attention": (AttentionLayer,),
        "cross_attention": (AttentionLayer,),
        "norm3": (nn.LayerNorm,),
        **_RESIDUAL,
    },
    AttentionLayer: {
        **dict.fromkeys(_PROJECTIONS, (nn.Linear,)),
        "inner_attention": (ProbAttention, FullAttention),
    },
    FeedForward: {
        "expand": (nn.Linear,),
        "activation": (nn.GELU, nn.ReLU),
        "dropout": (nn.Dropout,),
        "contract": (nn.Linear,),
    },
}
_TENSORS = nn.Parameter, Tensor
_WITH_WEIGHTS = nn.Linear, nn.LayerNorm, nn.BatchNorm1d, nn.Conv1d, CircularConv
# The settings that the fused layers assume.
_IS_USUAL: dict[type[nn.Module], Callable[[Any], bool]] = {
    nn.GELU: lambda gelu: gelu.approximate == "none",
    nn.LayerNorm: lambda norm: len(norm.normalized_shape) == 1,
    nn.Conv1d: lambda conv: (conv.stride, conv.dilation, conv.groups) == ((1,), (1,), 1),
    nn.BatchNorm1d: lambda norm: norm.track_running_stats and norm.momentum is not None,
}
# The check on first use that a kind of module needs, and the part whose rows give its width.
_CHECKS = {
    Embedding: ("embedding", "value_embedding"),
    AttentionLayer: ("attention", "out_projection"),
    FeedForward: ("feed-forward", "expand"),
    Distilling: ("distilling", "conv"),
    nn.LayerNorm: ("LayerNorm", None),
}


def begin(module: Any, kind: type[nn.Module], inputs: Sequence[Tensor]) -> Context | None:
    """The context for `kind`'s fused route, if that may stand in for `module`'s own definition."""
    found: list[tuple[Any, Any]] = []
    if not (can_read(inputs) and _collect_parts(module, kind, found)):
        return None
    return _begin_parts(module.backend, found, inputs[0])


def begin_linear(backend: str, linears: Sequence[nn.Module], x: Tensor) -> Context | None:
    """The same for some linear layers."""
    if not (can_read([x]) and all(is_plain(each, (nn.Linear,)) for each in linears)):
        return None
    return _begin_parts(backend, [(each, nn.Linear) for each in linears], x)


def is_plain_linear(module: Any, context: Context) -> bool:
    """Whether a pass that has begun can take in one more linear layer."""
    kernels = context.kernels
    plain = is_plain(module, (nn.Linear,))
    return plain and _are_on(_weights([module]), kernels.device, kernels.full_dtype)


def can_read(inputs: Sequence[Any]) -> bool:
    for x in inputs:
        if not (runs_eagerly(x, x, x) and x.dim() == 3 and x.numel()):
            return False
        if x.layout != torch.strided or x.is_nested:
            return False
    # A default device is a function mode too, but changes nothing that the layers do.
    return (
        all(x.device == inputs[0].device for x in inputs)
        and all(
            type(mode) is torch_private.DefaultDeviceMode for mode in torch_private.function_modes()
        )
        and not torch_private.has_global_hooks()
    )


def _collect_parts(module: Any, kind: type[nn.Module], found: list[tuple[Any, Any]]) -> bool:
    """Whether all the parts are plain. It lists them and the module, each with its kind."""
    children = module._modules  # attributes take ten times as long
    for name, kinds in _PARTS.get(kind, {}).items():
        child = children.get(name)
        for part in child if type(child) is nn.ModuleList else (child,):
            if not (is_plain(part, kinds) and _collect_parts(part, type(part), found)):
                return False
    found.append((module, kind))
    return (
        kind is not AttentionLayer or len({_weight(module, x).shape for x in _PROJECTIONS[:3]}) == 1
    )


def is_plain(module: Any, kinds: Kinds) -> bool:
    """Whether calling `module` would do just what its class was written to do."""
    kind = type(module)
    if kind not in kinds:
        return False
    source = getattr(kind.forward, "__globals__", {}).get("__name__")
    return (
        source in (kind.__module__, fusable.__name__)
        and vars(module).get("runs_fused", True)
        and is_unhooked(module)
        and (kind not in _WITH_WEIGHTS or has_plain_weights(module))
        and (kind not in _IS_USUAL or _IS_USUAL[kind](module))
    )


def is_unhooked(module: Any, besides: Callable[..., Any] | None = None) -> bool:
    """Whether a call would go straight to its class's `forward`, but for that one pre-hook."""
    pre_hooks = module._forward_pre_hooks
    return (
        "forward" not in vars(module)
        and not (pre_hooks and any(hook is not besides for hook in pre_hooks.values()))
        and not (module._forward_hooks or module._backward_hooks or module._backward_pre_hooks)
        and module._compiled_call_impl is None
    )


def has_plain_weights(module: Any, prefix: str = "") -> bool:
    """It may have been built without a bias."""
    weight = module._parameters.get(prefix + "weight")
    bias = module._parameters.get(prefix + "bias", "kept elsewhere")
    for x in (weight,) if bias is None else (weight, bias):
        if type(x) not in _TENSORS or x.layout != torch.strided or not x.is_contiguous():
            return False
    return True


def _weight(module: Any, part: str | None) -> Tensor:
    return (module._modules[part] if part else module)._parameters["weight"]


def _weights(owners: list[Any]) -> list[Tensor]:
    """The biases come last, so that those of q, k and v lie side by side, as their weights do."""
    found = (each._parameters[name] for name in ("weight", "bias") for each in owners)
    return [x for x in found if x is not None]


def _are_on(weights: Sequence[Tensor], device: torch.device, dtype: torch.dtype) -> bool:
    return all(x.dtype == dtype and x.device == device for x in weights)


def _begin_parts(backend: str, found: list[tuple[Any, Any]], x: Tensor) -> Context | None:
    weights = _weights([each for each, kind in found if kind in _WITH_WEIGHTS])
    checks = (
        (check[0], _weight(each, check[1]).shape[0])
        for each, kind in found
        if (check := _CHECKS.get(kind))
    )
    if context := begin_with(backend, [x], weights, checks):
        context.round_weights(_weights([each for each, kind in found if kind is nn.Linear]))
    return context


def begin_with(
    backend: str,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    checks: Iterable[tuple[str, int]],
) -> Context | None:
    """The context for plain parts that hold `weights`. `checks` are their layers and widths."""
    device, full_dtype = inputs[0].device, weights[0].dtype
    if not _are_on(weights, device, full_dtype):
        return None
    autocasts = device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type)
    if any(x.dtype == torch.float64 if autocasts else x.dtype != full_dtype for x in inputs):
        return None
    dtype = torch.get_autocast_dtype(device.type) if autocasts else full_dtype
    if (kernels := find_kernels(backend, device, full_dtype, dtype)) is None:
        return None
    return Context(kernels) if all(is_trusted(kernels, *check) for check in checks) else None
