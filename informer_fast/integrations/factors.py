"""Chooses each ProbSparse layer's `factor` from the error that it causes on an example."""

import math
from collections import defaultdict
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import nn

from informer_fast.integrations import usage
from informer_fast.integrations.adapter import adapter_of
from informer_fast.integrations.example import Example, relative_change, run_example
from informer_fast.integrations.hosts import ADAPTERS
from informer_fast.integrations.walk import walk
from informer_fast.kernels.arguments import MAX_LENGTH
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.torch_private import DispatchMode
from informer_fast.model.attention import ProbAttention

Factor = int | None  # None is exact attention
Lengths = list[tuple[int, int]]  # those of the queries and keys, in each of a layer's calls

_CANDIDATES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
# A factor pays if it leaves at most this share of exact attention's products.
_LARGEST_COST = 0.5


class AdaptedFactors(NamedTuple):
    factors: dict[str, Factor]  # by the layer's path
    error: float  # of the example's output, relative to exact attention's

    def apply_to(self, model: Any) -> None:
        """Gives these factors to another copy of the model, since a `state_dict` holds none."""
        layers = _sparse_layers(model)
        if missing := [path for path in self.factors if path not in layers]:
            raise ValueError(f"this model has no ProbSparse layer at {missing[0]!r}; swap it first")
        for path, factor in self.factors.items():
            _set_factor(layers[path], factor)


def adapt_factors(model: Any, example: Example, max_error: float = 0.05) -> AdaptedFactors:
    """Gives each ProbSparse layer a small `factor`, or exact attention where none pays, in place.

    Args:
        model: an `Informer` or a swapped model. Layers that the example does not run on the
            kernels are left as they are.
        example: a function that calls the model, such as `lambda m: m(*batch)`. It is run about
            six times for each layer, in eval mode.
        max_error: how far its output may lie from exact attention's, as a share of its norm.
    """
    if isinstance(max_error, bool) or not isinstance(max_error, Real) or not float(max_error) >= 0:
        raise ValueError(f"max_error must be a number from 0 up, not {max_error!r}")
    layers = _sparse_layers(model)
    if not layers:
        raise ValueError(
            f"this {type(model).__name__} has no ProbSparse layer of ours; call swap first, with "
            "sparsify=True if its attention is exact"
        )
    undo = {path: _undoer(layer) for path, layer in layers.items()}
    try:
        with usage.counted_apart():
            lengths = _call_lengths(model, example, layers)
            for path in layers.keys() - lengths.keys():
                undo[path]()
            if not lengths:
                raise ValueError("the example runs none of the ProbSparse layers on the kernels")
            candidates = {path: _paying_factors(x) for path, x in lengths.items()}
            return _search(model, example, candidates, max_error)
    except BaseException:
        for step in undo.values():
            step()
        raise


def _search(
    model: Any, example: Example, candidates: dict[str, list[int]], max_error: float
) -> AdaptedFactors:
    """From exact attention, it keeps only those changes whose joint error it has measured."""
    best = AdaptedFactors(dict.fromkeys(candidates), 0.0)
    best.apply_to(model)
    exact = run_example(model, example)
    errors: dict[tuple[Factor, ...], float] = {}

    def measure(factors: dict[str, Factor]) -> AdaptedFactors:
        if (key := tuple(factors.values())) not in errors:
            AdaptedFactors(factors, math.nan).apply_to(model)
            errors[key] = relative_change(exact, run_example(model, example))
        return AdaptedFactors(factors, errors[key])

    # Errors add up about as squares. The first round gives each layer an equal share of them, and
    # the second offers each whatever is left.
    shares = [(path, math.sqrt((i + 1) / len(candidates))) for i, path in enumerate(candidates)]
    for path, share in shares + [(path, 1.0) for path in candidates]:
        smaller = [x for x in candidates[path] if x < (best.factors[path] or math.inf)]
        while smaller:
            middle = len(smaller) // 2
            trial = measure(best.factors | {path: smaller[middle]})
            if trial.error <= share * max_error:
                best, smaller = trial, smaller[:middle]
            else:
                smaller = smaller[middle + 1 :]
    best.apply_to(model)
    return best


def _paying_factors(lengths: Lengths) -> list[int]:
    def cost(factor: int) -> float:
        # Attention takes two products for each pair of rows, and scoring takes one.
        return sum(2 * row_count(q, factor) * k + q * row_count(k, factor) for q, k in lengths)

    exact_cost = sum(2 * q * k for q, k in lengths)
    return [factor for factor in _CANDIDATES if cost(factor) <= _LARGEST_COST * exact_cost]


def _call_lengths(model: Any, example: Example, layers: dict[str, nn.Module]) -> dict[str, Lengths]:
    """Hosts lay out their rows in many ways, so the lengths are read from the operator's calls.

    Each layer gets a factor of its own, by which its calls are recognised.
    """
    markers = {path: MAX_LENGTH - i for i, path in enumerate(layers)}
    for path, marker in markers.items():
        _set_factor(layers[path], marker)
    calls = _OperatorCalls()
    with calls:
        run_example(model, example)
    return {path: calls.lengths[x] for path, x in markers.items() if x in calls.lengths}


class _OperatorCalls(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.lengths: dict[int, Lengths] = defaultdict(list)  # by factor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.informer_fast.probsparse_attention.default:
            named = dict(zip((x.name for x in func._schema.arguments), args, strict=False))
            self.lengths[named["factor"]].append((named["q"].shape[2], named["k"].shape[2]))
        return func(*args, **(kwargs or {}))


def _sparse_layers(model: Any) -> dict[str, nn.Module]:
    def is_sparse(layer: nn.Module) -> bool:
        adapter = adapter_of(layer)
        swapped = isinstance(adapter, ADAPTERS) and adapter.is_reported
        return swapped or isinstance(layer, ProbAttention)

    return {path: layer for path, layer, _ in walk(model) if is_sparse(layer)}


def _set_factor(layer: Any, factor: Factor) -> None:
    if adapter := adapter_of(layer):
        adapter.set_factor(layer, factor)
    else:
        layer.factor = factor or MAX_LENGTH  # which selects every query


def _undoer(layer: Any) -> Callable[[], None]:
    adapter, own_factor = adapter_of(layer), vars(layer).get("factor")

    def undo() -> None:
        if adapter:
            adapter.install(layer)
        if own_factor is not None:
            layer.factor = own_factor

    return undo
