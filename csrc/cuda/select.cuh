// Select: the positions of the n_top highest ranks, ascending, with ties to the lower position.
#pragma once

#include "cuda/block.cuh"

namespace informer::cuda {

// `ranks` is aligned, and zero from `length` to the next multiple of four. Synchronises.
INFORMER_DEVICE void select_top(const uint32_t* ranks, int length, int n_top,
                                int (&counts)[2][kWarps], int64_t* selection) {
  const int share = divide_up(length, 4 * kWarps) * 4;
  const Span own{smaller(warp_index() * share, length),
                 smaller((warp_index() + 1) * share, length)};

  // How many ranks exceed `floor`: in all, and in the shares of earlier warps. Calls alternate
  // between two sets of counters, which saves a barrier each.
  struct Count {
    int all, earlier;
  };
  int turn = 0;
  const auto count_above = [&](uint32_t floor) {
    int count = 0;
#pragma unroll 4
    for (int i = own.begin + 4 * lane_index(); i < own.end; i += 4 * 32) {
      const Vector four = *reinterpret_cast<const Vector*>(ranks + i);
#pragma unroll
      for (uint32_t rank : four.words) count += rank > floor;
    }
    count = warp_sum(count);
    turn ^= 1;
    if (lane_index() == 0) counts[turn][warp_index()] = count;
    sync_block();
    Count result{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      result.all += counts[turn][warp];
      result.earlier += warp < warp_index() ? counts[turn][warp] : 0;
    }
    return result;
  };

  // Bisect for a cut that at least n_top ranks reach: one that exactly n_top do, or the highest.
  uint32_t cut = 0;
  Count reaching{length, own.begin};
#pragma unroll 1
  for (uint32_t bit = 1u << 31; bit && reaching.all > n_top; bit >>= 1) {
    const Count count = count_above((cut | bit) - 1);
    if (count.all >= n_top) cut |= bit, reaching = count;
  }
  const Count above = count_above(cut);

  const int ties_wanted = n_top - above.all;
  int ties_seen = reaching.earlier - above.earlier;
  int slot = above.earlier + smaller(ties_seen, ties_wanted);
  const uint32_t lower_lanes = (1u << lane_index()) - 1;
#pragma unroll 4
  for (int first = own.begin; first < own.end; first += 32) {
    const int i = first + lane_index();
    const uint32_t rank = i < own.end ? ranks[i] : 0;
    const bool tie = rank == cut && i < own.end;
    const uint32_t ties = ballot(tie);
    const bool take =
        rank > cut || (tie && ties_seen + count_bits(ties & lower_lanes) < ties_wanted);
    const uint32_t taken = ballot(take);
    if (take) selection[slot + count_bits(taken & lower_lanes)] = i;
    ties_seen += count_bits(ties);
    slot += count_bits(taken);
  }
  sync_block();
}

}  // namespace informer::cuda
