"""From rows to the three taps of a circular convolution, and back for the gradient.

Each tap is passed once. A row's other two reads come from the cache.
"""

import triton
import triton.language as tl

from informer_fast.kernels.layers.triton.parameters import Rounded
from informer_fast.kernels.layers.triton.tile import load, moved, store, tile_at, zeros


@triton.jit
def _neighbours(rows: tl.tensor, shift: tl.tensor, length: tl.tensor) -> tl.tensor:
    """`shift` is -1, 0 or 1, and wraps around within a sequence."""
    position = rows % length
    return rows - position + (position + shift + length) % length


@triton.jit
def to_taps(
    taps: Rounded, x: Rounded, length: tl.int32, n_rows: tl.int32, variant: tl.constexpr
) -> None:
    tile = tile_at(tl.program_id(0), n_rows, variant)
    source = moved(tile, _neighbours(tile.rows // 3, tile.rows % 3 - 1, length), True)
    store(taps, tile, load(x, source, variant), variant)


@triton.jit
def from_taps(
    grad_x: Rounded, grad_taps: Rounded, length: tl.int32, n_rows: tl.int32, variant: tl.constexpr
) -> None:
    tile, total = tile_at(tl.program_id(0), n_rows, variant), zeros(variant)
    for tap in tl.static_range(3):
        readers = _neighbours(tile.rows, 1 - tap, length)
        total += load(grad_taps, moved(tile, 3 * readers + tap, True), variant)
    store(grad_x, tile, total, variant)
