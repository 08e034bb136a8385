"""Sample and score: reads a split's queries once, and leaves a rank for each in `head.marks`."""

import triton
import triton.language as tl

from informer_fast.kernels.triton.head import Head, clamp, load_rows, own_span
from informer_fast.kernels.triton.parameters import Call
from informer_fast.kernels.triton.sampler import shared_sample


@triton.jit
def score(call: Call, head: Head, variant: tl.constexpr) -> None:
    if variant.per_query:
        _score_in_steps(call, head, variant)
    elif head.n_sample <= variant.blocks.top:
        _score_against_one_tile(call, head, variant)
    else:
        _score_in_steps(call, head, variant)


@triton.jit
def _score_against_one_tile(call: Call, head: Head, variant: tl.constexpr) -> None:
    """The usual case: the sample stays on chip while the queries stream past."""
    start, end = own_span(head.q_len)
    sample, drawn = _load_sample(call, head, 0, variant)
    for first in tl.range(start, end, variant.blocks.rows, num_stages=variant.blocks.stages):
        rows = first + tl.arange(0, variant.blocks.rows)
        q = load_rows(head.q, rows, rows < end, variant.qk_dim, variant.qk_width)
        peak, total = _peak_and_total(q, sample, drawn, variant)
        tl.store(head.marks + rows, _rank(peak - total / head.k_len), rows < end)


@triton.jit
def _score_in_steps(call: Call, head: Head, variant: tl.constexpr) -> None:
    """A sample wider than a tile, or one for each query: the queries stay and the keys stream."""
    start, end = own_span(head.q_len)
    for first in tl.range(start, end, variant.blocks.top, num_stages=1, disable_licm=True):
        rows = first + tl.arange(0, variant.blocks.top)
        q = load_rows(head.q, rows, rows < end, variant.qk_dim, variant.qk_width)
        peak = tl.full((variant.blocks.top,), float("-inf"), tl.float32)
        total = tl.full((variant.blocks.top,), 0.0, tl.float32)
        if variant.per_query:
            samples = call.sample_index + rows.to(tl.int64) * call.settings.n_sample
            for draw in tl.range(0, head.n_sample, num_stages=variant.blocks.stages):
                keys = clamp(tl.load(samples + draw, rows < end, 0), 0, head.k_len - 1)
                k = load_rows(head.k, keys, rows < end, variant.qk_dim, variant.qk_width)
                dots = tl.sum(q.to(tl.float32) * k.to(tl.float32), 1)
                peak = tl.maximum(peak, dots)
                total += dots
        else:
            for draw in tl.range(0, head.n_sample, variant.blocks.top, num_stages=1):
                sample, drawn = _load_sample(call, head, draw, variant)
                tile_peak, tile_total = _peak_and_total(q, sample, drawn, variant)
                peak = tl.maximum(peak, tile_peak)
                total += tile_total
        tl.store(head.marks + rows, _rank(peak - total / head.k_len), rows < end)


@triton.jit
def _load_sample(
    call: Call, head: Head, first: tl.tensor, variant: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    draws = first + tl.arange(0, variant.blocks.top)
    drawn = draws < head.n_sample
    keys = shared_sample(call, head, draws)
    return load_rows(head.k, keys, drawn, variant.qk_dim, variant.qk_width), drawn


@triton.jit
def _peak_and_total(
    q: tl.tensor, sample: tl.tensor, drawn: tl.tensor, variant: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    # tl.max skips a NaN, but the total carries it into the score.
    dots = tl.dot(q, tl.trans(sample), input_precision=variant.precision)
    return tl.max(tl.where(drawn[None, :], dots, float("-inf")), 1), tl.sum(dots, 1)


@triton.jit
def _rank(scores: tl.tensor) -> tl.tensor:
    """Non-zero uint32s in the order of the scores, with NaN highest and the two zeros equal."""
    bits = tl.where(scores == 0, 0, scores.to(tl.int32, bitcast=True))
    ordered = bits ^ ((bits >> 31) | -0x80000000)
    return tl.where(scores != scores, -1, ordered).to(tl.uint32, bitcast=True)
