"""Argument checks that the model's classes share."""

from collections.abc import Collection
from numbers import Real
from typing import Any


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def check_probability(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")


def refuse_masks(**masks: Any) -> None:
    """The published layers take masks and ignore them, which a caller would never notice."""
    for name, mask in masks.items():
        if mask is not None:
            raise ValueError(
                f"{name} must be None: ProbSparse attention cannot honour an arbitrary mask. "
                "For padding, call probsparse_attention with key_padding_mask"
            )
