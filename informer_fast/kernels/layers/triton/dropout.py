"""Dropout whose mask is the operator's hash of the seed and the position, and the embedding's sum.

`add_dropout` reads each addend once and writes each form of the result once.
"""

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.parameters import Dropout, Full, Rounded
from informer_fast.kernels.layers.triton.tile import Tile, load, moved, store, tile_at, zeros
from informer_fast.kernels.triton.sampler import DROPOUT_STREAM, absorb, seed_state


@triton.jit
def dropout_factors(dropout: Dropout, tile: Tile, variant: tl.constexpr) -> tl.tensor:
    """`keep_scale` for the elements that survive, and zero for the rest."""
    factors = zeros(variant) + 1.0
    if dropout.threshold != 0:
        state = absorb(seed_state(dropout, DROPOUT_STREAM), dropout.number)
        draws = absorb(absorb(state, dropout.first_row + tile.rows), tile.columns)
        factors = tl.where(draws >= dropout.threshold.to(tl.uint32), dropout.keep_scale, 0.0)
    return factors


@triton.jit
def add_dropout(
    full: Full,
    rounded: Rounded,
    x: Rounded,
    cycle: Full,
    other: Full,
    length: tl.int32,
    dropout: Dropout,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    tile = tile_at(tl.program_id(0), n_rows, variant)
    repeated = load(cycle, moved(tile, tile.rows % length, True), variant)
    total = load(x, tile, variant) + repeated + load(other, tile, variant)
    kept = total * dropout_factors(dropout, tile, variant)
    store(full, tile, kept, variant)
    store(rounded, tile, kept, variant)
