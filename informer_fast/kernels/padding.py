"""Padding masks, turned into the lengths and row orders through which kernels address real rows.

No value is read on the host, and no row of q, k or v is moved.
"""

from typing import NamedTuple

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
        counts[:, 0] = row_counts(q_lengths, options.factor, options.n_top)
    return Padding(torch.cat([lengths, counts], dim=1).int(), query_order, key_order)


def _lengths_and_order(mask: Tensor | None, rows: Tensor) -> tuple[Tensor, Tensor | None]:
    if mask is None:
        return rows.new_full(rows.shape[:1], rows.shape[2], dtype=torch.int64), None
    return (~mask).sum(1), mask.argsort(dim=1, stable=True).contiguous()
