"""The forward kernel. The grid is (batch x heads, splits), and a split owns a span of rows.

It reads q, k and v once and writes out once; a masked call reads v again for its running sum.
With one split, one launch runs all three phases. With more, a phase needs what the other splits
wrote in the one before, so each is a launch of the same binary.
"""

import triton
import triton.language as tl

from informer_fast.kernels.triton.head import (
    LOG2_E,
    Head,
    clear_padding,
    fill_sum,
    load_rows,
    locate,
    own_span,
    owned_rows,
    partial_addresses,
    row_dots,
    selected_rows,
    slot_index,
    store_rows,
)
from informer_fast.kernels.triton.parameters import Call
from informer_fast.kernels.triton.sampler import dropout_states, survives
from informer_fast.kernels.triton.score import score
from informer_fast.kernels.triton.selection import select


@triton.jit
def probsparse_forward(call: Call, phases: tl.int32, variant: tl.constexpr) -> None:
    head = locate(call, variant)
    if variant.padded and (phases & 4) != 0:
        _clear_padded_outputs(call, head, variant)
    phases = tl.where(head.n_top > 0, phases, 0)
    if (phases & 1) != 0:
        score(call, head, variant)
    tl.debug_barrier()
    if (phases & 2) != 0:
        select(head)
        tl.debug_barrier()
        # Hoisting out of a loop that usually runs once would only cost registers.
        for first in tl.range(
            0, head.n_top + 1, variant.blocks.top, num_stages=1, disable_licm=True
        ):
            _attend(call, head, first + tl.arange(0, variant.blocks.top), variant)
    tl.debug_barrier()
    if (phases & 4) != 0:
        if variant.masked:
            _fill_running(head, variant)
        else:
            _fill_mean(head, variant)
        tl.debug_barrier()  # the selected rows overwrite the fill
        for first in tl.range(0, head.n_top, variant.blocks.top, num_stages=1, disable_licm=True):
            _merge(call, head, first + tl.arange(0, variant.blocks.top), variant)


@triton.jit
def _clear_padded_outputs(call: Call, head: Head, variant: tl.constexpr) -> None:
    clear_padding(head, head.out, head.q_len, variant.v_dim, variant.v_width, variant)
    start, end = own_span(call.settings.n_top - head.n_top)
    for first in range(start, end, variant.blocks.top):
        spare = first + tl.arange(0, variant.blocks.top)
        tl.store(head.selected + head.n_top + spare, -1, spare < end)
        tl.store(head.lse + 2 * (head.n_top + spare), 0.0, spare < end)
        tl.store(head.lse + 2 * (head.n_top + spare) + 1, 0.0, spare < end)


@triton.jit
def _attend(call: Call, head: Head, slots: tl.tensor, variant: tl.constexpr) -> None:
    """Online softmax of a tile of selected queries over this split's keys, into the partials.

    The slot after the last query gives every key the weight 1, so the same product sums V.
    """
    start, end = own_span(head.k_len)
    is_query = slots < head.n_top
    rows = selected_rows(head, slots)
    q = load_rows(head.q, rows, is_query, variant.qk_dim, variant.qk_width)
    if variant.dropout:
        states = dropout_states(call, rows)
    peak = tl.full((variant.blocks.top,), float("-inf"), tl.float32)
    total = tl.full((variant.blocks.top,), 0.0, tl.float32)
    weighted = tl.full((variant.blocks.top, variant.v_width), 0.0, tl.float32)
    for first in range(start, end, variant.blocks.keys):
        keys = first + tl.arange(0, variant.blocks.keys)
        k = load_rows(head.k, keys, keys < end, variant.qk_dim, variant.qk_width)
        v = load_rows(head.v, keys, keys < end, variant.v_dim, variant.v_width)
        dots = row_dots(q, k, variant)
        logits = tl.where(is_query[:, None], dots * (call.settings.scale * LOG2_E), 0.0)
        visible = (keys < end)[None, :]
        if variant.masked:
            visible = visible & (keys[None, :] <= rows[:, None])
        logits = tl.where(visible, logits, float("-inf"))

        peak, shift, decay = _raise_peak(peak, tl.max(logits, 1))
        weights = tl.exp2(logits - shift[:, None])
        total = total * decay + tl.sum(weights, 1)
        if variant.dropout:
            kept = survives(call, states[:, None], keys[None, :]) | ~is_query[:, None]
            weights = tl.where(kept, weights, 0.0)
        weighted *= decay[:, None]
        weighted = tl.dot(weights.to(v.dtype), v, weighted, input_precision=variant.exact_precision)

    addresses = partial_addresses(head, tl.program_id(1), slots, variant.v_width, variant)
    tl.store(addresses, weighted, (slots <= head.n_top)[:, None])
    softmax = head.softmax + 2 * slot_index(head, tl.program_id(1), slots)
    tl.store(softmax, peak, is_query)
    tl.store(softmax + 1, total, is_query)


@triton.jit
def _raise_peak(peak: tl.tensor, other: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The new peak, what to subtract from logits, and the factor for what was summed so far."""
    raised = tl.maximum(peak, other)
    shift = tl.where(raised == float("-inf"), 0.0, raised)  # a row may have seen no key yet
    return raised, shift, tl.exp2(peak - shift)


@triton.jit
def _fill_mean(head: Head, variant: tl.constexpr) -> None:
    start, end = own_span(head.q_len)
    mean = fill_sum(head, 0, tl.num_programs(1), variant) / head.k_len
    tile = tl.broadcast_to(mean[None, :], (variant.blocks.rows, variant.v_width))
    for first in range(start, end, variant.blocks.rows):
        rows = first + tl.arange(0, variant.blocks.rows)
        store_rows(head.out, rows, rows < end, tile, variant.v_dim)


@triton.jit
def _fill_running(head: Head, variant: tl.constexpr) -> None:
    start, end = own_span(head.q_len)
    earlier = fill_sum(head, 0, tl.program_id(1), variant)
    for first in tl.range(start, end, variant.blocks.keys, num_stages=variant.blocks.stages):
        rows = first + tl.arange(0, variant.blocks.keys)
        v = load_rows(head.v, rows, rows < end, variant.v_dim, variant.v_width).to(tl.float32)
        running = tl.cumsum(v, 0) + earlier[None, :]
        earlier += tl.sum(v, 0)
        if variant.mean_fill:
            running /= (rows + 1)[:, None]
        store_rows(head.out, rows, rows < end, running, variant.v_dim)


@triton.jit
def _merge(call: Call, head: Head, slots: tl.tensor, variant: tl.constexpr) -> None:
    """Joins all splits' partials for the selected rows that lie in this split's span."""
    rows, owned = owned_rows(head, slots)
    peak = tl.full((variant.blocks.top,), float("-inf"), tl.float32)
    total = tl.full((variant.blocks.top,), 0.0, tl.float32)
    weighted = tl.full((variant.blocks.top, variant.v_width), 0.0, tl.float32)
    for split in tl.range(0, tl.num_programs(1), num_stages=variant.blocks.stages):
        softmax = head.softmax + 2 * slot_index(head, split, slots)
        split_peak = tl.load(softmax, owned, 0.0)
        split_total = tl.load(softmax + 1, owned, 0.0)
        addresses = partial_addresses(head, split, slots, variant.v_width, variant)
        partial = tl.load(addresses, owned[:, None], 0.0)
        peak, shift, decay = _raise_peak(peak, split_peak)
        share = tl.exp2(split_peak - shift)
        total = total * decay + split_total * share
        weighted = weighted * decay[:, None] + partial * share[:, None]
    total = tl.where(owned, total, 1.0)
    weighted *= (call.settings.keep_scale / total)[:, None]
    store_rows(head.out, rows, owned, weighted, variant.v_dim)
    tl.store(head.lse + 2 * slots, peak, owned)
    tl.store(head.lse + 2 * slots + 1, 1 / total, owned)
