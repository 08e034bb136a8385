"""Dropout, the residual sum and LayerNorm. A tile holds whole rows, so each array is passed once.

Under autocast an element moves 14 bytes each way.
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
def _row_means(values: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True) / variant.width


@triton.jit
def add_norm(
    full: Full,
    rounded: Rounded,
    normalised: Rounded,
    inverse_deviations: Floats,
    x: Full,
    branch: Rounded,
    branch_bias: Full,
    weight: Full,
    bias: Full,
    eps: tl.float32,
    dropout: Dropout,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    tile = tile_at(tl.program_id(0), n_rows, variant)
    stream = load(x, tile, variant)
    added = load(branch, tile, variant) + load_row(branch_bias, 0, variant)
    total = stream + added * dropout_factors(dropout, tile, variant)
    centred = tl.where(tile.inside, total - _row_means(total, variant), 0.0)
    inverse = tl.rsqrt(_row_means(centred * centred, variant) + eps)
    unit = centred * inverse
    result = unit * load_row(weight, 0, variant) + load_row(bias, 0, variant)
    store(full, tile, result, variant)
    store(rounded, tile, result, variant)
    store(normalised, tile, unit, variant)
    tl.store(inverse_deviations + tile.rows, inverse, tile.rows < n_rows)


@triton.jit
def add_norm_backward(
    grad_x: Full,
    grad_branch: Rounded,
    sums: Floats,
    grad_full: Full,
    grad_rounded: Rounded,
    normalised: Rounded,
    inverse_deviations: Floats,
    weight: Full,
    unused_bias: Full,  # only a CPU recovers the normalised rows from the output
    dropout: Dropout,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    weights = load_row(weight, 0, variant)
    of_weight, of_bias, of_branch_bias = zeros(variant), zeros(variant), zeros(variant)
    tiles, groups = tl.cdiv(n_rows, variant.blocks.rows), tl.num_programs(0)
    for index in tl.range(tl.program_id(0), tiles, groups, num_stages=variant.blocks.stages):
        tile = tile_at(index, n_rows, variant)
        grad = load(grad_full, tile, variant) + load(grad_rounded, tile, variant)
        unit = load(normalised, tile, variant)
        inverse = tl.load(inverse_deviations + tile.rows, tile.rows < n_rows, 0.0)
        of_weight += grad * unit
        of_bias += grad
        scaled = grad * weights
        common = _row_means(scaled, variant) + unit * _row_means(scaled * unit, variant)
        result = (scaled - common) * inverse
        store(grad_x, tile, result, variant)
        passed = result * dropout_factors(dropout, tile, variant)
        store(grad_branch, tile, passed, variant)
        of_branch_bias += passed
    store_sums(sums, 0, 3, of_weight, variant)
    store_sums(sums, 1, 3, of_bias, variant)
    store_sums(sums, 2, 3, of_branch_bias, variant)
