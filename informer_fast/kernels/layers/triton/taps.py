"""Each row beside its two neighbours, which makes a circular convolution one matrix product.

It writes three rows for each that it reads; a row's other two reads come from the cache.
"""

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.parameters import Rounded
from informer_fast.kernels.layers.triton.tile import load, moved, store, tile_at


@triton.jit
def to_taps(
    taps: Rounded,
    x: Rounded,
    length: tl.int32,
    direction: tl.int32,
    n_rows: tl.int32,
    variant: tl.constexpr,
) -> None:
    """Tap t of a row is the row `direction * (t - 1)` after it, wrapping within its sequence."""
    tile = tile_at(tl.program_id(0), n_rows, variant)
    rows, shift = tile.rows // 3, direction * (tile.rows % 3 - 1)
    position = rows % length
    source = rows - position + (position + shift + length) % length
    store(taps, tile, load(x, moved(tile, source, True), variant), variant)
