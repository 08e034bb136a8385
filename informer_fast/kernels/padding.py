"""Padding in any position, turned into the per-sequence lengths that kernels understand."""

from typing import NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.arguments import Options, check_padding_mask
from informer_fast.kernels.counts import row_counts


class Packing(NamedTuple):
    """A permutation of each sequence that moves its real rows, in order, to the front."""

    lengths: Tensor  # [B]
    source: Tensor | None = None  # [B,L]: where each packed row came from; None if nothing moves

    @staticmethod
    def of(mask: Tensor | None, rows: Tensor, eager: bool) -> "Packing":
        if mask is None:
            return Packing(rows.new_full(rows.shape[:1], rows.shape[2], dtype=torch.int64))
        lengths = (~mask).sum(1)
        # Padding usually trails already. Only on the CPU is it free to find that out.
        if eager and mask.is_cpu and not (mask[:, :-1] > mask[:, 1:]).any():
            return Packing(lengths)
        return Packing(lengths, mask.to(torch.uint8).argsort(dim=1, stable=True))

    def pack(self, rows: Tensor) -> Tensor:
        return rows if self.source is None else _take_rows(rows, self.source)

    def unpack(self, rows: Tensor) -> Tensor:
        return rows if self.source is None else _take_rows(rows, self.source.argsort(dim=1))

    def positions(self, selected: Tensor) -> Tensor:
        """A new tensor of where the selected rows stood before packing; -1 stays."""
        if self.source is None:
            return selected.clone()
        source = self.source[:, None].expand(-1, selected.shape[1], -1)
        return source.gather(2, selected.clamp(min=0)).masked_fill(selected < 0, -1)


def _take_rows(rows: Tensor, source: Tensor) -> Tensor:
    """`rows[b, :, source[b]]` in the layout of `rows`, by whole rows rather than by elements."""
    batch, heads, length, width = rows.shape
    by_position = rows.stride(1) < rows.stride(2)
    if by_position:
        flat, index = rows.transpose(1, 2).reshape(batch * length, heads * width), source[:, None]
    else:
        flat, index = rows.reshape(-1, width), source[:, None].expand(-1, heads, -1)
    starts = torch.arange(batch * index.shape[1], device=rows.device) * length
    taken = flat.index_select(0, (index + starts.view(*index.shape[:2], 1)).flatten())
    if by_position:
        return taken.view(batch, length, heads, width).transpose(1, 2)
    return taken.view(rows.shape)


def plan_packing(
    q: Tensor,
    k: Tensor,
    query_mask: Tensor | None,
    key_mask: Tensor | None,
    options: Options,
    eager: bool,
) -> tuple[Packing, Packing, Tensor]:
    """The packing of the queries, that of the keys, and `Inputs.extents`."""
    if key_mask is not None:
        check_padding_mask("key_padding_mask", key_mask, k)
    if query_mask is not None:
        check_padding_mask("query_padding_mask", query_mask, q)
        if options.masked:
            raise ValueError("masked=True takes key_padding_mask alone, not query_padding_mask")
    keys = Packing.of(key_mask, k, eager)
    queries = keys if options.masked or query_mask is key_mask else Packing.of(query_mask, q, eager)
    n_top = row_counts(queries.lengths, options.factor, options.n_top)
    n_sample = row_counts(keys.lengths, options.factor)
    extents = torch.stack([queries.lengths, keys.lengths, n_top, n_sample], dim=1)
    return queries, keys, (extents * extents.bool().all(1, keepdim=True)).int()
