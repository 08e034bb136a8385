"""Argument checks that the model's classes share."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.arguments import check_padding_mask, check_tensor
from informer_fast.kernels.modes import runs_eagerly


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
                "For padding, pass enc_padding_mask to the model, "
                "or key_padding_mask to probsparse_attention"
            )


def check_input(side: str, x: Tensor, marks: Tensor, embedding: Any, min_rows: int) -> None:
    x_name, marks_name = f"x_{side}", f"x_mark_{side}"
    weight = embedding.value_embedding.weight
    for name, tensor in ((x_name, x), (marks_name, marks)):
        check_tensor(name, tensor)
        if tensor.device != weight.device:
            raise ValueError(f"{name} is on {tensor.device}, but the model is on {weight.device}")
    if not x.is_floating_point() or (x.dtype != weight.dtype and not _autocasts(x)):
        raise TypeError(f"{x_name} has dtype {x.dtype}, but the model has {weight.dtype}")
    if x.dim() != 3 or x.shape[1] < min_rows or x.shape[2] != weight.shape[1]:
        raise ValueError(
            f"{x_name} must have shape [B, L, {weight.shape[1]}] with L >= {min_rows}, "
            f"not {tuple(x.shape)}"
        )
    expected = (*x.shape[:2], embedding.temporal_embedding.n_marks)
    if marks.shape != expected:
        raise ValueError(
            f"{marks_name} must have shape {expected} to match {x_name}, embed and freq, "
            f"not {tuple(marks.shape)}"
        )


def check_history_mask(mask: Tensor, x_enc: Tensor, min_rows: int) -> None:
    check_padding_mask("enc_padding_mask", mask, x_enc[:, None])
    if mask.is_cpu and runs_eagerly(mask, mask, mask):
        too_short = ((~mask).sum(1) < min_rows).nonzero()
        if len(too_short):
            raise ValueError(
                f"enc_padding_mask, True for padding, leaves series {int(too_short[0])} "
                f"with fewer real rows than the {min_rows} that this model needs"
            )


def _autocasts(x: Tensor) -> bool:
    return x.dtype != torch.float64 and torch.is_autocast_enabled(x.device.type)
