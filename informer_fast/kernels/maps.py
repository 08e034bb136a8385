"""The L x L attention map that a selection stands for."""

import torch
from torch import Tensor
from torch.nn import functional as F


def attention_map(
    q: Tensor,
    k: Tensor,
    selected: Tensor,
    *,
    scale: float | None = None,
    masked: bool = False,
    rows: int | None = None,
    padding: Tensor | None = None,
    averaged: bool = False,
) -> Tensor:
    """`[B,H,rows,Lk]`, or its mean over heads: weights before dropout, uniform where unselected.

    `padding` is the `[B,L]` mask of a self-attention call, whose rows and columns are zero.
    """
    batch, heads, q_len, head_size = q.shape
    k_len, index = k.shape[2], selected[..., None]
    q_top = q.gather(2, index.clamp(min=0).expand(-1, -1, -1, head_size))
    if padding is not None:  # whose cells may hold NaN
        q_top, k = q_top.masked_fill(index < 0, 0), k.masked_fill(padding[:, None, :, None], 0)
    logits = (q_top * (scale or head_size**-0.5)) @ k.mT
    if masked:
        logits = logits.masked_fill(torch.arange(k_len, device=k.device) > index, -torch.inf)
    if padding is None:
        weights = logits.softmax(-1).to(q.dtype)
        uniform = weights.new_full((batch, heads, rows or q_len, k_len), 1 / k_len)
        result = uniform.scatter(2, index.expand_as(weights), weights)
    else:
        result = _padded_map(logits, index, ~padding).to(q.dtype)
    return result.mean(1) if averaged else result


def _padded_map(logits: Tensor, index: Tensor, real: Tensor) -> Tensor:
    columns = real[:, None, None]
    weights = logits.masked_fill(~columns, torch.finfo(logits.dtype).min).softmax(-1)
    share = columns / columns.sum(-1, keepdim=True).clamp(min=1).to(weights.dtype)
    # A spare last row takes the selection's trailing -1s.
    uniform = share.expand_as(weights[:, :, :1]) * F.pad(real, (0, 1))[:, None, :, None]
    index = index.remainder(uniform.shape[2]).expand_as(weights)
    return uniform.scatter(2, index, weights)[:, :, :-1].contiguous()
