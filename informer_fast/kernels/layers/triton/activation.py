"""Bias, activation and dropout in one pass over the feed-forward block's hidden rows.

In half precision an element moves 4 bytes forward and 8 backward.
"""

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.dropout import dropout_factors
from informer_fast.kernels.layers.triton.parameters import Dropout, Floats, Full, Rounded
from informer_fast.kernels.layers.triton.tile import (
    load,
    load_row,
    store,
    store_sums,
    tile_at,
    zeros,
)


@triton.jit
def _value_and_slope(
    x: tl.tensor, is_relu: tl.tensor, variant: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    if is_relu != 0:
        value, slope = tl.where(x <= 0, 0.0, x), tl.where(x <= 0, 0.0, 1.0)
    else:
        # GELU as csrc/cpu/layers/activation.h has it. With erf, arithmetic would outlast the loads.
        divisor, bell = 1 + 0.231641888 * tl.abs(x), tl.exp2(-0.721347520 * x * x)
        # Half precision has half the time for an element, and no use for a division's last bit.
        t = 1 / divisor if variant.dtype.itemsize == 4 else tl.rsqrt(divisor) * tl.rsqrt(divisor)
        high = 0.710706871 + t * (-0.726576014 + t * 0.530702715)
        tail = bell * t * (0.127414796 + t * (-0.142248368 + t * high))
        share = tl.where(x < 0, tail, 1 - tail)
        value, slope = x * share, share + 0.398942280 * x * bell
    return value, slope


@triton.jit
def activate(
    out: Rounded,
    hidden: Rounded,
    bias: Full,
    is_relu: tl.int32,
    dropout: Dropout,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """`out` may be `hidden`."""
    tile = tile_at(tl.program_id(0), n_rows, variant)
    value, _ = _value_and_slope(
        load(hidden, tile, variant) + load_row(bias, 0, variant), is_relu, variant
    )
    store(out, tile, value * dropout_factors(dropout, tile, variant), variant)


@triton.jit
def activate_backward(
    out: Rounded,
    grad: Rounded,
    sums: Floats,
    hidden: Rounded,
    bias: Full,
    is_relu: tl.int32,
    dropout: Dropout,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """Recomputes `out`, turns its gradient `grad` into that of `hidden`, and sums that."""
    biases, total = load_row(bias, 0, variant), zeros(variant)
    tiles, groups = tl.cdiv(n_rows, variant.blocks.rows), tl.num_programs(0)
    for index in tl.range(tl.program_id(0), tiles, groups, num_stages=variant.blocks.stages):
        tile = tile_at(index, n_rows, variant)
        x, incoming = load(hidden, tile, variant) + biases, load(grad, tile, variant)
        value, slope = _value_and_slope(x, is_relu, variant)
        factors = dropout_factors(dropout, tile, variant)
        passed = incoming * factors * slope
        store(out, tile, value * factors, variant)
        store(grad, tile, passed, variant)
        total += passed
    store_sums(sums, 0, 1, total, variant)
