"""Gives each of a model's layers an adapter or a reason to be left alone, and takes them back."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from torch import nn

from informer_fast.integrations import blocks, usage
from informer_fast.integrations.adapter import (
    Adapter,
    Sparsifier,
    adapter_of,
    forward_parameters,
    restore,
    wrapped,
)
from informer_fast.integrations.example import Example, relative_change, run_example
from informer_fast.integrations.hosts import ADAPTERS
from informer_fast.integrations.hosts.full_attention import FullAttentionLayer, is_full_attention
from informer_fast.integrations.hosts.prob_attention import named_probsparse
from informer_fast.integrations.hosts.sdpa_caller import SdpaCaller
from informer_fast.integrations.probe import find_mismatch
from informer_fast.integrations.report import SwapReport
from informer_fast.integrations.walk import Ancestors, Place, walk
from informer_fast.kernels.arguments import Options, check_options
from informer_fast.model.attention import SAMPLINGS, ProbAttention
from informer_fast.model.checks import check_choice


def swap(
    model: Any,
    *,
    sampling: str = "published",
    sparsify: bool = False,
    factor: int = 5,
    layers: bool = False,
    example: Example | None = None,
) -> SwapReport:
    """Moves a model's ProbSparse layers onto the kernels, in place.

    Args:
        model: an `nn.Module`, an object that holds some as attributes (such as a `NeuralForecast`
            or a PyPOTS model), or a list of either.
        sampling: `"published"` makes the host's own draw, and so gives its numbers. `"shared"` is
            faster, and gives one result for one input in evaluation mode.
        sparsify: also turn exact non-causal self-attention into ProbSparse, which changes the
            model's outputs.
        factor: that of the sparsified layers. The host's ProbSparse layers keep their own.
        layers: also fuse the feed-forward blocks, residual norms, distilling and projections.
        example: a function such as `lambda m: m(*batch)`, which is run before and after. The report
            then gives each layer's kernel calls and the relative change of the output.

    Raises:
        ValueError: no layer can be swapped, and none was before.
    """
    check_choice("sampling", sampling, SAMPLINGS)
    check_choice("sparsify", sparsify, (False, True))
    check_choice("layers", layers, (False, True))
    check_options(Options(factor=factor))
    report, places = SwapReport(sampling=sampling), list(walk(model))
    with usage.counted_apart(), _undone_on_error(places):
        before = None if example is None else run_example(model, example)
        _swap_attention(places, report, int(factor) if sparsify else None)
        if layers:
            _swap_blocks(places, report)
        if not any(adapter_of(x.module) or isinstance(x.module, ProbAttention) for x in places):
            details = str(report) or "It has no attention layer of a kind that swap knows."
            raise ValueError(f"nothing to swap in this {type(model).__name__}. {details}")
        if example is not None and before is not None:
            with usage.counted_apart() as counts:
                report.change = relative_change(before, run_example(model, example))
            for path, layer, _ in filter(_is_reported, places):
                if (adapter := adapter_of(layer)) and not adapter.idle:
                    calls = counts.get(layer, usage.Usage())
                    report.kernel_calls[path] = calls.served
                    report.host_calls[path] = calls.declined
    return report


def unswap(model: Any) -> list[str]:
    """Gives a model its own classes and behaviour back, in place. Returns the layers' paths."""
    places = list(walk(model))
    if not places:
        raise ValueError(f"there is no nn.Module in this {type(model).__name__}")
    paths = [x.path for x in places if adapter_of(x.module) and _is_reported(x)]
    for place in places:
        restore(place.module)
    return paths


@contextmanager
def _undone_on_error(places: list[Place]) -> Iterator[None]:
    adapters = [(place.module, adapter_of(place.module)) for place in places]
    try:
        yield
    except BaseException:
        for layer, adapter in adapters:
            if adapter:
                adapter.install(layer)
            else:
                restore(layer)
        raise


def _is_reported(place: Place) -> bool:
    """A `FullAttention` is judged and reported as part of the `AttentionLayer` around it."""
    inside = any(map(FullAttentionLayer.resembles, place.ancestors[-1:]))
    return not (inside and is_full_attention(place.module))


def _swap_attention(places: list[Place], report: SwapReport, factor: int | None) -> None:
    """`factor` is that of sparsified layers, or None to leave exact attention as it is."""
    # Sparsified layers count apart, so that ProbSparse layer i has seed i, as in `Informer`.
    seeds: dict[Any, Iterator[int]] = defaultdict(count)
    for path, layer, ancestors in filter(_is_reported, places):
        current = adapter_of(layer)
        if current and not isinstance(current, ADAPTERS):  # a fused block
            continue
        verdict = current or _judge(path, layer, ancestors, sparsify=factor is not None)
        if not isinstance(verdict, Adapter):
            report.left |= {path: verdict} if verdict else {}
            continue
        exact = isinstance(verdict, Sparsifier)
        seed = next(seeds[id((*ancestors, layer)[0]), exact])
        adapter = verdict
        if not isinstance(verdict, Sparsifier):
            adapter = replace(verdict, sampling=report.sampling)
        elif factor not in (None, verdict.first_factor or verdict.factor):
            adapter = replace(verdict, factor=factor, first_factor=None, idle=False)
        if adapter == current:
            report.left[path] = f"already swapped, with sampling={adapter.sampling!r}"
            continue
        adapter = replace(adapter, eval_seed=seed).within(ancestors)
        adapter.install(layer)
        (report.sparsified if exact else report.replaced)[path] = adapter.describe(layer)


def _swap_blocks(places: list[Place], report: SwapReport) -> None:
    for path, block, ancestors in places:
        if current := adapter_of(block):
            report.left |= {} if isinstance(current, ADAPTERS) else {path: "already fused"}
        elif isinstance(verdict := blocks.judge(path, block, ancestors), Adapter):
            adapter = verdict.within(ancestors)
            adapter.install(block)
            report.fused[path] = adapter.describe(block)
            report.left.pop(path, None)
        elif verdict:
            report.left[path] = verdict


def _judge(path: str, layer: nn.Module, ancestors: Ancestors, sparsify: bool) -> Adapter | str:
    """The layer's adapter, or why it has none; an empty reason if it is not attention at all."""
    if isinstance(layer, ProbAttention):
        return "it is informer_fast's own"
    kinds = [kind for kind in ADAPTERS if kind.resembles(layer)]
    if len(kinds) > 1 and SdpaCaller in kinds:  # it is only for layers of no known kind
        kinds.remove(SdpaCaller)
    if not kinds:
        if named_probsparse(layer):
            return "it lacks the attributes of the ProbSparse layers that swap knows"
        if is_full_attention(layer):
            return "outside an AttentionLayer, self-attention cannot be told from cross-attention"
        return ""
    adapters = [kind(forward_parameters(layer)) for kind in kinds]
    exact = isinstance(adapters[0], Sparsifier)
    if exact and _is_cross_attention(path, layer, ancestors):
        return "it is exact cross-attention"
    if objection := adapters[0].objection(layer):
        return objection
    if exact and not sparsify:
        return "it is exact attention, which only sparsify=True changes"
    if objection := wrapped(layer):
        return objection
    mismatches = []
    for adapter in adapters:
        if not (mismatch := find_mismatch(layer, adapter)):
            wider = adapter.with_more_calls()
            return wider if wider and not find_mismatch(layer, wider) else adapter
        mismatches.append(mismatch)
    return f"the probe failed: {max(mismatches).reason}"


def _is_cross_attention(path: str, layer: nn.Module, ancestors: Ancestors) -> bool:
    """Such calls would stay exact anyway, but the report should not call the layer sparsified."""
    decoders = (x for x in ancestors[-1:] if isinstance(x, nn.TransformerDecoderLayer))
    named_so = re.search(r"(^|\.)(cross_?att\w*|encoder_attn|EncDecAttention)(\.self)?$", path)
    return bool(named_so) or any(layer is x.multihead_attn for x in decoders)
