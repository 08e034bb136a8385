// Select: the positions of the largest scores, ascending. NaN ranks first, and ties go to the
// lower position. The cut is found by bisection on the scores' bits, so nothing is sorted.
#pragma once

#include <cstring>

#include "simd.h"

namespace informer::cpu {
namespace {

// Integers that order as the scores do. Only padding ranks as low as INT32_MIN.
INFORMER_INLINE Ints to_ranks(Vec scores) {
  const Ints size = Ints(scores) & INT32_MAX;
  return scores == scores ? (Ints(scores) < 0 ? -size : size) : Ints{} + INT32_MAX;
}

inline int count_at_least(const float* ranks, int length, int32_t cut) {
  Ints counts = {};
  for (int i = 0; i < length; i += kLanes) counts -= Ints(vec(ranks + i)) >= cut;
  return sum_lanes(counts);
}

// Overwrites the scores, which fill whole vectors.
void select_top(float* scores, int length, int count, int64_t* selected) {
  for (int i = 0; i < length; i += kLanes) {
    vec(scores + i) = Vec(count_from(i) < length ? to_ranks(vec(scores + i)) : Ints{} + INT32_MIN);
  }
  // At least `count` ranks reach the cut, and `above` of them reach cut + step.
  int64_t cut = INT32_MIN;
  int above = 0;
  for (int64_t step = int64_t{1} << 31; step > 0 && above < count; step /= 2) {
    const int reached = count_at_least(scores, length, cut + step);
    if (reached >= count) cut += step;
    if (reached <= count) above = reached;
  }
  int ties = above == count ? count : count - above;
  for (int i = 0, taken = 0; taken < count; ++i) {
    int32_t rank;
    std::memcpy(&rank, scores + i, sizeof rank);
    const bool takes_tie = (rank == cut) & (ties > 0);
    selected[taken] = i;
    taken += (rank > cut) | takes_tie;
    ties -= takes_tie;
  }
}

}  // namespace
}  // namespace informer::cpu
