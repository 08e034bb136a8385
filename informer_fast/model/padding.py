"""Histories of different lengths in one batch.

Inside the model each series' real rows come first, and `padding`, bool `[B,L]`, marks the others.
Those hold finite values that no real row reads. Shapes never depend on the mask's values.
"""

import torch
from torch import Tensor

from informer_fast.kernels.padding import real_first


def given(padding: Tensor | None) -> dict[str, Tensor]:
    """As a keyword, and only if there is any, since a part may be the user's own."""
    return {} if padding is None else {"padding": padding}


def real_rows_first(mask: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    """`padding`, and the `[B,L,C]` tensors in its order and `wrapped`."""
    order = real_first(mask)
    padding = mask.gather(1, order)
    cleared = (x.masked_fill(mask[..., None], 0) for x in tensors)
    return padding, *(wrapped(_take(x, order), padding) for x in cleared)


def wrapped(x: Tensor, padding: Tensor) -> Tensor:
    """Two rows longer, so that a circular convolution joins the ends of each series' real rows."""
    lengths = _lengths(padding)
    index = torch.arange(x.shape[1] + 1, device=x.device) % lengths
    return _take(x, torch.cat([index, lengths - 1], dim=1))


def unwrapped(x: Tensor, padding: Tensor) -> Tensor:
    """As long as `padding` again, which repeats the last real row and so changes no maximum."""
    return _take(x, torch.minimum(_positions(padding), _lengths(padding) - 1))


def halved(padding: Tensor | None) -> Tensor | None:
    """After pooling, which keeps `ceil(length / 2)` rows."""
    return None if padding is None else padding[:, ::2]


def shortened(padding: Tensor, divisor: int) -> Tensor:
    """That of each series' last `length // divisor` rows."""
    return _positions(padding)[: padding.shape[1] // divisor] >= _lengths(padding) // divisor


def last_rows(x: Tensor, padding: Tensor, divisor: int) -> Tensor:
    """Those rows."""
    lengths, positions = _lengths(padding), _positions(padding)[: padding.shape[1] // divisor]
    return _take(x, torch.minimum(positions + lengths - lengths // divisor, lengths - 1))


def _lengths(padding: Tensor) -> Tensor:
    return (~padding).sum(1, keepdim=True).clamp(min=1)


def _positions(padding: Tensor) -> Tensor:
    return torch.arange(padding.shape[1], device=padding.device)


def _take(x: Tensor, index: Tensor) -> Tensor:
    """Rows `index` `[B,n]` of `x` `[B,L,C]`. Whole rows are copied faster than `gather` does it."""
    starts = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (index + starts).flatten()).unflatten(0, index.shape)
