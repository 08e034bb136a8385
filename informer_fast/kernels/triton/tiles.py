"""Every choice that trades speed against registers and shared memory. Nothing is autotuned."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from informer_fast.kernels.problem import Plan


class Card(NamedTuple):
    capability: int  # 90 for sm_90
    processors: int


@dataclass(frozen=True)
class Blocks:
    """One kernel's tile shapes: powers of two from 16 up, and the same at every length."""

    top: int  # selected queries, or sampled keys, held at once
    keys: int  # keys in a step of the loops that attend and take running sums
    rows: int  # rows in a step of the loops that score, fill and sum
    warps: int = 4
    stages: int = 3

    @property
    def registers(self) -> int:
        """Given no limit, ptxas may spill in order to fit more programs on a processor."""
        return min(255, 2048 // self.warps)


@dataclass(frozen=True)
class Tiles:
    forward: Blocks
    backward: Blocks
    splits: int  # programs for each head; above 1, each phase is a launch of its own
    exact_precision: str  # of float32 products where TF32 is not allowed: "tf32x3" or "ieee"
    early: bool = False  # sm_90's launch that overlaps the end of the kernel before


# Below this length the launches that splitting adds cost more than idle processors do.
MIN_SPLIT_LENGTH = 1024
MIN_SPLIT_ROWS = 128
MAX_SPLITS = 32

# (forward, backward) by the padded head size, from 64 up. These fit sm_86's shared memory.
_SMALLEST = Blocks(16, 16, 16, warps=8, stages=1)
_HALF = {
    64: (Blocks(64, 64, 128, stages=4), Blocks(64, 32, 64, warps=8)),
    128: (Blocks(64, 32, 64, warps=8), Blocks(32, 16, 32, warps=8)),
    256: (Blocks(32, 16, 16, warps=8, stages=2), Blocks(16, 16, 16, warps=8, stages=2)),
}
_FLOAT = {
    64: (Blocks(64, 32, 64, stages=2), Blocks(32, 16, 32, stages=2)),
    128: (Blocks(32, 16, 16, stages=2), Blocks(16, 16, 16, stages=1)),
    256: (_SMALLEST, _SMALLEST),
}
# Hopper's tensor cores read shared memory, which leaves registers for larger tiles.
_HOPPER_HALF = _HALF | {
    64: (Blocks(64, 64, 128), Blocks(64, 32, 64)),
    128: (Blocks(64, 32, 64), Blocks(64, 32, 32)),
}
_HOPPER_FLOAT = _FLOAT | {64: (_FLOAT[64][0], Blocks(64, 32, 64, stages=2))}


def padded(head_size: int) -> int:
    """The width of the tile that holds a head."""
    return max(16, 1 << (head_size - 1).bit_length())


def choose_tiles(plan: Plan, card: Card) -> Tiles:
    splits = _choose_splits(plan, card)
    if card.capability < 80:  # no asynchronous copies, no TF32, and 64 KB of shared memory
        return Tiles(_SMALLEST, _SMALLEST, splits, "ieee")
    half, full = (_HOPPER_HALF, _HOPPER_FLOAT) if card.capability == 90 else (_HALF, _FLOAT)
    table = full if plan.dtype == torch.float32 else half
    width = padded(max(plan.qk_dim, plan.v_dim, 64))
    forward, backward = table[width]
    if plan.masked:  # a step's running sum takes many registers
        forward = replace(forward, keys=min(32, forward.keys))
        warps = 8 if width > 64 else backward.warps
        has_room = card.capability == 90 and width == 64 and table is half
        keys = backward.keys if has_room else max(16, backward.keys // 2)
        backward = replace(backward, keys=keys, warps=warps)
    # tf32x3 keeps each operand in two parts, for which the widest heads have no room.
    exact_precision = "tf32x3" if width < 256 else "ieee"
    early = card.capability >= 90 and card.processors > 0
    return Tiles(forward, backward, splits, exact_precision, early)


def _choose_splits(plan: Plan, card: Card) -> int:
    length = max(plan.q_len, plan.k_len)
    if length < MIN_SPLIT_LENGTH:
        return 1
    to_fill_card = card.processors // max(plan.batch * plan.heads, 1)
    # Each split keeps a float32 row for each selected query.
    affordable = 4 * length // plan.n_top
    return max(1, min(to_fill_card, affordable, length // MIN_SPLIT_ROWS, MAX_SPLITS))
