"""One program's view of its (batch, head), and the only code that turns indices into addresses."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from informer_fast.kernels.triton.parameters import Call, Strided

LOG2_E = tl.constexpr(1.4426950408889634)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
_SPLIT_GRANULE = tl.constexpr(64)
_SPLIT_BLOCK = tl.constexpr(16)


class Rows(NamedTuple):
    """One head of a tensor."""

    data: tl.tensor
    stride: tl.tensor


class PaddedRows(NamedTuple):
    """The same in a padded call, whose binary alone looks up where its rows lie."""

    data: tl.tensor
    stride: tl.tensor
    length: tl.tensor  # with the padding
    order: tl.tensor
    order_length: tl.tensor  # zero if the rows lie in turn


class Head(NamedTuple):
    q: Rows
    k: Rows
    v: Rows
    out: Rows
    selected: tl.tensor
    lse: tl.tensor  # [n_top, 2]: the peak logit, in base 2, and the reciprocal of the total
    # The sequence's own counts, with padding cut out. n_top == 0 means nothing to do.
    q_len: tl.tensor
    k_len: tl.tensor
    n_top: tl.tensor
    n_sample: tl.tensor
    # Scratch. A slot is a selected query, by rank; one more slot, n_top, holds the fill's sum.
    marks: tl.tensor  # uint32 [q_len]: ranks of scores forward, "is selected" backward
    partials: tl.tensor  # float32 [splits, n_top + 1, partial_width]
    softmax: tl.tensor  # float32 [splits, n_top + 1, 2]: each partial's peak logit and total


@triton.jit
def clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def is_given(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.int64) != 0


@triton.jit
def _head_rows(
    tensor: Strided, call: Call, orders: tl.tensor, length: tl.tensor, variant: tl.constexpr
) -> Rows | PaddedRows:
    batch = (tl.program_id(0) // call.settings.heads).to(tl.int64)
    head = (tl.program_id(0) % call.settings.heads).to(tl.int64)
    offset = batch * tensor.batch_stride + head * tensor.head_stride
    if variant.padded:
        order, order_length = orders + batch * length, tl.where(is_given(orders), length, 0)
        return PaddedRows(tensor.data + offset, tensor.row_stride, length, order, order_length)
    else:
        return Rows(tensor.data + offset, tensor.row_stride)


@triton.jit
def query_rows(tensor: Strided, call: Call, variant: tl.constexpr) -> Rows:
    return _head_rows(tensor, call, call.query_order, call.settings.q_len, variant)


@triton.jit
def key_rows(tensor: Strided, call: Call, variant: tl.constexpr) -> Rows:
    return _head_rows(tensor, call, call.key_order, call.settings.k_len, variant)


@triton.jit
def locate(call: Call, variant: tl.constexpr) -> Head:
    """Extents are clamped, so that no value in them can lead out of bounds."""
    if variant.early:
        gdc_wait()  # for the kernel before this one, which may still be running
    full = call.settings
    index = tl.program_id(0).to(tl.int64)
    extents = call.extents + (tl.program_id(0) // full.heads).to(tl.int64) * 4
    padded = is_given(call.extents)
    q_len = clamp(tl.load(extents, padded, full.q_len), 0, full.q_len)
    k_len = clamp(tl.load(extents + 1, padded, full.k_len), 0, full.k_len)
    n_top = clamp(tl.load(extents + 2, padded, full.n_top), 1, tl.minimum(q_len, full.n_top))
    n_sample = clamp(tl.load(extents + 3, padded, full.n_sample), 1, full.n_sample)
    n_top = tl.where(k_len > 0, n_top, 0)
    if variant.masked:
        k_len = q_len
    scratch = call.scratch + index * full.scratch_per_head
    return Head(
        query_rows(call.q, call, variant),
        key_rows(call.k, call, variant),
        key_rows(call.v, call, variant),
        query_rows(call.out, call, variant),
        call.selected + index * full.n_top,
        call.lse + index * full.n_top * 2,
        q_len,
        k_len,
        n_top,
        n_sample,
        scratch.to(tl.pointer_type(tl.uint32)),
        scratch + full.partials_offset,
        scratch + full.softmax_offset,
    )


@triton.jit
def own_span(length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The rows that this split owns; a late split may own none."""
    step = tl.num_programs(1) * _SPLIT_GRANULE
    share = (length + step - 1) // step * _SPLIT_GRANULE
    start = tl.minimum(tl.program_id(1) * share, length)
    return start, start + tl.minimum(share, length - start)


@triton.jit
def _row_addresses(tensor: Rows | PaddedRows, rows: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """`[rows, 1]`. Positions are clamped, as the extents are."""
    if len(tensor) > 2:  # PaddedRows
        positions = tl.load(tensor.order + rows, wanted & (rows < tensor.order_length), rows)
        rows = clamp(positions, 0, tensor.length - 1)
    return tensor.data + rows.to(tl.int64)[:, None] * tensor.stride


@triton.jit
def load_rows(
    tensor: Rows, rows: tl.tensor, wanted: tl.tensor, dim: tl.constexpr, width: tl.constexpr
) -> tl.tensor:
    """`[rows, width]`, zero in unwanted rows and past column `dim`."""
    columns = tl.arange(0, width)[None, :]
    mask = wanted[:, None]
    if dim < width:
        mask = mask & (columns < dim)
    return tl.load(_row_addresses(tensor, rows, wanted) + columns, mask, 0.0)


@triton.jit
def store_rows(
    tensor: Rows, rows: tl.tensor, wanted: tl.tensor, tile: tl.tensor, dim: tl.constexpr
) -> None:
    columns = tl.arange(0, tile.shape[1])[None, :]
    mask = wanted[:, None]
    if dim < tile.shape[1]:
        mask = mask & (columns < dim)
    addresses = _row_addresses(tensor, rows, wanted) + columns
    tl.store(addresses, tile.to(tensor.data.dtype.element_ty), mask)


@triton.jit
def clear_rows(
    tensor: Rows,
    begin: tl.tensor,
    count: tl.tensor,
    dim: tl.constexpr,
    width: tl.constexpr,
    variant: tl.constexpr,
) -> None:
    """Zeros this split's share of `count` rows from `begin` on."""
    start, end = own_span(count)
    zeros = tl.full((variant.blocks.rows, width), 0.0, tl.float32)
    for first in range(start, end, variant.blocks.rows):
        rows = first + tl.arange(0, variant.blocks.rows)
        store_rows(tensor, begin + rows, rows < end, zeros, dim)


@triton.jit
def clear_padding(
    head: Head,
    tensor: PaddedRows,
    length: tl.tensor,
    dim: tl.constexpr,
    width: tl.constexpr,
    variant: tl.constexpr,
) -> None:
    """Zeros a result's rows after the sequence's `length`, or all if the sequence is empty."""
    real = tl.where(head.n_top > 0, length, 0)
    clear_rows(tensor, real, tensor.length - real, dim, width, variant)


@triton.jit
def row_dots(q: tl.tensor, k: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    """`[queries, keys]`, which both passes must compute to the same bits."""
    if _INTERPRETED:  # NumPy's float32 sums, unlike a tensor core's, vary with a tile's shape
        wide_q, wide_k = q.to(tl.float64), k.to(tl.float64)
        return tl.dot(wide_q, tl.trans(wide_k), out_dtype=tl.float64).to(tl.float32)
    else:
        return tl.dot(q, tl.trans(k), input_precision=variant.precision)


@triton.jit
def selected_rows(head: Head, slots: tl.tensor) -> tl.tensor:
    """The query in each slot; slots past the selection give the last query."""
    rows = tl.load(head.selected + slots, slots < head.n_top, head.q_len)
    return clamp(rows, 0, head.q_len - 1).to(tl.int32)


@triton.jit
def owned_rows(head: Head, slots: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The query in each slot, and whether it lies in this split's span."""
    start, end = own_span(head.q_len)
    rows = selected_rows(head, slots)
    return rows, (slots < head.n_top) & (rows >= start) & (rows < end)


@triton.jit
def slot_index(head: Head, split: tl.tensor, slots: tl.tensor) -> tl.tensor:
    return (head.n_top + 1).to(tl.int64) * split + slots


@triton.jit
def partial_addresses(
    head: Head, split: tl.tensor, slots: tl.tensor, width: tl.constexpr, variant: tl.constexpr
) -> tl.tensor:
    """`[n, width]`, where either `split` or `slots` is a vector of n."""
    starts = slot_index(head, split, slots) * variant.partial_width
    return head.partials + starts[:, None] + tl.arange(0, width)[None, :]


@triton.jit
def fill_sum(head: Head, start: tl.tensor, end: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    """The sum of what splits `start` to `end` left in the fill's slot: `[v_width]`."""
    sums = tl.full((_SPLIT_BLOCK, variant.v_width), 0.0, tl.float32)
    for first in tl.range(start, end, _SPLIT_BLOCK, num_stages=1):
        splits = first + tl.arange(0, _SPLIT_BLOCK)
        addresses = partial_addresses(head, splits, head.n_top, variant.v_width, variant)
        sums += tl.load(addresses, (splits < end)[:, None], 0.0)
    return tl.sum(sums, 0)
