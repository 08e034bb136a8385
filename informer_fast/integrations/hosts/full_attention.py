"""The exact `FullAttention` of the published code, Time-Series-Library and neuralforecast.

It sees only projected heads, in which cross-attention between equal lengths looks like
self-attention. The `AttentionLayer` around it can tell, and says so in place of the absent mask.
"""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from torch import nn

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Call,
    Layer,
    Sparsifier,
    Trial,
    adapter_of,
    forward_parameters,
    gives_only,
    has,
    own_tensors,
    run_host,
    stay_the_hosts,
    wide_heads,
    wrapped,
)
from informer_fast.integrations.bytecode import names_read
from informer_fast.integrations.hosts.prob_attention import heads_first, named_probsparse
from informer_fast.integrations.masks import same_rows
from informer_fast.kernels import probsparse_attention
from informer_fast.kernels.maps import attention_map


class _Mask(Enum):
    SELF_ATTENTION = "no mask, and the keys come from the same rows as the queries"


def is_full_attention(layer: Layer) -> bool:
    dropout = getattr(layer, "dropout", None)
    sparse = hasattr(layer, "factor") or named_probsparse(layer)
    return has(layer, "mask_flag", "scale") and isinstance(dropout, nn.Dropout) and not sparse


class FullAttentionLayer(Sparsifier):
    kind = "FullAttention, in self-attention calls with no mask"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        inner = getattr(layer, "inner_attention", None)
        return has(layer, "query_projection", "n_heads") and is_full_attention(inner)

    def objection(self, layer: Layer) -> str | None:
        inner = layer.inner_attention
        if inner.mask_flag:
            return "it is exact causal attention"
        head_size = getattr(layer.query_projection, "out_features", 0) // layer.n_heads
        return wide_heads(head_size) or own_tensors(inner) or wrapped(inner)

    def caveats(self, layer: Layer) -> Iterator[str]:
        inner = layer.inner_attention
        if used := [x for x in forward_parameters(inner)[4:] if x in names_read(inner)]:
            yield stay_the_hosts(used)

    def install(self, layer: Layer) -> None:
        inner = layer.inner_attention
        _Inner(forward_parameters(inner), eval_seed=self.eval_seed, factor=self.factor).install(
            inner
        )
        super().install(layer)

    def run(self, layer: Layer, call: Call) -> Any:
        queries, keys, values, mask = self.parameters[:4]
        plain = gives_only(call, (queries, keys, values))
        if not (plain and same_rows(call.get(queries), call.get(keys))):
            return None
        if not isinstance(adapter_of(layer.inner_attention), _Inner):  # replaced since the swap
            return None
        return run_host(layer, {**call, mask: _Mask.SELF_ATTENTION})

    def trials(self, twin: Layer) -> Iterator[Trial]:
        length, _ = probe.lengths(self.factor)
        x = probe.rows(probe.BATCH, length, twin.query_projection.in_features)
        call = self.call_with(x, x, x)
        yield Trial(f"at length {length}", call)
        yield Trial("in training mode", call, training=True, dropout_p=0.0)
        # The host's map is of the weights after dropout, and ours of those before.
        no_map = {"output_attention": False}
        yield Trial("with dropout", call, training=True, dropout_p=1.0, attributes=no_map)


class _Inner(FullAttentionLayer):
    """Its share of the work, on the `FullAttention` itself. The two are probed together."""

    is_reported = False

    def install(self, layer: Layer) -> None:
        Sparsifier.install(self, layer)

    def run(self, layer: Layer, call: Call) -> Any:
        mask = self.parameters[3]
        if call.get(mask) is not _Mask.SELF_ATTENTION:
            return None
        call = {**call, mask: None}
        qkv = heads_first(call, self.parameters[:3])
        if qkv is None or layer.mask_flag:
            return run_host(layer, call)
        q, k, v = qkv
        scale = layer.scale or None
        out, selected = probsparse_attention(
            q,
            k,
            v,
            factor=self.factor,
            scale=scale,
            dropout_p=layer.dropout.p if layer.dropout.training else 0.0,
            return_selected=True,
            **self.shared_sample(layer),
        )
        wanted = getattr(layer, "output_attention", False)
        weights = attention_map(q, k, selected, scale=scale) if wanted else None
        return out.transpose(1, 2).contiguous(), weights
