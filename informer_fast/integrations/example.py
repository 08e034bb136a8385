"""Runs a user's example, `lambda m: m(*batch)`, so that it repeats and leaves no trace."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from informer_fast.integrations.generators import seeded_generators
from informer_fast.integrations.walk import walk

Example = Callable[[Any], Any]


def run_example(model: Any, example: Example) -> list[Tensor]:
    """The floating-point tensors that it returns, in eval mode and from fixed seeds."""
    if not callable(example):
        raise TypeError(
            "example must be a function that calls the model, such as lambda m: m(*batch), "
            f"not a {type(example).__name__}"
        )
    modes = [(place.module, place.module.training) for place in walk(model)]
    try:
        for module, _ in modes:
            module.training = False
        with seeded_generators(), torch.no_grad(), torch.compiler.set_stance("force_eager"):
            outputs = [x.to("cpu", torch.float64, copy=True) for x in _floats(example(model))]
    finally:
        for module, training in modes:
            module.training = training
    if not any(x.isfinite().any() for x in outputs):
        raise ValueError("example must return the model's output, with finite floats in it")
    return outputs


def relative_change(before: list[Tensor], after: list[Tensor]) -> float:
    """The largest `|after - before| / |before|` among the outputs, in the Euclidean norm."""
    changes = []
    for old, new in zip(before, after, strict=True):
        # Outputs may hold NaN or an infinity by design, in the same cells both times.
        moved = (new - old).masked_fill(torch.isclose(new, old, 0, 0, equal_nan=True), 0).norm()
        changes.append(moved / old.nan_to_num(0, 0, 0).norm() if moved else moved)
    return float(torch.stack(changes).nan_to_num(torch.inf, torch.inf).max())


def _floats(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield from [value] if value.is_floating_point() else []
    elif isinstance(value, Mapping):
        yield from _floats(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _floats(item)
    elif is_dataclass(value):
        yield from _floats(vars(value))
    elif hasattr(value, "select_dtypes"):  # a DataFrame of forecasts
        yield from _floats(value.select_dtypes("floating").to_numpy(float))
    elif isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f":
        yield torch.from_numpy(np.array(value, dtype=float))
