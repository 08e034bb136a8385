"""Finds a model's attention layers, and gives each an adapter or a reason to be left alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from torch import nn

from informer_fast.integrations.adapter import (
    Adapter,
    Sparsifier,
    adapter_of,
    forward_parameters,
    wrapped,
)
from informer_fast.integrations.hosts import ADAPTERS
from informer_fast.integrations.hosts.full_attention import FullAttentionLayer, is_full_attention
from informer_fast.integrations.hosts.prob_attention import named_probsparse
from informer_fast.integrations.probe import find_mismatch
from informer_fast.integrations.report import SwapReport
from informer_fast.model.attention import SAMPLINGS, ProbAttention
from informer_fast.model.checks import check_choice

Ancestors = tuple[nn.Module, ...]  # outermost first


def swap(model: Any, *, sampling: str = "published", sparsify: bool = False) -> SwapReport:
    """Moves a model's ProbSparse layers onto the kernels, in place.

    Args:
        model: an `nn.Module`, an object that holds some as attributes (such as a `NeuralForecast`
            or a PyPOTS model), or a list of either.
        sampling: `"published"` makes the host's own draw, and so gives its numbers. `"shared"` is
            faster, and gives one result for one input in evaluation mode.
        sparsify: also turn exact non-causal self-attention into ProbSparse, which changes the
            model's outputs.

    Raises:
        ValueError: no layer can be swapped, and none was before.
    """
    check_choice("sampling", sampling, SAMPLINGS)
    check_choice("sparsify", sparsify, (False, True))
    report, fused_before = SwapReport(sampling=sampling), False
    changes: list[tuple[nn.Module, Adapter]] = []
    seen: set[int] = set()
    for root_path, root in _roots(model):
        # Sparsified layers count apart, so that ProbSparse layer i has seed i, as in `Informer`.
        prob_seeds, exact_seeds = count(), count()
        for path, layer, ancestors in _walk(root_path, root, (), seen):
            current = adapter_of(layer)
            fused_before |= current is not None or isinstance(layer, ProbAttention)
            verdict = current or _judge(path, layer, ancestors, sparsify)
            if not isinstance(verdict, Adapter):
                report.left |= {path: verdict} if verdict else {}
                continue
            exact = isinstance(verdict, Sparsifier)
            seed = next(exact_seeds if exact else prob_seeds)
            if current and (exact or current.sampling == sampling):
                report.left[path] = f"already swapped, with sampling={current.sampling!r}"
                continue
            adapter = replace(verdict, sampling="shared" if exact else sampling, eval_seed=seed)
            changes.append((layer, adapter.within(ancestors)))
            (report.sparsified if exact else report.replaced)[path] = adapter.describe(layer)
    if not changes and not fused_before:
        details = str(report) or "It has no attention layer of a kind that swap knows."
        raise ValueError(f"nothing to swap in this {type(model).__name__}. {details}")
    for layer, adapter in changes:
        adapter.install(layer)
    return report


def _roots(model: Any) -> Iterator[tuple[str, nn.Module]]:
    for path, given in _items("", model):
        if isinstance(given, nn.Module):
            yield path, given
            continue
        for name, held in getattr(given, "__dict__", {}).items():
            yield from (x for x in _items(_join(path, name), held) if isinstance(x[1], nn.Module))


def _items(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list's items, or anything else by itself."""
    if isinstance(value, list | tuple):
        yield from ((_join(path, i), x) for i, x in enumerate(value))
    else:
        yield path, value


def _walk(
    path: str, module: nn.Module, ancestors: Ancestors, seen: set[int]
) -> Iterator[tuple[str, nn.Module, Ancestors]]:
    if id(module) in seen:
        return
    seen.add(id(module))
    yield path, module, ancestors
    if not FullAttentionLayer.resembles(module):  # which is judged as a whole
        for name, child in module.named_children():
            yield from _walk(_join(path, name), child, (*ancestors, module), seen)


def _join(path: str, name: str | int) -> str:
    return f"{path}.{name}" if path else str(name)


def _judge(path: str, layer: nn.Module, ancestors: Ancestors, sparsify: bool) -> Adapter | str:
    """The layer's adapter, or why it has none; an empty reason if it is not attention at all."""
    if isinstance(layer, ProbAttention):
        return "it is informer_fast's own"
    kinds = [kind for kind in ADAPTERS if kind.resembles(layer)]
    if not kinds:
        if named_probsparse(layer):
            return "it lacks the attributes of the ProbSparse layers that swap knows"
        if is_full_attention(layer):
            return "outside an AttentionLayer, self-attention cannot be told from cross-attention"
        return ""
    adapters = [kind(forward_parameters(layer)) for kind in kinds]
    if objection := adapters[0].objection(layer):
        return objection
    if isinstance(adapters[0], Sparsifier):
        if _is_cross_attention(path, layer, ancestors):
            return "it is exact cross-attention"
        if not sparsify:
            return "it is exact attention, which only sparsify=True changes"
    if objection := wrapped(layer):
        return objection
    mismatches = []
    for adapter in adapters:
        if not (mismatch := find_mismatch(layer, adapter)):
            wider = adapter.widened()
            return wider if wider and not find_mismatch(layer, wider) else adapter
        mismatches.append(mismatch)
    return f"the probe failed: {max(mismatches).reason}"


def _is_cross_attention(path: str, layer: nn.Module, ancestors: Ancestors) -> bool:
    """Such calls would stay exact anyway, but the report should not call the layer sparsified."""
    decoders = (x for x in ancestors[-1:] if isinstance(x, nn.TransformerDecoderLayer))
    named_so = path.rpartition(".")[2].startswith("cross_att")
    return named_so or any(layer is x.multihead_attn for x in decoders)
