// Select: the positions of the n_top highest ranks, ascending, with ties to the lower position.
#pragma once

#include "cuda/block.cuh"

namespace informer::cuda {

// Combines a word from each warp. Calls alternate between two sets of cells, so one barrier serves.
struct WarpExchange {
  uint32_t (&cells)[2][kWarps];
  int turn = 0;

  // The last lane's `word`, from every warp.
  INFORMER_DEVICE Vector gather(uint32_t word) {
    static_assert(sizeof(Vector) == 4 * kWarps);
    turn ^= 1;
    if (lane_index() == 31) cells[turn][warp_index()] = word;
    sync_block();
    return *reinterpret_cast<const Vector*>(cells[turn]);
  }

  INFORMER_DEVICE int sum(int value) {
    const Vector sums = gather(warp_sum(value));
    return sums.words[0] + sums.words[1] + sums.words[2] + sums.words[3];
  }

  INFORMER_DEVICE uint32_t largest(uint32_t value) {
    const Vector maxima = gather(warp_max(value));
    return larger(larger(maxima.words[0], maxima.words[1]),
                  larger(maxima.words[2], maxima.words[3]));
  }

  // The sum of earlier threads' values; `total` gets that of all.
  INFORMER_DEVICE uint32_t sum_before(uint32_t value, uint32_t& total) {
    uint32_t running = value;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const uint32_t earlier = shuffle(running, (lane_index() - distance) & 31);
      running += lane_index() >= distance ? earlier : 0;
    }
    const Vector sums = gather(running);
    total = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      running += warp < warp_index() ? sums.words[warp] : 0;
      total += sums.words[warp];
    }
    return running - value;
  }
};

// A thread's consecutive ranks, in registers; zeros past the end.
struct RankRun {
  static constexpr int kLength = 16, kBlockLength = kLength * kThreads;

  Vector vectors[kLength / 4];
  int first;

  INFORMER_DEVICE RankRun(const uint32_t* ranks, int length, int block_start)
      : first(block_start + kLength * thread_index()) {
#pragma unroll
    for (int v = 0; v < kLength / 4; ++v) {
      const int i = first + 4 * v;
      vectors[v] = i < length ? *reinterpret_cast<const Vector*>(ranks + i) : Vector{};
    }
  }

  template <typename Visit>
  INFORMER_DEVICE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kLength; ++i) visit(vectors[i / 4].words[i % 4], i);
  }
};

// Calls `emit(slot, position)` for each. `ranks` is aligned, and zero from `length` to the next
// multiple of four. Synchronises before the first call and after the last.
template <typename Emit>
INFORMER_DEVICE void select_top(const uint32_t* ranks, int length, int n_top, WarpExchange exchange,
                                Emit emit) {
  RankRun run(ranks, length, 0);
  const auto each_rank = [&](auto visit) {
    run.each(visit);
#pragma unroll 4
    for (int i = run.kBlockLength + 4 * thread_index(); i < length; i += 4 * kThreads) {
      const Vector four = *reinterpret_cast<const Vector*>(ranks + i);
#pragma unroll
      for (int w = 0; w < 4; ++w) visit(four.words[w], w);
    }
  };

  // Negated, the lowest rank is the largest, and the zeros past the end stay out of it.
  uint32_t highest = 0, negated_lowest = 0;
  each_rank([&](uint32_t rank, int) {
    highest = larger(highest, rank);
    negated_lowest = larger(negated_lowest, 0 - rank);
  });
  highest = exchange.largest(highest);

  // Bisect for a cut that exactly n_top ranks reach or, if they tie, for the last one's rank.
  uint32_t cut = 0 - exchange.largest(negated_lowest);
  int reaching = length, above_highest = 0;
#pragma unroll 1
  while (reaching > n_top && cut < highest) {
    const uint32_t middle = cut + (highest - cut) / 2;
    int counts[4] = {};
    each_rank([&](uint32_t rank, int i) { counts[i % 4] += rank > middle; });
    const int above = exchange.sum(counts[0] + counts[1] + counts[2] + counts[3]);
    if (above >= n_top) {
      cut = middle + 1, reaching = above;
    } else {
      highest = middle, above_highest = above;
    }
  }

  int ties_wanted = reaching == n_top ? n_top : n_top - above_highest, slots_filled = 0;
#pragma unroll 1
  for (int start = 0; start < length; start += run.kBlockLength) {
    if (start > 0) run = RankRun(ranks, length, start);
    uint32_t above = 0, ties = 0;
    run.each([&](uint32_t rank, int i) {
      above |= uint32_t{rank > cut} << i;
      ties |= uint32_t{rank == cut} << i;
    });
    // One scan counts both kinds, in the halves of a word.
    uint32_t total;
    const uint32_t before = exchange.sum_before(count_bits(above) | count_bits(ties) << 16, total);
    int ties_seen = before >> 16;
    int slot = slots_filled + (before & 0xFFFF) + smaller(ties_seen, ties_wanted);
    for (uint32_t left = above | ties; left; left &= left - 1) {
      const uint32_t bit = left & (0 - left);
      if ((above & bit) || ties_seen++ < ties_wanted) emit(slot++, run.first + count_bits(bit - 1));
    }
    const int ties_taken = smaller(total >> 16, ties_wanted);
    slots_filled += (total & 0xFFFF) + ties_taken;
    ties_wanted -= ties_taken;
  }
  sync_block();
}

}  // namespace informer::cuda
