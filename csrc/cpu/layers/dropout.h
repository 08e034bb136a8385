// Dropout whose mask is a hash of the seed and the position, so that it is never stored.
#pragma once

#include "groups.h"
#include "sampler.h"

namespace informer::cpu {
namespace {

class RowMask {
 public:
  RowMask(Dropout dropout, int64_t row)
      : dropout_(dropout), state_(absorb(dropout.state, uint32_t(dropout.first_row + row))) {}

  // keep_scale for the elements that survive, and zero for the rest.
  INFORMER_INLINE Vec operator()(int column) const {
    if (!dropout_.threshold) return splat(1);
    const Words draws = absorb(Words{} + state_, Words(count_from(column)));
    return draws >= dropout_.threshold ? splat(dropout_.keep_scale) : Vec{};
  }

 private:
  const Dropout dropout_;
  const uint32_t state_;
};

// full = rounded = dropout(x + cycle + other), where the `length` rows of `cycle` repeat. Any
// addend may be absent.
void add_dropout(const Threads& threads, Array full, Array rounded, Array x, Array cycle,
                 Array other, int length, Dropout dropout) {
  const Array out = either(full, rounded);
  require(alike_or_absent(x, out) && alike_or_absent(other, out));
  require(length > 0 && (!cycle.data || has_shape(cycle, length, out.width)));
  const Input cycles(cycle);
  each_group(threads, out, [&](Group group) {
    const Input xs(group.of(x)), others(group.of(other));
    const Output fulls(group.of(full)), roundeds(group.of(rounded));
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      const int64_t position = (group.first + r) % length;
      for (int c = 0; c < out.width; c += kLanes) {
        const Vec kept = (xs.at(r, c) + cycles.at(position, c) + others.at(r, c)) * mask(c);
        fulls.put(r, c, kept);
        roundeds.put(r, c, kept);
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
