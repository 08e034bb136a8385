"""The backward kernel, on the forward kernel's grid and likewise in three phases.

It reads k, v and the output's gradient once, and writes the three gradients. A split owns its
rows of dK and dV, and dQ goes through the partials, so nothing needs an atomic.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from informer_fast.kernels.triton.head import (
    LOG2_E,
    Head,
    Rows,
    clear_padding,
    clear_rows,
    fill_sum,
    key_rows,
    load_rows,
    locate,
    own_span,
    owned_rows,
    partial_addresses,
    query_rows,
    row_dots,
    selected_rows,
    slot_index,
    store_rows,
)
from informer_fast.kernels.triton.parameters import Call, Grads
from informer_fast.kernels.triton.sampler import dropout_states, survives


class _Top(NamedTuple):
    """A tile of selected queries; slots past the selection hold zeros for q and dO."""

    rows: tl.tensor
    q: tl.tensor
    grad_out: tl.tensor
    peak: tl.tensor  # the largest logit, in base 2
    peak_weight: tl.tensor
    delta: tl.tensor  # out . grad_out, the term that softmax's derivative subtracts
    states: tl.tensor  # of dropout


@triton.jit
def probsparse_backward(call: Call, grads: Grads, phases: tl.int32, variant: tl.constexpr) -> None:
    head = locate(call, variant)
    grad_out = query_rows(grads.out, call, variant)
    grad_q = query_rows(grads.q, call, variant)
    if variant.padded and (phases & 1) != 0:
        grad_k, grad_v = key_rows(grads.k, call, variant), key_rows(grads.v, call, variant)
        clear_padding(head, grad_q, head.q_len, variant.qk_dim, variant.qk_width, variant)
        clear_padding(head, grad_k, head.k_len, variant.qk_dim, variant.qk_width, variant)
        clear_padding(head, grad_v, head.k_len, variant.v_dim, variant.v_width, variant)
    phases = tl.where(head.n_top > 0, phases, 0)
    if (phases & 1) != 0:
        _mark_selected(head, variant)
        tl.debug_barrier()
        # A running sum's gradient flows to earlier rows only, so none needs the first split's.
        if tl.program_id(1) >= (1 if variant.masked else 0):
            _sum_fill_gradient(head, grad_out, variant)
        clear_rows(grad_q, 0, head.q_len, variant.qk_dim, variant.qk_width, variant)
    tl.debug_barrier()
    if (phases & 2) != 0:
        _sweep_keys(call, head, grads, variant)
    tl.debug_barrier()
    if (phases & 4) != 0:
        for first in tl.range(0, head.n_top, variant.blocks.top, num_stages=1):
            _merge(call, head, grad_q, first + tl.arange(0, variant.blocks.top), variant)


@triton.jit
def _mark_selected(head: Head, variant: tl.constexpr) -> None:
    start, end = own_span(head.q_len)
    for first in range(start, end, 512):
        span = first + tl.arange(0, 512)
        tl.store(head.marks + span, 0, span < end)
    tl.debug_barrier()
    for first in range(0, head.n_top, variant.blocks.top):
        rows, owned = owned_rows(head, first + tl.arange(0, variant.blocks.top))
        tl.store(head.marks + rows, 1, owned)


@triton.jit
def _fill_gradient(
    head: Head, grad_out: Rows, rows: tl.tensor, wanted: tl.tensor, variant: tl.constexpr
) -> tl.tensor:
    """What each row passes back to the sum of V that filled it: nothing, if it was selected."""
    grad = load_rows(grad_out, rows, wanted, variant.v_dim, variant.v_width).to(tl.float32)
    filled = tl.load(head.marks + rows, wanted, 0) == 0
    if variant.mean_fill:
        grad /= tl.where(wanted, rows + 1, 1)[:, None]
    return tl.where(filled[:, None], grad, 0.0)


@triton.jit
def _sum_fill_gradient(head: Head, grad_out: Rows, variant: tl.constexpr) -> None:
    start, end = own_span(head.q_len)
    sums = tl.full((variant.blocks.rows, variant.v_width), 0.0, tl.float32)
    # A step does little but wait for memory, so more of them are kept in flight.
    for first in tl.range(start, end, variant.blocks.rows, num_stages=2 * variant.blocks.stages):
        rows = first + tl.arange(0, variant.blocks.rows)
        sums += _fill_gradient(head, grad_out, rows, rows < end, variant)
    slot = head.partials + slot_index(head, tl.program_id(1), head.n_top) * variant.partial_width
    tl.store(slot + tl.arange(0, variant.v_width), tl.sum(sums, 0))


@triton.jit
def _sweep_keys(call: Call, head: Head, grads: Grads, variant: tl.constexpr) -> None:
    """dK and dV of this split's keys, and its part of dQ.

    A masked call takes keys from last to first, which makes the gradient of its running sum a
    running sum too. dK and dV are summed transposed, `[width, keys]`, so that every product
    stays tall enough for Hopper's tensor cores however few keys a step takes.
    """
    start, end = own_span(head.k_len)
    grad_out = query_rows(grads.out, call, variant)
    if variant.masked:
        later = fill_sum(head, tl.program_id(1) + 1, tl.num_programs(1), variant)
    else:
        from_mean = fill_sum(head, 0, tl.num_programs(1), variant) / head.k_len

    tile = tl.arange(0, variant.blocks.top)
    grad_q = tl.full((variant.blocks.top, variant.qk_width), 0.0, tl.float32)
    if variant.many_top:
        for first in range(0, head.n_top, variant.blocks.top):
            _store_partial(head, first + tile, grad_q, variant)
    else:
        top = _load_top(call, head, grad_out, tile, variant)

    # Naming the stages also pipelines the loads that feed no product.
    for done in tl.range(
        0, end - start, variant.blocks.keys, num_stages=variant.blocks.stages, disable_licm=True
    ):
        steps = done + tl.arange(0, variant.blocks.keys)
        keys = end - 1 - steps if variant.masked else start + steps
        real = steps < end - start
        k = load_rows(head.k, keys, real, variant.qk_dim, variant.qk_width)
        v = load_rows(head.v, keys, real, variant.v_dim, variant.v_width)
        if variant.masked:
            from_fill = _fill_gradient(head, grad_out, keys, real, variant)
            grad_v = tl.trans(tl.cumsum(from_fill, 0) + later[None, :])
            later += tl.sum(from_fill, 0)
        else:
            grad_v = tl.broadcast_to(from_mean[:, None], (variant.v_width, variant.blocks.keys))
        grad_k = tl.full((variant.qk_width, variant.blocks.keys), 0.0, tl.float32)

        if variant.many_top:
            for first in tl.range(0, head.n_top, variant.blocks.top, num_stages=1):
                some = _load_top(call, head, grad_out, first + tile, variant)
                softmax, grad_v = _through_values(call, some, keys, real, k, grad_v, variant)
                tl.debug_barrier()
                partial = _load_partial(head, first + tile, variant)
                partial, grad_k = _through_logits(
                    call, some, keys, softmax, k, v, partial, grad_k, variant
                )
                tl.debug_barrier()
                _store_partial(head, first + tile, partial, variant)
            store_rows(
                key_rows(grads.v, call, variant), keys, real, tl.trans(grad_v), variant.v_dim
            )
        else:
            softmax, grad_v = _through_values(call, top, keys, real, k, grad_v, variant)
            # Stored early, to free its registers.
            store_rows(
                key_rows(grads.v, call, variant), keys, real, tl.trans(grad_v), variant.v_dim
            )
            grad_q, grad_k = _through_logits(
                call, top, keys, softmax, k, v, grad_q, grad_k, variant
            )
        grad_k *= call.settings.scale
        store_rows(key_rows(grads.k, call, variant), keys, real, tl.trans(grad_k), variant.qk_dim)

    if not variant.many_top:
        _store_partial(head, tile, grad_q, variant)


@triton.jit
def _load_top(
    call: Call, head: Head, grad_out: Rows, slots: tl.tensor, variant: tl.constexpr
) -> _Top:
    is_query = slots < head.n_top
    rows = selected_rows(head, slots)
    q = load_rows(head.q, rows, is_query, variant.qk_dim, variant.qk_width)
    out = load_rows(head.out, rows, is_query, variant.v_dim, variant.v_width)
    grad = load_rows(grad_out, rows, is_query, variant.v_dim, variant.v_width)
    lse = head.lse + 2 * tl.minimum(slots, head.n_top - 1)
    peak, peak_weight = tl.load(lse), tl.load(lse + 1)
    delta = tl.sum(out.to(tl.float32) * grad.to(tl.float32), 1)
    return _Top(rows, q, grad, peak, peak_weight, delta, dropout_states(call, rows))


@triton.jit
def _through_values(
    call: Call,
    top: _Top,
    keys: tl.tensor,
    real: tl.tensor,
    k: tl.tensor,
    grad_v: tl.tensor,
    variant: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Recomputes a `[queries, keys]` tile of the softmax, and adds its term to dV."""
    dots = row_dots(top.q, k, variant)
    visible = real[None, :]
    if variant.masked:
        visible = visible & (keys[None, :] <= top.rows[:, None])
    # Masking first keeps the scaling out of an FMA, so logits round as they did for `peak`.
    logits = tl.where(visible, dots * (call.settings.scale * LOG2_E), float("-inf"))
    exponents = logits - top.peak[:, None]
    # The limit acts only if the two kernels' products, whose tiles differ, round differently.
    softmax = tl.exp2(tl.where(exponents > 0, 0.0, exponents)) * top.peak_weight[:, None]
    weights = _dropped(call, top, keys, softmax, variant).to(k.dtype)
    grad_v = tl.dot(tl.trans(top.grad_out), weights, grad_v, input_precision=variant.precision)
    return softmax, grad_v


@triton.jit
def _through_logits(
    call: Call,
    top: _Top,
    keys: tl.tensor,
    softmax: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    grad_q: tl.tensor,
    grad_k: tl.tensor,
    variant: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Adds the tile's terms to dQ and dK, which still lack the factor `scale`."""
    grad_weights = tl.dot(top.grad_out, tl.trans(v), input_precision=variant.precision)
    grad_softmax = _dropped(call, top, keys, grad_weights, variant)
    # Where a weight rounds to 1, the true dS is smaller than the rounding of `delta`, which large
    # q and k would magnify. TF32 has as many significant bits as float16.
    saturated = top.peak_weight.to(tl.float16 if variant.precision == "tf32" else k.dtype) == 1
    softmax = tl.where(saturated[:, None], 0.0, softmax)
    grad_logits = (softmax * (grad_softmax - top.delta[:, None])).to(k.dtype)
    grad_q = tl.dot(grad_logits, k, grad_q, input_precision=variant.precision)
    return grad_q, tl.dot(tl.trans(top.q), grad_logits, grad_k, input_precision=variant.precision)


@triton.jit
def _dropped(
    call: Call, top: _Top, keys: tl.tensor, tile: tl.tensor, variant: tl.constexpr
) -> tl.tensor:
    if variant.dropout:
        kept = survives(call, top.states[:, None], keys[None, :])
        tile = tl.where(kept, tile * call.settings.keep_scale, 0.0)
    return tile


@triton.jit
def _load_partial(head: Head, slots: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    addresses = partial_addresses(head, tl.program_id(1), slots, variant.qk_width, variant)
    return tl.load(addresses, (slots < head.n_top)[:, None], 0.0)


@triton.jit
def _store_partial(head: Head, slots: tl.tensor, tile: tl.tensor, variant: tl.constexpr) -> None:
    addresses = partial_addresses(head, tl.program_id(1), slots, variant.qk_width, variant)
    tl.store(addresses, tile, (slots < head.n_top)[:, None])


@triton.jit
def _merge(call: Call, head: Head, grad_q: Rows, slots: tl.tensor, variant: tl.constexpr) -> None:
    """Sums all splits' parts of dQ for the selected rows that lie in this split's span."""
    rows, owned = owned_rows(head, slots)
    total = tl.full((variant.blocks.top, variant.qk_width), 0.0, tl.float32)
    for split in tl.range(0, tl.num_programs(1), num_stages=variant.blocks.stages):
        addresses = partial_addresses(head, split, slots, variant.qk_width, variant)
        total += tl.load(addresses, owned[:, None], 0.0)
    store_rows(grad_q, rows, owned, total * call.settings.scale, variant.qk_dim)
