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

// out = dropout(x + cycle + other), where the rows of `cycle` repeat. Both may be absent.
void add_dropout(const Threads& threads, Array out, Array x, Array cycle, Array other,
                 Dropout dropout) {
  require(alike(x, out) && alike_or_absent(other, out) && !cycle.data == !other.data);
  require(!cycle.data || (cycle.width == out.width && cycle.rows <= out.rows));
  const Input cycles(cycle);
  each_group(threads, out, [&](Group group) {
    const Input xs(group.of(x)), others(group.of(other));
    const Output outs(group.of(out));
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      const float* repeated = cycle.data ? cycles[(group.first + r) % cycle.rows] : nullptr;
      for (int c = 0; c < outs.width; c += kLanes) {
        Vec sum = vec(xs[r] + c);
        if (repeated) sum = sum + vec(repeated + c) + vec(others[r] + c);
        vec(outs[r] + c) = sum * mask(c);
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
