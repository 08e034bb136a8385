"""Counts which calls of a swapped layer ran on the kernels, and warns if none do.

The counts are kept beside the layers, so that a call changes nothing in a model.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import nn

_FALLBACKS_BEFORE_WARNING = 3


@dataclass
class Usage:
    served: int = 0  # calls that ran on the kernels
    declined: int = 0  # calls that ran the host's code


Counts = WeakKeyDictionary[nn.Module, Usage]
_LIFETIME: Counts = WeakKeyDictionary()
_current: ContextVar[Counts] = ContextVar("counts", default=_LIFETIME)


def record(layer: nn.Module, served: bool) -> None:
    """Counts a call. An adapter that computes a swapped child without calling it records that."""
    if torch.compiler.is_compiling():
        return
    counts = _current.get()
    usage = counts.get(layer) or counts.setdefault(layer, Usage())
    usage.served += served
    usage.declined += not served
    if counts is _LIFETIME and usage == Usage(0, _FALLBACKS_BEFORE_WARNING):
        # The text is the same for all layers of a kind, so Python shows it once.
        warnings.warn(
            f"a swapped {type(layer).__name__} has run the host's code on every call so far. "
            f"swap took it as: {layer._informer_fast.describe(layer)}. "  # type: ignore[union-attr, operator]
            "swap(model, example=...) reports which layers run on the kernels",
            stacklevel=1,
        )


def forget(layer: nn.Module) -> None:
    _LIFETIME.pop(layer, None)


@contextmanager
def counted_apart() -> Iterator[Counts]:
    """Collects this thread's calls, which then count towards no warning."""
    counts: Counts = WeakKeyDictionary()
    token = _current.set(counts)
    try:
        yield counts
    finally:
        _current.reset(token)
