// BatchNorm, ELU, and max-pooling with kernel 3, stride 2 and padding 1. ELU rises everywhere, so
// it is applied after pooling, to half as many rows.
#pragma once

#include "../softmax.h"
#include "groups.h"

namespace informer::cpu {
namespace {

struct Channels {
  Channels(BatchNorm norm, Array x)
      : weight(norm.weight), bias(norm.bias), mean(norm.mean), inverse_deviation(1, x.width) {
    require(is_row_of(norm.weight, x) && is_row_of(norm.bias, x));
    require(is_row_of(norm.mean, x) && is_row_of(norm.variance, x));
    const Input variance(norm.variance);
    for (int c = 0; c < variance.width; ++c) {
      inverse_deviation[0][c] = 1 / __builtin_sqrtf(variance[0][c] + norm.epsilon);
    }
  }

  INFORMER_INLINE Vec normalised(Vec x, int column) const {
    return (x - vec(mean[0] + column)) * vec(inverse_deviation[0] + column);
  }

  const Input weight, bias, mean;
  const Matrix inverse_deviation;
};

// The input rows that some consecutive windows of one sequence cover.
class Windows {
 public:
  Windows(Array x, int length, int64_t sequence, Span windows, const Channels& channels)
      : span_{max(2 * windows.begin - 1, 0), min(2 * windows.end, length)},
        rows_(rows_of(x, sequence * length + span_.begin, span_.size())),
        channels_(channels) {}

  struct Peak {
    Vec value, normalised;
    Ints offset;  // from the window's middle row
  };

  // As in torch, the first of equals wins, and so does a NaN.
  INFORMER_INLINE Peak peak(int window, int column) const {
    const Vec weight = vec(channels_.weight[0] + column), bias = vec(channels_.bias[0] + column);
    Peak best{splat(-kInfinity), Vec{}, Ints{}};
    INFORMER_UNROLL
    for (int offset = -1; offset <= 1; ++offset) {
      if (!span_.contains(2 * window + offset)) continue;
      const Vec x = vec(rows_[2 * window + offset - span_.begin] + column);
      const Vec normalised = channels_.normalised(x, column), value = normalised * weight + bias;
      const Ints wins = (value > best.value) | (value != value);
      best = {wins ? value : best.value, wins ? normalised : best.normalised,
              wins ? Ints{} + offset : best.offset};
    }
    return best;
  }

 private:
  const Span span_;
  const Input rows_;
  const Channels& channels_;
};

inline int count_windows(Array pooled, Array x, int length) {
  require(x.data && length > 0 && x.rows % length == 0);
  const int windows = ceil_div(length, 2);
  require(has_shape(pooled, x.rows / length * windows, x.width));
  return windows;
}

// full = rounded = pool(ELU(BatchNorm(x))), over sequences of `length` rows.
void elu_pool(const Threads& threads, Array full, Array rounded, Array x, BatchNorm norm,
              int length) {
  const int count = count_windows(either(full, rounded), x, length);
  const Channels channels(norm, x);
  each_group(threads, x.rows / length, count, x.width, [&](Group group) {
    const Windows windows(x, length, group.sequence, group.span, channels);
    const Output fulls(group.of(full)), roundeds(group.of(rounded));
    for (int r = 0; r < group.count; ++r) {
      for (int c = 0; c < x.width; c += kLanes) {
        const Vec peak = windows.peak(group.span.begin + r, c).value;
        const Vec result = peak > 0 ? peak : exp(min(Vec{}, peak)) - 1;
        fulls.put(r, c, result);
        roundeds.put(r, c, result);
      }
    }
  });
}

// The gradient of BatchNorm's output. Each group of windows writes two rows of `sums`: its share of
// the weight's gradient, and of the bias's. Odd rows lie in two windows, so a group also visits the
// first window of the next.
void elu_pool_backward(const Threads& threads, Array grad_normed, Array sums, Array grad_full,
                       Array grad_rounded, Array x, BatchNorm norm, int length) {
  const int count = count_windows(either(grad_full, grad_rounded), x, length);
  require(alike(grad_normed, x));
  require(has_shape(sums, 2 * (x.rows / length) * count_groups(count), x.width));
  const Channels channels(norm, x);
  each_group(threads, x.rows / length, count, x.width, [&](Group group) {
    const Span visited{group.span.begin, min(group.span.end + 1, count)};
    const Span own{2 * group.span.begin, min(2 * group.span.end, length)};
    const Windows windows(x, length, group.sequence, visited, channels);
    const Input fulls(rows_of(grad_full, group.first, visited.size()));
    const Input roundeds(rows_of(grad_rounded, group.first, visited.size()));
    const Output to(rows_of(grad_normed, group.sequence * length + own.begin, own.size()));
    const Output sum(rows_of(sums, 2 * group.index, 2));
    sum.clear(2);
    for (int r = 0; r < visited.size(); ++r) {
      for (int c = 0; c < x.width; c += kLanes) {
        const auto [peak, normalised, offset] = windows.peak(visited.begin + r, c);
        const Vec passed = (fulls.at(r, c) + roundeds.at(r, c)) * exp(min(Vec{}, peak));
        if (r > 0) vec(to[2 * r - 1] + c) += offset < 0 ? passed : Vec{};
        if (r == group.count) continue;
        vec(to[2 * r] + c) = offset == 0 ? passed : Vec{};
        if (2 * r + 1 < own.size()) vec(to[2 * r + 1] + c) = offset > 0 ? passed : Vec{};
        vec(sum[0] + c) += passed * normalised;
        vec(sum[1] + c) += passed;
      }
    }
  });
}

// Turns the gradient of BatchNorm's output into that of its input, in place. `totals` holds the
// gradients of the weight and the bias, and is absent if the statistics are not the batch's.
void batch_norm_backward(const Threads& threads, Array grad, Array totals, Array x,
                         BatchNorm norm) {
  require(alike(grad, x) && (!totals.data || has_shape(totals, 2, x.width)));
  const Channels channels(norm, x);
  const Input total(totals);
  const float share = 1.0f / x.rows;
  each_group(threads, x, [&](Group group) {
    const Input xs(group.of(x)), incoming(group.of(grad));
    const Output outgoing(group.of(grad));
    for (int r = 0; r < group.count; ++r) {
      for (int c = 0; c < x.width; c += kLanes) {
        const Vec normalised = channels.normalised(vec(xs[r] + c), c);
        const Vec common = (normalised * total.at(0, c) + total.at(1, c)) * share;
        const Vec scale = vec(channels.weight[0] + c) * vec(channels.inverse_deviation[0] + c);
        vec(outgoing[r] + c) = (vec(incoming[r] + c) - common) * scale;
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
