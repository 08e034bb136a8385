// From one query's logits to its weights, a block of keys at a time, with keys along the lanes.
#pragma once

#include "sampler.h"
#include "scratch.h"

namespace informer::cpu {
namespace {

// e^x to about two roundings, for x below 88. NaN stays NaN. Tiny results become zero, since their
// products would be subnormal, and many processors take a slow path for those.
INFORMER_INLINE Vec exp(Vec x) {
  constexpr float kNegligible = -60, kLog2E = 1.44269504f;
  // Adding this rounds to an integer, and leaves its biased exponent in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Vec rounded = x * kLog2E + kRounder;
  const Vec f = x * kLog2E - (rounded - kRounder);
  // The minimax polynomial for 2^f on [-1/2, 1/2].
  const Vec tail = 0.0555073358f + f * (0.00967151299f + f * 0.00132647273f);
  const Vec power = 1 + f * (0.693147004f + f * (0.240222424f + f * tail));
  return x < kNegligible ? Vec{} : power * Vec(Words(rounded) << 23);
}

// Gives no weight to keys from `visible` on: those after a masked query, or past the end.
inline void hide_keys(float* logits, int visible, int count) {
  for (int c = max(visible, 0) / kLanes * kLanes; c < count; c += kLanes) {
    vec(logits + c) = count_from(c) < visible ? vec(logits + c) : splat(-kInfinity);
  }
}

// A softmax's denominator so far, as the sum of exp(logit - offset).
struct RunningSoftmax {
  // The offset trails the largest logit by up to this much, so that it seldom has to move. In a
  // saturated row the others lie further back, so there it is the largest.
  static constexpr float kSlack = 4;

  Vec sums = {};
  float offset = -__FLT_MAX__;

  // Turns logits into unnormalised weights. `weighted` is the row summed with the earlier ones.
  INFORMER_INLINE void advance(float* logits, int count, float* weighted, int width) {
    Vec largest = vec(logits);
    for (int c = kLanes; c < count; c += kLanes) largest = max(largest, vec(logits + c));
    if (const float peak = max_lane(largest); peak > offset + kSlack) {
      if (offset > -__FLT_MAX__) {
        const float factor = factor_to(peak);
        sums *= factor;
        scale_row(weighted, weighted, factor, width);
      }
      offset = peak;
    }
    const float shift = offset;
    Vec sum = {};
    for (int c = 0; c < count; c += kLanes) sum += vec(logits + c) = exp(vec(logits + c) - shift);
    sums += sum;
  }

  // What turns weights taken from this offset into weights taken from another.
  float factor_to(float other) const { return exp(splat(offset - other))[0]; }
};

// keep_scale for the weights of a vector of keys that survive dropout, and zero for the rest.
INFORMER_INLINE Vec dropout_factors(const Problem& p, uint32_t row_state, int first_key) {
  const Words draws = absorb(Words{} + row_state, Words(count_from(first_key)));
  return draws >= p.drop_threshold ? splat(p.keep_scale) : Vec{};
}

}  // namespace
}  // namespace informer::cpu
