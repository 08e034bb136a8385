"""Any layer that calls torch's `scaled_dot_product_attention`: transformers', timm's or a user's.

The layer's own `forward` runs, under a function mode that answers that one call. So rotary
positions, norms of q and k and the projections stay the host's, and nothing global changes.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Adapter,
    Call,
    HostResult,
    Layer,
    Sparsifier,
    Trial,
    run_host,
)
from informer_fast.integrations.bytecode import names_read
from informer_fast.integrations.masks import same_rows
from informer_fast.integrations.sdpa import sparse_attention

# The second is the table behind transformers' attention interface.
_ENTRY_POINTS = frozenset({"scaled_dot_product_attention", "ALL_ATTENTION_FUNCTIONS"})
# Arguments whose names start or end so bring no keys. Any other might, as a cache does.
_NOT_KEYS = (
    *("mask", "bias", "value", "size", "resolution", "cu_seqlens"),
    *("position", "pos", "rope", "rotary", "freqs"),
)


@dataclass(frozen=True)
class SdpaCaller(Sparsifier):
    runs_on_rows_alone: bool = False  # and so could be probed

    kind = "scaled dot-product attention, in self-attention calls with no mask but padding"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        """Without projections of its own, a layer sees only heads, which may be from anywhere."""
        return _calls_sdpa(layer) and next(layer.parameters(), None) is not None

    def objection(self, layer: Layer) -> str | None:
        if getattr(layer, "is_causal", False) or getattr(layer, "is_decoder", False):
            return "it is exact causal attention"
        if getattr(layer, "sliding_window", None):
            return "it attends within a sliding window"
        if any(re.search(r"rel(ative)?_(pos|att)", name) for name, _ in layer.named_parameters()):
            return "it adds a relative position bias"
        if any(_calls_sdpa(x) for x in layer.modules() if x is not layer):
            return "it holds other attention layers"
        if (implementation := _implementation(layer)) not in ("sdpa", "eager"):
            return f"it runs {implementation}; load the model with attn_implementation='sdpa'"
        if not getattr(layer, "fused_attn", True):
            return "its fused_attn is off"
        return None

    def caveats(self, layer: Layer) -> Iterator[str]:
        if not self.runs_on_rows_alone:
            yield "it could not be probed, so only example= shows whether it makes such calls"

    def with_more_calls(self) -> Adapter:
        return replace(self, runs_on_rows_alone=True)

    def run(self, layer: Layer, call: Call) -> Any:
        if call.get("is_causal") or not self._is_self_attention(call):
            return None
        if _implementation(layer) == "eager":
            return self._run_eager_layer(layer, call)
        mode = _Sparse(factor=self.factor, **self.shared_sample(layer))
        with mode:
            result = run_host(layer, call)
        return result if mode.served else HostResult(result)

    def _run_eager_layer(self, layer: Layer, call: Call) -> Any:
        """Runs a layer of transformers as if it were set to "sdpa", and gives it its map back."""
        if any(call.get(name) is not None for name in ("head_mask", "layer_head_mask")):
            return None
        # Other models may share the config. Eager attention is causal only through its mask.
        config = _Overridden(layer.config, _attn_implementation="sdpa")
        view = _Overridden(layer, config=config, is_causal=False)
        if wants_map := call.get("output_attentions"):
            call = {**call, "output_attentions": False}  # or the host warns that there is none
        mode = _Sparse(factor=self.factor, with_map=True, **self.shared_sample(layer))
        try:
            with mode:
                result = layer._host_class.forward(view, **call)
        except _NeedsHostsMap:
            return None
        # Some models collect maps without telling the layer, so it always returns one.
        has_slot = isinstance(result, tuple) and (wants_map or len(result) > 1)
        return (result[0], mode.map, *result[2:]) if has_slot else result

    def _is_self_attention(self, call: Call) -> bool:
        """Whether queries and keys come from one tensor. Equal lengths would prove nothing."""
        given = [(name, call[name]) for name in self.parameters if name in call]
        if not given or not isinstance(rows := given[0][1], Tensor):
            return False
        return all(
            value is None
            or isinstance(value, int | float | str)
            or name.startswith(_NOT_KEYS)
            or name.endswith(_NOT_KEYS)
            or same_rows(rows, value)
            for name, value in given[1:]
        )

    def compared(self, result: Any) -> Any:
        """Some eager layers return a map only if asked for it."""
        return result if isinstance(result, Tensor) else result[0]

    def trials(self, twin: Layer) -> Iterator[Trial]:
        length, _ = probe.lengths(self.factor)
        try:
            call = self._plain_call(twin, length)
            twin.eval().forward(**call)
        except Exception as error:
            # It needs more than rows. That is safe only if we answer the very call that it makes.
            if self.runs_on_rows_alone or _implementation(twin) == "eager":
                raise ValueError("load the model with attn_implementation='sdpa'") from error
            return
        if not self.runs_on_rows_alone:  # that variant only asks whether this trial was made
            yield Trial(f"at length {length}", call)

    def _plain_call(self, twin: Layer, length: int) -> Call:
        """Random rows for each argument that has no default, other than a mask."""
        width = next(x.in_features for x in twin.modules() if isinstance(x, nn.Linear))
        rows = probe.rows(1, length, width, size=2)
        signature = inspect.signature(twin.forward).parameters
        required = (x for x in self.parameters if signature[x].default is inspect.Parameter.empty)
        return {name: None if "mask" in name else rows for name in required}


class _NeedsHostsMap(Exception):
    """The call stays exact, and torch's function would answer it without a map."""


class _Sparse(TorchFunctionMode):
    """Answers `scaled_dot_product_attention` as self-attention, and notes whether it did."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options, self.served = options | {"self_attention": True}, False
        self.map: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            if answer := sparse_attention(*args, **kwargs | self.options):
                self.served, self.map = True, answer[1]
                return answer[0]
            if self.options.get("with_map"):
                raise _NeedsHostsMap
        if func is Tensor.unflatten:  # whose Python body torch.compile cannot trace under a mode
            func = torch.unflatten
        return func(*args, **kwargs)


class _Overridden:
    """Reads like `original` except for a few attributes, which the original never sees."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        self._original = original
        for name, value in attributes.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _calls_sdpa(layer: nn.Module) -> bool:
    return bool(_ENTRY_POINTS & names_read(layer))


def _implementation(layer: Layer) -> str:
    """The attention function that a layer of transformers is set to."""
    return getattr(getattr(layer, "config", None), "_attn_implementation", "sdpa") or "eager"
