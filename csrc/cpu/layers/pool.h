// BatchNorm's scale and shift, ELU, and max-pooling with kernel 3, stride 2 and padding 1. ELU
// rises everywhere, so it is applied after pooling, to half as many rows.
#pragma once

#include "../softmax.h"
#include "groups.h"

namespace informer::cpu {
namespace {

// The input rows that some consecutive windows of one sequence cover.
class Windows {
 public:
  Windows(Array x, int length, int64_t sequence, Span windows, const float* scale,
          const float* shift)
      : span_{max(2 * windows.begin - 1, 0), min(2 * windows.end, length)},
        rows_(rows_of(x, sequence * length + span_.begin, span_.size())),
        scale_(scale),
        shift_(shift) {}

  struct Peak {
    Vec value;
    Ints offset;  // from the window's middle row
  };

  // As in torch, the first of equals wins, and so does a NaN.
  INFORMER_INLINE Peak peak(int window, int column) const {
    Peak best{splat(-kInfinity), Ints{}};
    INFORMER_UNROLL
    for (int offset = -1; offset <= 1; ++offset) {
      if (!span_.contains(2 * window + offset)) continue;
      const Vec x = vec(rows_[2 * window + offset - span_.begin] + column);
      const Vec value = x * vec(scale_ + column) + vec(shift_ + column);
      const Ints wins = (value > best.value) | (value != value);
      best = {wins ? value : best.value, wins ? Ints{} + offset : best.offset};
    }
    return best;
  }

 private:
  const Span span_;
  const Input rows_;
  const float *const scale_, *const shift_;
};

inline int count_windows(Array pooled, Array x, Array scale, Array shift, int length) {
  require(x.data && length > 0 && x.rows % length == 0);
  require(is_row_of(scale, x) && is_row_of(shift, x));
  const int windows = ceil_div(length, 2);
  require(has_shape(pooled, x.rows / length * windows, x.width));
  return windows;
}

// out = pool(ELU(x * scale + shift)), over sequences of `length` rows.
void elu_pool(const Threads& threads, Array out, Array x, Array scale, Array shift, int length) {
  const int count = count_windows(out, x, scale, shift, length);
  const Input scales(scale), shifts(shift);
  each_group(threads, x.rows / length, count, x.width, [&](Group group) {
    const Windows windows(x, length, group.sequence, group.span, scales.data, shifts.data);
    const Output outs(group.of(out));
    for (int r = 0; r < group.count; ++r) {
      for (int c = 0; c < x.width; c += kLanes) {
        const Vec peak = windows.peak(group.span.begin + r, c).value;
        vec(outs[r] + c) = peak > 0 ? peak : exp(min(Vec{}, peak)) - 1;
      }
    }
  });
}

// The gradient of x * scale + shift. Odd rows lie in two windows, so a group also visits the first
// window of the next.
void elu_pool_backward(const Threads& threads, Array grad_x, Array grad, Array x, Array scale,
                       Array shift, int length) {
  const int count = count_windows(grad, x, scale, shift, length);
  require(alike(grad_x, x));
  const Input scales(scale), shifts(shift);
  each_group(threads, x.rows / length, count, x.width, [&](Group group) {
    const Span visited{group.span.begin, min(group.span.end + 1, count)};
    const Span own{2 * group.span.begin, min(2 * group.span.end, length)};
    const Windows windows(x, length, group.sequence, visited, scales.data, shifts.data);
    const Input grads(rows_of(grad, group.first, visited.size()));
    const Output to(rows_of(grad_x, group.sequence * length + own.begin, own.size()));
    for (int r = 0; r < visited.size(); ++r) {
      for (int c = 0; c < x.width; c += kLanes) {
        const auto [peak, offset] = windows.peak(visited.begin + r, c);
        const Vec passed = vec(grads[r] + c) * exp(min(Vec{}, peak));
        if (r > 0) vec(to[2 * r - 1] + c) += offset < 0 ? passed : Vec{};
        if (2 * r < own.size()) vec(to[2 * r] + c) = offset == 0 ? passed : Vec{};
        if (2 * r + 1 < own.size()) vec(to[2 * r + 1] + c) = offset > 0 ? passed : Vec{};
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
