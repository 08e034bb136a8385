"""Padding in any position, turned into the per-sequence lengths that kernels understand."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels.arguments import Options, check_padding_mask
from informer_fast.kernels.counts import row_counts


class Packing(NamedTuple):
    """A permutation of each sequence that moves its real rows, in order, to the front."""

    lengths: Tensor  # [B]
    # Both [B,L]: where each packed row came from, and where each row goes. None if nothing moves.
    order: tuple[Tensor, Tensor] | None = None
    eager: bool = False

    @staticmethod
    def of(mask: Tensor | None, rows: Tensor, eager: bool) -> "Packing":
        if mask is None:
            return Packing(rows.new_full(rows.shape[:1], rows.shape[2], dtype=torch.int64))
        real_so_far = (~mask).cumsum(1)
        lengths = real_so_far[:, -1:]
        # Padding usually trails already. Only on the CPU is it free to find that out.
        if eager and mask.is_cpu and not (mask[:, :-1] > mask[:, 1:]).any():
            return Packing(lengths[:, 0])
        positions = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        destination = torch.where(mask, lengths + positions - real_so_far, real_so_far - 1)
        source = destination.scatter(1, destination, positions)
        return Packing(lengths[:, 0], (source, destination), eager)

    def pack(self, rows: Tensor) -> Tensor:
        return rows if self.order is None else self._permute(rows, *self.order)

    def unpack(self, rows: Tensor) -> Tensor:
        return rows if self.order is None else self._permute(rows, *self.order[::-1])

    def positions(self, selected: Tensor) -> Tensor:
        """A new tensor of where the selected rows stood before packing; -1 stays."""
        if self.order is None:
            return selected.clone()
        source = self.order[0][:, None].expand(-1, selected.shape[1], -1)
        return source.gather(2, selected.clamp(min=0)).masked_fill(selected < 0, -1)

    def _permute(self, rows: Tensor, source: Tensor, inverse: Tensor) -> Tensor:
        by_position = rows.stride(1) < rows.stride(2)
        stored = rows.transpose(1, 2) if by_position else rows
        dim = 1 if by_position else 2
        taken = (
            _Permute.apply(stored, dim, source, inverse)
            if self.eager
            else _take(stored, dim, source)
        )
        return taken.transpose(1, 2) if by_position else taken


class _Permute(torch.autograd.Function):
    """Its gradient is the inverse permutation, where autograd would add into zeros."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, dim: int, source: Tensor, inverse: Tensor) -> Tensor:
        ctx.undo = dim, inverse, source
        return _take(rows, dim, source)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Permute.apply(grad, *ctx.undo), None, None, None


def _take(rows: Tensor, dim: int, source: Tensor) -> Tensor:
    """Sequence b reordered along `dim` by `source[b]`, by whole rows rather than by elements."""
    batch, length = source.shape
    runs = rows.shape[1] if dim == 2 else 1  # of `length` rows, in each sequence
    starts = torch.arange(batch * runs, device=rows.device) * length
    index = source[:, None] + starts.view(batch, runs, 1)
    return rows.flatten(0, dim).index_select(0, index.flatten()).view(rows.shape)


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
