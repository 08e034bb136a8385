"""Padding masks, turned into the lengths and row orders through which kernels address real rows.

No value is read on the host, and kernels move no row of q, k or v.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.arguments import Options, check_padding_mask
from informer_fast.kernels.counts import row_counts


class Padding(NamedTuple):
    """The fields of `Inputs` with these names."""

    extents: Tensor | None = None
    query_order: Tensor | None = None
    key_order: Tensor | None = None

    def positions(self, selected: Tensor) -> Tensor:
        """A new tensor of where the selected rows lie in the padded tensor; -1 stays."""
        if self.query_order is None:
            return selected.clone()
        order = self.query_order[:, None].expand(-1, selected.shape[1], -1)
        return order.gather(2, selected.clamp(min=0)).masked_fill(selected < 0, -1)


UNPADDED = Padding()


class RealRows(NamedTuple):
    """For plain PyTorch, which cannot address rows in place: moves them within `[B,H,L,D]`."""

    order: Tensor | None = None
    hidden: Any = None  # bool [B,1,L,1]: the padding, once it comes last

    def to_front(self, x: Tensor) -> Tensor:
        """Real rows first, then zeros."""
        if self.order is not None:
            x = x.gather(2, self.order[:, None, :, None].expand_as(x))
        return self._cleared(x)

    def put_back(self, x: Tensor) -> Tensor:
        x = self._cleared(x)
        if self.order is None:
            return x
        return x.scatter(2, self.order[:, None, :, None].expand_as(x), x)

    def _cleared(self, x: Tensor) -> Tensor:
        return x if self.hidden is None else x.masked_fill(self.hidden, 0)


def plan_padding(
    q: Tensor, k: Tensor, query_mask: Tensor | None, key_mask: Tensor | None, options: Options
) -> Padding:
    if key_mask is not None:
        check_padding_mask("key_padding_mask", key_mask, k)
    if query_mask is not None:
        check_padding_mask("query_padding_mask", query_mask, q)
        if options.masked:
            raise ValueError("masked=True takes key_padding_mask alone, not query_padding_mask")
    k_lengths, key_order = q_lengths, query_order = _lengths_and_order(key_mask, k)
    if not options.masked and query_mask is not key_mask:
        q_lengths, query_order = _lengths_and_order(query_mask, q)
    lengths = torch.stack([q_lengths, k_lengths], dim=1)
    counts = row_counts(lengths, options.factor)
    if options.n_top is not None:
        n_top = row_counts(q_lengths, options.factor, options.n_top)
        counts = torch.stack([n_top, counts[:, 1]], dim=1)
    return Padding(torch.cat([lengths, counts], dim=1).int(), query_order, key_order)


def _lengths_and_order(mask: Tensor | None, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    if mask is None:
        return rows.new_full(rows.shape[:1], rows.shape[2], dtype=torch.int64), None
    return (~mask).sum(1), real_first(mask)


def real_first(mask: Tensor) -> Tensor:
    """The positions of each sequence's real rows, ascending, and then of its padding."""
    if torch.onnx.is_in_onnx_export():  # whose sort is always stable, and takes no bool
        return mask.long().sort(1).indices
    return mask.argsort(dim=1, stable=True).contiguous()
