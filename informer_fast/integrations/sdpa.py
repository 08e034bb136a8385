"""A stand-in for torch's `scaled_dot_product_attention`: ProbSparse where a call allows it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.integrations.maps import deferred_map
from informer_fast.integrations.masks import hidden_keys
from informer_fast.kernels import probsparse_attention
from informer_fast.kernels.arguments import MAX_HEAD_SIZE, MAX_LENGTH, Seed, check_integer


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    factor: int = 5,
    seed: Seed | None = None,
) -> Tensor:
    """torch's function of this name, with `factor` and `seed` as in `probsparse_attention`.

    No mask, or one of shape `[B,1,1,Lk]` that only hides keys, gives ProbSparse attention.
    `is_causal`, a bias, any other mask and heads wider than 256 give torch's exact result.
    """
    check_integer("factor", factor, 1, MAX_LENGTH)
    call = query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    if answer := sparse_attention(*call, factor=factor, seed=seed):
        return answer[0]
    return F.scaled_dot_product_attention(*call[:6], scale=scale, enable_gqa=enable_gqa)


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    factor: int,
    seed: Seed | None,
    self_attention: bool = False,
    with_map: bool = False,
) -> tuple[Tensor, Tensor | None] | None:
    """The output and perhaps its map, or None for a call that is torch's to answer or to refuse.

    With `self_attention`, hidden keys are padding, and so are cut out as queries too. Their mask
    may then be repeated for each query, `[B,1,L,L]`.
    """
    qkv = None if is_causal else _matched_heads([query, key, value], enable_gqa)
    if qkv is None or (self_attention and query.shape[-2] != key.shape[-2]):
        return None
    settings: dict[str, Any] = {"dropout_p": dropout_p, "scale": scale}
    sparse = partial(probsparse_attention, factor=factor, seed=seed, **settings)
    (q, k, _), padding = qkv, None
    if q.dim() != 4 and attn_mask is None:
        out = sparse(*(x.reshape(math.prod(x.shape[:-2]), 1, *x.shape[-2:]) for x in qkv))
        return out.reshape(*q.shape[:-1], value.shape[-1]), None
    if attn_mask is not None:
        if not _is_key_mask(attn_mask, q, k, repeated=self_attention):
            return None
        hidden, only_hides = hidden_keys(attn_mask)
        if only_hides is False:
            return None
        padding = hidden.expand(q.shape[0], -1)
        as_queries = padding if self_attention else None
        sparse = partial(sparse, key_padding_mask=padding, query_padding_mask=as_queries)
        if isinstance(only_hides, Tensor):
            exact = partial(F.scaled_dot_product_attention, attn_mask=attn_mask, **settings)
            return _choose_on_device(only_hides, sparse, exact, qkv), None
    if not with_map:
        return sparse(*qkv), None
    out, selected = sparse(*qkv, return_selected=True)
    return out, deferred_map(q, k, selected, scale=scale, padding=padding)


def _matched_heads(qkv: list[Any], enable_gqa: bool) -> list[Tensor] | None:
    """q, k and v with the same leading dimensions, if the kernels can take them."""
    for x in qkv:
        if not isinstance(x, Tensor) or x.is_nested or x.dim() < (3 if enable_gqa else 2):
            return None
        if x.shape[-2] == 0 or not 1 <= x.shape[-1] <= MAX_HEAD_SIZE:
            return None
    if qkv[0].shape[:-2] == qkv[1].shape[:-2] == qkv[2].shape[:-2]:
        return qkv
    if enable_gqa:
        heads = qkv[0].shape[-3]
        if any(heads % x.shape[-3] for x in qkv):
            return None
        qkv = [qkv[0], *(x.repeat_interleave(heads // x.shape[-3], -3) for x in qkv[1:])]
    leading = torch.broadcast_shapes(*(x.shape[:-2] for x in qkv))
    return [x.expand(*leading, -1, -1) for x in qkv]


def _is_key_mask(mask: Any, q: Tensor, k: Tensor, repeated: bool) -> bool:
    """Whether its type and shape allow that. A mask that is being learned is a bias."""
    if not isinstance(mask, Tensor) or not mask.dim() == q.dim() == 4 or mask.requires_grad:
        return False
    batch, heads, rows, columns = mask.shape
    return (
        (mask.dtype == torch.bool or mask.is_floating_point())
        and (batch == 1 or batch == q.shape[0])
        and heads == 1
        and (rows == 1 or (repeated and rows == q.shape[2]))
        and columns == k.shape[2]
    )


def _choose_on_device(
    condition: Tensor,
    sparse: Callable[..., Tensor],
    exact: Callable[..., Tensor],
    qkv: list[Tensor],
) -> Tensor:
    """For a graph, which must serve whatever the mask will hold."""
    if not torch.compiler.is_dynamo_compiling():
        return torch.where(condition, sparse(*qkv), exact(*qkv))

    # `cond` wants operands that are no aliases, and one layout for both branches' results and
    # gradients. Flat tensors have only one.
    def on_flat(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *flat: attend(*(x.view(s) for x, s in zip(flat, shapes))).flatten()  # noqa: B905

    shapes = [x.shape for x in qkv]
    flat = [x.clone(memory_format=torch.contiguous_format).flatten() for x in qkv]
    out = torch.cond(condition, on_flat(sparse), on_flat(exact), flat)
    return out.view(*shapes[0][:-1], shapes[2][-1])
