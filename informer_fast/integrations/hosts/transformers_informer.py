"""`InformerProbSparseAttention` of transformers 4 and 5, which owns its projections."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Adapter,
    Call,
    Layer,
    Trial,
    gives_only,
    has,
    own_tensors,
    wide_heads,
)
from informer_fast.integrations.masks import is_causal
from informer_fast.kernels import layers, probsparse_attention
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.counts import row_count
from informer_fast.model import eligibility, fusion

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
_CACHE_NAMES = ("cache", "past_key_values", "past_key_value")  # newest first
_UNDERSTOOD = (
    *("hidden_states", "attention_mask", "output_attentions", "cache_position"),
    *_CACHE_NAMES,
)
_PROBE_WIDTH = 12


@dataclass(frozen=True)
class Transformers(Adapter):
    # Version 5 collects maps with hooks, and tells a layer nothing when the config asks for them.
    config: Any = field(default=None, repr=False)
    # Set by `layers=True`. Fused projections have only a first derivative.
    fuses_projections: bool = False

    kind = "InformerProbSparseAttention of transformers"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        settings = "factor", "num_heads", "head_dim", "scaling", "dropout", "is_decoder"
        return has(layer, *_PROJECTIONS, *settings)

    def objection(self, layer: Layer) -> str | None:
        return wide_heads(layer.head_dim) or own_tensors(layer, besides=_PROJECTIONS)

    def caveats(self, layer: Layer) -> Iterator[str]:
        if layer.dropout:
            yield "its dropout in training matches in distribution only"

    def within(self, ancestors: tuple[nn.Module, ...]) -> Adapter:
        configs = [x.config for x in ancestors if hasattr(x, "config")]
        return replace(self, config=configs[-1]) if configs else self

    def run(self, layer: Layer, call: Call) -> Any:
        x = call.get("hidden_states")
        cache = next((call[name] for name in _CACHE_NAMES if call.get(name) is not None), None)
        cache = getattr(cache, "self_attention_cache", cache)
        if not isinstance(x, Tensor) or not self._fuses(layer, call, x, cache):
            return None
        length, factor = x.shape[1], int(layer.factor)
        options = Options(
            factor=factor,
            scale=layer.scaling,
            masked=bool(layer.is_decoder),
            n_top=row_count(length + 1, factor),  # it counts with ln(1 + L)
            dropout_p=layer.dropout if layer.training else 0.0,
        )
        projections = [getattr(layer, name) for name in _PROJECTIONS]
        fuses = self.fuses_projections or not (layer.training or torch.is_grad_enabled())
        context = eligibility.begin_linear("auto", projections, x) if fuses else None
        if context and not layer.is_decoder:  # which has no keys and values to hand back
            of_q, of_k, of_v, back = map(fusion.affine, projections)
            weights = fusion.Projections(of_q, of_k, of_v, back, layer.num_heads)
            sample = self.sample(layer, x, (length,))
            seed = sample.get("seed", None if options.dropout_p else 0)
            inner = fusion.operator_call(
                context, weights, options, seed, sample.get("sample_index")
            )
            branch, _ = fusion.attention(context, x, x, weights, inner)
            return self.result(call, fusion.with_bias(branch), None)
        q, k, v = (
            _project(context, x, each).unflatten(2, (layer.num_heads, -1)).transpose(1, 2)
            for each in projections[:3]
        )
        if cache is not None:
            position = {"cache_position": call.get("cache_position")}
            k, v = cache.update(k, v, layer.layer_idx, position)
        out = probsparse_attention(q, k, v, **options._asdict(), **self.sample(layer, x, (length,)))
        rows = _project(context, out.transpose(1, 2).flatten(2), layer.out_proj)
        return self.result(call, rows, (k, v) if layer.is_decoder else None)

    def result(self, call: Call, out: Tensor, keys_and_values: Any) -> tuple[Any, ...]:
        return out, None

    def _fuses(self, layer: Layer, call: Call, x: Tensor, cache: Any) -> bool:
        wants_map = call.get("output_attentions")
        if wants_map is None:
            wants_map = getattr(self.config, "output_attentions", False)
        # Version 5 hands every layer the model's other keywords, which concern none of them.
        named = {name: call[name] for name in self.parameters if name in call}
        if wants_map or not gives_only(named, _UNDERSTOOD) or x.dim() != 3 or x.shape[1] == 0:
            return False
        mask = call.get("attention_mask")
        if not layer.is_decoder:
            return mask is None and cache is None
        if isinstance(cache, tuple) or (
            cache is not None and cache.get_seq_length(layer.layer_idx)
        ):
            return False
        # Without a mask a decoder layer's selected rows see later keys, and ours never do.
        return x.shape[1] == 1 if mask is None else is_causal(mask, *x.shape[:2])

    def shrink(self, twin: Layer) -> None:
        """Plain narrow projections stand in for the layer's, which may be wrapped or quantised."""
        width = twin.num_heads * twin.head_dim
        twin.q_proj, twin.k_proj, twin.v_proj = (nn.Linear(_PROBE_WIDTH, width) for _ in range(3))
        twin.out_proj = nn.Linear(width, _PROBE_WIDTH)

    def compared(self, result: Any) -> Any:
        """Version 5 returns a map from every call, which its models drop unless asked for it."""
        return result[0], *result[2:]

    def trials(self, twin: Layer) -> Iterator[Trial]:
        def call(length: int, size: float = 1.0) -> Call:
            mask = torch.full((length, length), -torch.inf, dtype=torch.float64).triu(1)
            return {
                "hidden_states": probe.rows(probe.BATCH, length, _PROBE_WIDTH, size=size),
                "attention_mask": mask.expand(probe.BATCH, 1, -1, -1) if twin.is_decoder else None,
            }

        short, long = probe.lengths(twin.factor)
        yield Trial(f"at length {short}", call(short))
        yield Trial("in training mode", call(short), training=True, dropout_p=0.0)
        yield Trial("with dropout", call(short), training=True, dropout_p=1.0)
        yield Trial(f"at length {long}, on large inputs", call(long, size=6))
        if twin.is_decoder:
            names = self.parameters if hasattr(twin, "layer_idx") else ()
            caches = {name: _EmptyCache() for name in _CACHE_NAMES if name in names}
            yield Trial("with a cache", call(7) | caches)


class OlderTransformers(Transformers):
    """Up to 4.53 the layer also returns its cache, which up to 4.52 is a pair of tensors."""

    def result(self, call: Call, out: Tensor, keys_and_values: Any) -> tuple[Any, ...]:
        is_object = "cache_position" in self.parameters
        return out, None, call.get("past_key_value") if is_object else keys_and_values


def _project(context: layers.Context | None, x: Tensor, projection: nn.Linear) -> Tensor:
    if context is None:
        return projection(x)
    return fusion.as_product(fusion.linear(context, x, fusion.affine(projection)))


class _EmptyCache(list[Tensor]):
    """Records what a layer stores."""

    def get_seq_length(self, layer_idx: int) -> int:
        return 0

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self += keys, values
        return keys, values
