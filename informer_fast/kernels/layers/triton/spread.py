"""From a few rows for each head back to whole sequences. Each row gathers what is meant for it.

It writes the result once. The compact rows are few, and come from the cache.
"""

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.parameters import Integers, Rounded
from informer_fast.kernels.layers.triton.tile import load, load_row, moved, store, tile_at, zeros

_SLOTS = tl.constexpr(64)


@triton.jit
def spread(
    out: Rounded,
    parts: Rounded,
    positions: Integers,
    heads: tl.int32,
    sequences: tl.int32,
    count: tl.int32,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """Each head adds its last part to every row of the sequence, and the others at `positions`."""
    tile, total = tile_at(tl.program_id(0), n_rows, variant), zeros(variant)
    length, first_row = n_rows // sequences, tl.program_id(0) * variant.blocks.rows
    end = tl.minimum(tl.cdiv(first_row + variant.blocks.rows, length), sequences)
    for sequence in range(first_row // length, end):
        position = tile.rows - sequence * length
        is_own = (position >= 0) & (position < length)
        for head in range(heads):
            start = (head * sequences + sequence) * count
            last = start + count - 1
            found = tl.full((variant.blocks.rows, 1), -1, tl.int32)
            for first in range(start, last, _SLOTS):
                slots = first + tl.arange(0, _SLOTS)[None, :]
                selected = tl.load(positions + slots, slots < last, -1).to(tl.int32)
                matches = tl.where(selected == position, slots, -1)
                found = tl.maximum(found, tl.max(matches, 1, keep_dims=True))
            part = load(parts, moved(tile, found, is_own & (found >= 0)), variant)
            total += tl.where(is_own, load_row(parts, last, variant) + part, 0.0)
    store(out, tile, total, variant)
