// Bias, activation and dropout in one pass over the feed-forward block's hidden rows.
#pragma once

#include "../softmax.h"
#include "dropout.h"

namespace informer::cpu {
namespace {

struct Activated {
  Vec value, slope;
};

// The normal tail by formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7. It shares its
// exponential with the density that the slope needs.
INFORMER_INLINE Activated gelu(Vec x) {
  const Vec t = 1 / (1 + 0.231641888f * max(x, -x)), bell = exp(-0.5f * x * x);
  const Vec high = 0.710706871f + t * (-0.726576014f + t * 0.530702715f);
  const Vec tail = bell * t * (0.127414796f + t * (-0.142248368f + t * high));
  const Vec share = x < 0 ? tail : 1 - tail;
  return {x * share, share + 0.398942280f * x * bell};
}

INFORMER_INLINE Activated relu(Vec x) { return {x <= 0 ? Vec{} : x, x <= 0 ? Vec{} : splat(1)}; }

template <typename Body>
INFORMER_INLINE void each_activated(const float* hidden, const float* bias, int width,
                                    Activation activation, Body body) {
  const auto input = [=](int c) { return vec(hidden + c) + vec(bias + c); };
  if (activation == Activation::kRelu) {
    for (int c = 0; c < width; c += kLanes) body(c, relu(input(c)));
  } else {
    for (int c = 0; c < width; c += kLanes) body(c, gelu(input(c)));
  }
}

// out = dropout(activation(hidden + bias)). `out` may be `hidden`.
void activate(const Threads& threads, Array out, Array hidden, Array bias, Activation activation,
              Dropout dropout) {
  require(alike(hidden, out) && is_row_of(bias, out));
  const Input biases(bias);
  each_group(threads, out, [&](Group group) {
    const Input hiddens(group.of(hidden));
    const Output outs(group.of(out));
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      float* const row = outs[r];
      each_activated(hiddens[r], biases.data, outs.width, activation,
                     [=](int c, Activated y) { vec(row + c) = y.value * mask(c); });
    }
  });
}

// Recomputes `out`, turns its gradient `grad` into that of `hidden`, and sums that by group.
void activate_backward(const Threads& threads, Array out, Array grad, Array sums, Array hidden,
                       Array bias, Activation activation, Dropout dropout) {
  require(alike(hidden, out) && alike(grad, out) && is_row_of(bias, out));
  require(has_shape(sums, count_groups(out.rows), out.width));
  const Input biases(bias);
  each_group(threads, out, [&](Group group) {
    const Input hiddens(group.of(hidden)), incoming(group.of(grad));
    const Output outs(group.of(out)), outgoing(group.of(grad)), sum(rows_of(sums, group.index, 1));
    sum.clear(1);
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      float *const row = outs[r], *const from = incoming[r], *const to = outgoing[r];
      each_activated(hiddens[r], biases.data, outs.width, activation, [&](int c, Activated y) {
        const Vec factor = mask(c);
        vec(row + c) = y.value * factor;
        vec(sum.data + c) += vec(to + c) = vec(from + c) * factor * y.slope;
      });
    }
  });
}

}  // namespace
}  // namespace informer::cpu
