// Spreads a pass over torch's threads.
//
// A pass is a list of steps. Usually a thread takes whole heads through all of them. When there
// are too few heads for the threads, each is cut into parts along its length, and every part
// finishes a step before any starts the next. Parts talk through the pass's Shared.
#pragma once

#include "head.h"
#include "tasks.h"

namespace informer::cpu {
namespace {

// Less work than this is not worth waking a thread.
constexpr int kRowsPerThread = 256;
// Each part keeps its own sums for the selected rows, which must stay small beside its output.
constexpr int kPartRowsPerSelected = 16;

int count_parts(const Problem& p, int threads) {
  const int64_t heads = p.batch * p.heads, length = max(p.full.q_len, p.full.k_len);
  const int64_t shortest =
      max<int64_t>(kRowsPerThread, int64_t{kPartRowsPerSelected} * p.full.n_top);
  const auto time = [&](int parts) {
    return float(ceil_div<int64_t>(heads * parts, threads)) / parts;
  };
  int best = 1;
  for (int parts = 2; parts <= min<int64_t>(threads, length / shortest); ++parts) {
    // More parts must also pay for the waits between steps.
    if (time(parts) < 0.85f * time(best)) best = parts;
  }
  return best;
}

struct alignas(kCacheLine) Counter {
  int next;

  int take() { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); }
};

template <typename Pass, typename... Extra>
void launch(const Threads& threads, const Problem& p, const Extra&... extra) {
  const int heads = p.batch * p.heads, parts = count_parts(p, threads.count);
  const int grain = ceil_div(kRowsPerThread, max(p.full.q_len, p.full.k_len));
  if (p.extents) {
    run_ranges(threads, heads, grain, [&](int begin, int end) {
      for (int index = begin; index < end; ++index) Pass::clear_padding(Head(p, index), extra...);
    });
  }
  if (parts == 1) {
    const int ranges = min<int64_t>(threads.count, ceil_div<int64_t>(heads, grain));
    const auto start_of = [&](int range) { return int(int64_t{heads} * range / ranges); };
    Buffer<Counter> claimed(ranges);
    for (int range = 0; range < ranges; ++range) claimed[range].next = start_of(range);
    // A thread works through its own range and then helps with the others, since page faults and
    // padding make some slower. Which thread takes a head changes none of its bits.
    return run_ranges(threads, ranges, 1, [&](int own, int) {
      typename Pass::Shared shared(p, 1, 1);
      Pass pass(p, shared, threads.count, extra...);
      for (int turn = 0; turn < ranges; ++turn) {
        const int range = (own + turn) % ranges;
        for (int index; (index = claimed[range].take()) < start_of(range + 1);) {
          const Head head(p, index);
          if (head.n_top == 0) continue;
          for (const auto step : Pass::kSteps) (pass.*step)(head, 0);
        }
      }
    });
  }
  typename Pass::Shared shared(p, heads, parts);
  for (const auto step : Pass::kSteps) {
    run_ranges(threads, int64_t{heads} * parts, 1, [&](int64_t begin, int64_t end) {
      Pass pass(p, shared, threads.count, extra...);
      for (int64_t item = begin; item < end; ++item) {
        const Head head(p, item / parts, item % parts, parts);
        if (head.n_top > 0) (pass.*step)(head, head.index);
      }
    });
  }
}

}  // namespace
}  // namespace informer::cpu
