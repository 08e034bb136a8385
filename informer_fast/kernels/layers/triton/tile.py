"""A program's tile of a dense `[rows, width]` array, and the only code that makes addresses.

The grid is (groups, tiles across). A kernel that sums columns has a few groups for each processor,
which take the tiles in turn and leave one row of partial sums each. Others have one for each tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from informer_fast.kernels.triton.head import is_given


class Tile(NamedTuple):
    rows: tl.tensor  # [rows, 1]
    columns: tl.tensor  # [1, columns]
    inside: tl.tensor  # [rows, columns]


@triton.jit
def _own_columns(variant: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * variant.blocks.columns + tl.arange(0, variant.blocks.columns)[None, :]


@triton.jit
def tile_at(index: tl.tensor, n_rows: tl.tensor, variant: tl.constexpr) -> Tile:
    rows = index * variant.blocks.rows + tl.arange(0, variant.blocks.rows)[:, None]
    columns = _own_columns(variant)
    return Tile(rows, columns, (rows < n_rows) & (columns < variant.width))


@triton.jit
def moved(tile: Tile, rows: tl.tensor, wanted: tl.tensor) -> Tile:
    """The same columns of other rows, of which only the `wanted` ones exist."""
    return Tile(rows, tile.columns, tile.inside & wanted)


@triton.jit
def zeros(variant: tl.constexpr) -> tl.tensor:
    return tl.full((variant.blocks.rows, variant.blocks.columns), 0.0, tl.float32)


@triton.jit
def _locate(array: tl.tensor, tile: Tile, variant: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    addresses = array + tile.rows.to(tl.int64) * variant.width + tile.columns
    return addresses, tl.where(is_given(array), tile.inside, False)


@triton.jit
def load(array: tl.tensor, tile: Tile, variant: tl.constexpr) -> tl.tensor:
    """float32, and zero outside the array or if it is absent."""
    addresses, exists = _locate(array, tile, variant)
    return tl.load(addresses, exists, 0.0).to(tl.float32)


@triton.jit
def store(array: tl.tensor, tile: Tile, values: tl.tensor, variant: tl.constexpr) -> None:
    addresses, exists = _locate(array, tile, variant)
    tl.store(addresses, values.to(array.dtype.element_ty), exists)


@triton.jit
def load_row(array: tl.tensor, row: tl.tensor, variant: tl.constexpr) -> tl.tensor:
    """One row, such as a bias. In a tile's shape it needs no trip through shared memory."""
    columns, rows = _own_columns(variant), tl.full((variant.blocks.rows, 1), 0, tl.int32) + row
    return load(array, Tile(rows, columns, columns < variant.width), variant)


@triton.jit
def store_sums(
    sums: tl.tensor,
    index: tl.constexpr,
    count: tl.constexpr,
    terms: tl.tensor,
    variant: tl.constexpr,
) -> None:
    """`sums` is `[groups, count, width]`."""
    columns = _own_columns(variant)
    rows = tl.full((1, 1), index, tl.int32) + tl.program_id(0) * count
    total = tl.sum(terms, 0, keep_dims=True)
    store(sums, Tile(rows, columns, columns < variant.width), total, variant)
