"""Routes that run a host's whole attention layer as the model does, projections and all.

They serve calls that give only rows and want no map.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from informer_fast.integrations import probe, usage
from informer_fast.integrations.adapter import (
    Call,
    Layer,
    Sparsifier,
    Trial,
    adapter_of,
    forward_parameters,
    gives_only,
    host_class,
    own_tensors,
)
from informer_fast.integrations.blocks.block import Block
from informer_fast.integrations.blocks.projections import (
    PublishedProjections,
    PyPOTSProjections,
    Route,
    TransformersProjections,
)
from informer_fast.integrations.hosts.full_attention import is_full_attention
from informer_fast.integrations.hosts.multihead import Multihead
from informer_fast.integrations.hosts.prob_attention import Published, TimeSeriesLibrary
from informer_fast.kernels.arguments import MAX_HEAD_SIZE, Options
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.layers import Branch, Context
from informer_fast.model import eligibility, fusion
from informer_fast.model.eligibility import Kinds


class AttentionLayer(PublishedProjections):
    """Around a ProbSparse layer that `swap` took, or a `FullAttention`."""

    other_children = "inner_attention", "n_heads"

    @staticmethod
    def classes(layer: Layer) -> tuple[type, ...]:
        return host_class(layer), host_class(layer.inner_attention)

    def attend(self, layer: Layer, call: Call) -> Any:
        x, source, values = map(call.get, self.parameters[:3])
        plain = source is values and gives_only(call, self.parameters[:3])
        whole = plain and self.serves(layer, [x, source]) and self._attend_whole(layer, x, source)
        return whole or super().attend(layer, call)

    def _attend_whole(self, layer: Layer, x: Any, source: Any) -> Any:
        inner = layer.inner_attention
        q, k, v, out = (fusion.affine(layer._modules[name]) for name in self.parts)
        fit = q[0].shape == k[0].shape == v[0].shape and len(q[1]) <= MAX_HEAD_SIZE * layer.n_heads
        context = fit and _is_known(inner, x) and self.begin_products([x, source], [q, k, v, out])
        if not context:
            return None
        sparse, causal = adapter_of(inner), bool(inner.mask_flag)
        mix = bool(getattr(layer, "mix", False)) != isinstance(sparse, TimeSeriesLibrary)
        weights = fusion.Projections(q, k, v, out, layer.n_heads, mix)
        attend: fusion.Inner
        if isinstance(sparse, Published):
            usage.record(inner, served=True)
            options = Options(int(inner.factor), inner.scale or None, causal, backend=self.backend)
            shape = x.shape[1], row_count(source.shape[1], options.factor)
            sample = sparse.sample(inner, source, shape)
            attend = fusion.operator_call(context, weights, options, **sample)
        else:
            rate = fusion.dropout_rate(inner.dropout)
            attend = _exact(context, weights, layer, x, source, causal, rate)
        return self.routes.attention(context, x, source, weights, attend)

    def trials(self, twin: Layer) -> Iterator[Trial]:
        yield from super().trials(twin)
        if is_full_attention(twin.inner_attention):  # which may have been given a window
            x = probe.rows(1, 300, len(twin.out_projection.weight), size=3)
            yield Trial("at length 300", self.call_with(x, x, x))


def _is_known(inner: Layer, x: Tensor) -> bool:
    if getattr(inner, "output_attention", False) or not eligibility.is_unhooked(inner):
        return False
    if type(adapter_of(inner)) in (Published, TimeSeriesLibrary):
        return x.shape[1] > 1  # the hosts select no query out of one
    if not is_full_attention(inner) or inner.scale or own_tensors(inner):
        return False
    return eligibility.is_plain(inner.dropout, (nn.Dropout,))


def _exact(
    context: Context,
    weights: fusion.Projections,
    layer: Layer,
    x: Tensor,
    source: Tensor,
    causal: bool,
    dropout_p: float,
) -> fusion.Inner:
    """Exact attention, unless `sparsify` has taken the layer and this call."""
    if isinstance(sparsifier := adapter_of(layer), Sparsifier) and not sparsifier.idle:
        usage.record(layer, served=x is source and not causal)
        if x is source and not causal:
            options = Options(sparsifier.factor, dropout_p=dropout_p, backend=Block.backend)
            sample = sparsifier.shared_sample(layer)
            return fusion.operator_call(context, weights, options, **sample)
    call = fusion.exact_call(context, weights, x.shape[1], causal, dropout_p)
    return call or partial(_torchs_attention, dropout_p=dropout_p, is_causal=causal)


def _torchs_attention(*heads: Tensor, **options: Any) -> tuple[Tensor, None]:
    q, k, v = (x.transpose(1, 2) for x in heads)
    return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2), None


class MultiheadAttention(Route):
    parts: ClassVar[dict[str, Kinds]] = {"out_proj": (NonDynamicallyQuantizableLinear, nn.Linear)}

    @classmethod
    def resembles(cls, layer: Layer) -> bool:
        return host_class(layer) is nn.MultiheadAttention

    def objection(self, layer: Layer) -> str | None:
        return Multihead(self.parameters).objection(layer) or super().objection(layer)

    def attend(self, layer: Layer, call: Call) -> Any:
        x: Any = call.get("query")
        flags = "need_weights", "is_causal"
        plain = gives_only(call, (*self.parameters[:3], *flags)) and not any(map(call.get, flags))
        is_self = all(call.get(name) is x for name in ("key", "value"))
        if not (plain and is_self and self.serves(layer, [x])):
            return None
        joined, out = fusion.affine(layer, "in_proj_"), fusion.affine(layer.out_proj)
        q, k, v = zip(*(each.chunk(3) for each in joined), strict=True)
        if not (context := self.begin_products([x], [q, k, v, out])):
            return None
        weights = fusion.Projections(q, k, v, out, layer.num_heads)
        x = x if layer.batch_first else x.transpose(0, 1)
        attend = _exact(context, weights, layer, x, x, False, layer.dropout * layer.training)
        (rows, bias), _ = self.routes.attention(context, x, x, weights, attend)
        return Branch(rows if layer.batch_first else rows.transpose(0, 1), bias), None

    def unusual_part(self, layer: Layer) -> str | None:
        plain = eligibility.has_plain_weights(layer, "in_proj_")
        return super().unusual_part(layer) if plain else "its weights are not plain tensors"

    def shrink(self, twin: Layer) -> None:
        Multihead(self.parameters).shrink(twin)

    def trials(self, twin: Layer) -> Iterator[Trial]:
        x = probe.rows(7, 7, twin.embed_dim)
        call = {"query": x, "key": x, "value": x, "need_weights": False}
        yield Trial("in eval mode", call)
        # Its dropout lies inside one function of torch's, where it cannot be marked.
        yield Trial("in training mode", call, training=True, dropout_p=0.0)


_ROUTES = (
    AttentionLayer,
    PublishedProjections,
    PyPOTSProjections,
    TransformersProjections,
    MultiheadAttention,
)


def find_route(layer: Layer) -> Route | None:
    """The first that passes its probe."""
    for kind in _ROUTES:
        if kind.resembles(layer):
            route = kind(forward_parameters(layer), probed=kind.classes(layer))
            if not (route.objection(layer) or route.probe(layer)):
                return route
    return None
