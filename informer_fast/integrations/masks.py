"""What a host's arguments mean: a causal mask, a padding mask, self-attention."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.torch_private import assert_async, is_func_wrapped

# An additive mask at or below this leaves a weight of exactly zero.
_BLOCKING = -1e4


def is_causal(mask: Any, batch: int, length: int) -> bool:
    """Whether an additive `[B,1,L,L]` mask hides later positions and nothing else.

    A graph that is being recorded cannot read the mask, so there the answer is no.
    """
    if not _is_additive(mask) or mask.shape != (batch, 1, length, length) or not _readable(mask):
        return False
    squares = mask[:1, 0] if mask.stride(0) == 0 else mask[:, 0]
    # Each diagonal is constant, so the first column and row speak for all of them.
    edges = (squares[:, :, 0] == 0).all() & (squares[:, 0, 1:] <= _BLOCKING).all()
    return bool(edges) and torch.equal(squares[:, 1:, 1:], squares[:, :-1, :-1])


def as_padding(mask: Tensor) -> Tensor | None:
    """A bool or additive key mask as True for padding, or None if it also weighs the keys."""
    if mask.dtype == torch.bool:
        return mask
    if not _is_additive(mask):
        return None
    padding = mask <= _BLOCKING
    only_pads = (padding | (mask == 0)).all()
    if _readable(mask):
        return padding if only_pads else None
    assert_async(only_pads, "a compiled sparsified layer takes only padding as its key mask")
    return padding


def hidden_keys(mask: Tensor) -> tuple[Tensor, Tensor | bool]:
    """The keys `[B,Lk]` that torch's `[B,1,Lq,Lk]` mask hides, and whether that is all it does.

    The second is a tensor where the mask's values cannot be read.
    """
    first, checks = mask[:, :, :1], []
    if mask.dtype == torch.bool:
        hidden = ~first
    else:
        hidden = first <= _BLOCKING
        checks.append((hidden | (first == 0)).all())
    if mask.shape[2] > 1 and mask.stride(2) != 0:
        # On a CPU this is several times as fast as comparing each row with the first.
        cells = mask.to(torch.uint8) if mask.dtype == torch.bool else mask
        checks.append((cells.amax(2) == cells.amin(2)).all())
    if not checks or _readable(mask):
        return hidden[:, 0, 0], all(checks)
    return hidden[:, 0, 0], torch.stack(checks).all()


def same_rows(queries: Any, keys: Any) -> bool:
    """Whether both are one tensor. Checkpointing and hooks hand a layer aliases of its inputs."""
    if not (isinstance(queries, Tensor) and isinstance(keys, Tensor)):
        return False
    if queries is keys:
        return True
    if queries.is_nested or keys.is_nested:
        return False
    if _is_plain(queries) and _is_plain(keys):
        return queries.is_set_to(keys)
    # A graph cannot ask where a view starts, but one that covers all its base has no choice.
    base = queries._base
    if base is None or base is not keys._base or base.numel() != queries.numel():
        return False
    return queries.shape == keys.shape and queries.stride() == keys.stride() and all(keys.stride())


def _is_additive(mask: Any) -> bool:
    return isinstance(mask, Tensor) and mask.is_floating_point() and not mask.requires_grad


def _readable(x: Tensor) -> bool:
    return _is_plain(x) and not (x.is_cuda and torch.cuda.is_current_stream_capturing())


def _is_plain(x: Tensor) -> bool:
    recording = torch.compiler.is_compiling() or torch.jit.is_tracing()
    plain = not (recording or x.is_meta) and type(x) in (Tensor, torch.nn.Parameter)
    return plain and not is_func_wrapped(x)
