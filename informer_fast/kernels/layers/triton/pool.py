"""BatchNorm, ELU, and max-pooling with kernel 3, stride 2 and padding 1. A tile's rows are windows.

ELU rises everywhere, so it is applied after pooling. Neighbouring windows share a row, which comes
from the cache. Under autocast an input element moves 5 bytes forward and 13 backward.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.parameters import Floats, Full, Rounded, Statistics
from informer_fast.kernels.layers.triton.tile import (
    Tile,
    load,
    load_row,
    moved,
    store,
    store_sums,
    tile_at,
    zeros,
)


class Channels(NamedTuple):
    weight: tl.tensor
    bias: tl.tensor
    mean: tl.tensor
    inverse_deviation: tl.tensor


@triton.jit
def _load_channels(norm: Statistics, variant: tl.constexpr) -> Channels:
    weight, bias = load_row(norm.weight, 0, variant), load_row(norm.bias, 0, variant)
    inverse_deviation = tl.rsqrt(load_row(norm.variance, 0, variant) + norm.eps)
    return Channels(weight, bias, load_row(norm.mean, 0, variant), inverse_deviation)


@triton.jit
def _input_row(windows: Tile, offset: tl.constexpr, length: tl.tensor) -> Tile:
    """The row at `offset` from each window's middle, if its sequence has one there."""
    count = (length + 1) // 2
    position = 2 * (windows.rows % count) + offset
    row = windows.rows // count * length + position
    return moved(windows, row, (position >= 0) & (position < length))


@triton.jit
def _peak(
    x: tl.tensor,
    windows: Tile,
    middle: tl.constexpr,
    length: tl.tensor,
    channels: Channels,
    variant: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Of the three rows around `middle`: its value, that before weight and bias, and its offset.

    As in torch, the first of equals wins, and so does a NaN.
    """
    peak, peak_unit = zeros(variant) - float("inf"), zeros(variant)
    peak_offset = zeros(variant).to(tl.int32) + middle
    for offset in tl.static_range(middle - 1, middle + 2):
        row = _input_row(windows, offset, length)
        unit = (load(x, row, variant) - channels.mean) * channels.inverse_deviation
        value = unit * channels.weight + channels.bias
        wins = row.inside & ((value > peak) | (value != value))
        peak, peak_unit = tl.where(wins, value, peak), tl.where(wins, unit, peak_unit)
        peak_offset = tl.where(wins, offset, peak_offset)
    return peak, peak_unit, peak_offset


@triton.jit
def _elu_slope(x: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(x > 0, 0.0, x))


@triton.jit
def elu_pool(
    full: Full,
    rounded: Rounded,
    x: Rounded,
    norm: Statistics,
    length: tl.int32,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    windows = tile_at(tl.program_id(0), n_rows, variant)
    peak, _, _ = _peak(x, windows, 0, length, _load_channels(norm, variant), variant)
    result = tl.where(peak > 0, peak, _elu_slope(peak) - 1)
    store(full, windows, result, variant)
    store(rounded, windows, result, variant)


@triton.jit
def elu_pool_backward(
    grad_normed: Rounded,
    sums: Floats,
    grad_full: Full,
    grad_rounded: Rounded,
    x: Rounded,
    norm: Statistics,
    length: tl.int32,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """A window writes its middle row, and the row that it shares with the next window."""
    channels, n_windows = _load_channels(norm, variant), n_rows // length * ((length + 1) // 2)
    of_weight, of_bias = zeros(variant), zeros(variant)
    tiles = tl.cdiv(n_windows, variant.blocks.rows)
    for index in range(tl.program_id(0), tiles, tl.num_programs(0)):
        windows = tile_at(index, n_windows, variant)
        peak, unit, offset = _peak(x, windows, 0, length, channels, variant)
        passed = load(grad_full, windows, variant) + load(grad_rounded, windows, variant)
        passed *= _elu_slope(peak)
        of_weight += passed * unit
        of_bias += passed
        middle, shared = tl.where(offset == 0, passed, 0.0), tl.where(offset == 1, passed, 0.0)
        store(grad_normed, _input_row(windows, 0, length), middle, variant)
        # Loads cannot pass that store, which keeps one window's worth in registers at a time.
        following = moved(windows, windows.rows + 1, _input_row(windows, 2, length).inside)
        peak, _, offset = _peak(x, windows, 2, length, channels, variant)
        passed = load(grad_full, following, variant) + load(grad_rounded, following, variant)
        shared += tl.where(offset == 1, passed * _elu_slope(peak), 0.0)
        store(grad_normed, _input_row(windows, 1, length), shared, variant)
    store_sums(sums, 0, 2, of_weight, variant)
    store_sums(sums, 1, 2, of_bias, variant)


@triton.jit
def batch_norm_backward(
    grad: Rounded,
    totals: Floats,
    x: Rounded,
    norm: Statistics,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """In place. `totals` is absent if the statistics are not the batch's."""
    tile, channels = tile_at(tl.program_id(0), n_rows, variant), _load_channels(norm, variant)
    unit = (load(x, tile, variant) - channels.mean) * channels.inverse_deviation
    common = (unit * load_row(totals, 0, variant) + load_row(totals, 1, variant)) * (1.0 / n_rows)
    scale = channels.weight * channels.inverse_deviation
    store(grad, tile, (load(grad, tile, variant) - common) * scale, variant)
