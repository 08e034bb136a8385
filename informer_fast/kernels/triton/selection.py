"""Select: from the ranks in `head.marks` to the ascending positions of the n_top highest."""

import triton
import triton.language as tl

from informer_fast.kernels.triton.head import Head

# This many ranks stay in registers; the rest are read again from cache at each step.
_BLOCK = tl.constexpr(2048)
_COMPACTION_BLOCK = tl.constexpr(1024)


@triton.jit
def select(head: Head) -> None:
    """Every split of a head runs this and stores the same values, which saves a launch."""
    resident = _load_ranks(head, tl.arange(0, _BLOCK))
    highest, negated_lowest = resident, 0 - resident  # which leaves the zeros past the end out
    for first in tl.range(_BLOCK, head.q_len, _BLOCK, num_stages=1):
        ranks = _load_ranks(head, first + tl.arange(0, _BLOCK))
        highest, negated_lowest = tl.maximum(highest, ranks), tl.maximum(negated_lowest, 0 - ranks)
    # Bisect for a cut that exactly n_top ranks reach or, if they tie, for the last one's rank.
    cut, ceiling = 0 - tl.max(negated_lowest, 0), tl.max(highest, 0)
    reaching = head.q_len
    above_ceiling = 0
    while (reaching > head.n_top) & (cut < ceiling):
        middle = cut + ((ceiling - cut) >> 1)
        count = _count_above(head, resident, middle)
        enough = count >= head.n_top
        cut, reaching = tl.where(enough, middle + 1, cut), tl.where(enough, count, reaching)
        ceiling = tl.where(enough, ceiling, middle)
        above_ceiling = tl.where(enough, above_ceiling, count)
    _compact(head, cut, tl.where(reaching == head.n_top, head.n_top, head.n_top - above_ceiling))


@triton.jit
def _load_ranks(head: Head, rows: tl.tensor) -> tl.tensor:
    # The marks are padded, and a mask that is even across four of them allows 16-byte loads.
    ranks = tl.load(head.marks + rows, rows < (head.q_len + 3) // 4 * 4, 0)
    return tl.where(rows < head.q_len, ranks, 0)


@triton.jit
def _count_above(head: Head, resident: tl.tensor, cut: tl.tensor) -> tl.tensor:
    counts = (resident > cut).to(tl.int32)
    for first in tl.range(_BLOCK, head.q_len, _BLOCK, num_stages=1):
        counts += (_load_ranks(head, first + tl.arange(0, _BLOCK)) > cut).to(tl.int32)
    return tl.sum(counts, 0)


@triton.jit
def _compact(head: Head, cut: tl.tensor, tie_quota: tl.tensor) -> None:
    """Stores the rows that rank above the cut, and the first `tie_quota` that equal it."""
    earlier_above = 0
    earlier_ties = 0
    for first in tl.range(0, head.q_len, _COMPACTION_BLOCK, num_stages=1):
        rows = first + tl.arange(0, _COMPACTION_BLOCK)
        ranks = _load_ranks(head, rows)
        # One scan counts both kinds, in the two halves of a word.
        kinds = (ranks > cut).to(tl.int32) + ((ranks == cut).to(tl.int32) << 16)
        running = tl.cumsum(kinds, 0)
        ties = earlier_ties + (running >> 16)
        slots = earlier_above + (running & 0xFFFF) + tl.minimum(ties, tie_quota) - 1
        taken = (ranks > cut) | ((ranks == cut) & (ties <= tie_quota))
        tl.store(head.selected + slots, rows.to(tl.int64), taken)
        counts = tl.sum(kinds, 0)
        earlier_above += counts & 0xFFFF
        earlier_ties += counts >> 16
