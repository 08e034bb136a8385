// Dropout, the residual sum and LayerNorm. Each row is read from memory once and written once.
#pragma once

#include "dropout.h"

namespace informer::cpu {
namespace {

inline float* row_scalars(Array scalars, Array of) {
  require(has_shape(scalars, 1, of.rows) && scalars.dtype == DType::kFloat32);
  return reinterpret_cast<float*>(scalars.data);
}

// full = rounded = LayerNorm(x + dropout(branch + branch_bias)), and each row's 1 / deviation.
// `normalised` is that before the weight and bias. It, the branch and its bias may be absent.
void add_norm(const Threads& threads, Array full, Array rounded, Array normalised,
              Array inverse_deviations, Array x, Array branch, Array branch_bias, Array weight,
              Array bias, float epsilon, Dropout dropout) {
  require(alike(x, either(full, rounded)));
  require(alike_or_absent(normalised, x) && alike_or_absent(branch, x));
  require(is_row_of(weight, x) && is_row_of(bias, x) && alike_or_absent(branch_bias, bias));
  float* const inverses = row_scalars(inverse_deviations, x);
  const Input weights(weight), biases(bias), branch_biases(branch_bias);
  const int width = x.width;
  each_group(threads, x, [&](Group group) {
    const Input xs(group.of(x)), branches(group.of(branch));
    const Output fulls(group.of(full)), roundeds(group.of(rounded)), kept(group.of(normalised));
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      float* const row = full.data ? fulls[r] : roundeds[r];
      Vec sum = {}, squares = {};
      for (int c = 0; c < width; c += kLanes) {
        const Vec added = (branches.at(r, c) + branch_biases.at(0, c)) * mask(c);
        sum += vec(row + c) = vec(xs[r] + c) + added;
      }
      const float mean = sum_lanes(sum) / width;
      for (int c = 0; c < width; c += kLanes) {
        const Vec centred = count_from(c) < width ? vec(row + c) - mean : Vec{};
        squares += centred * centred;
      }
      const float inverse = 1 / __builtin_sqrtf(sum_lanes(squares) / width + epsilon);
      for (int c = 0; c < width; c += kLanes) {
        const Vec unit = (vec(row + c) - mean) * inverse;
        const Vec result = unit * vec(weights[0] + c) + vec(biases[0] + c);
        kept.put(r, c, unit);
        fulls.put(r, c, result);
        roundeds.put(r, c, result);
      }
      inverses[group.first + r] = inverse;
    }
  });
}

// `kept` is the normalised rows or, given `bias`, the output, from which they are recovered; then
// no weight may be zero. Each group writes three rows of `sums`: its share of the gradients of the
// weight, the bias and the branch's bias. `grad_branch` may be absent.
void add_norm_backward(const Threads& threads, Array grad_x, Array grad_branch, Array sums,
                       Array grad_full, Array grad_rounded, Array kept, Array inverse_deviations,
                       Array weight, Array bias, Dropout dropout) {
  require(alike(grad_x, kept) && alike_or_absent(grad_branch, kept));
  require(alike(either(grad_full, grad_rounded), kept));
  require(is_row_of(weight, kept) && alike_or_absent(bias, weight));
  require(has_shape(sums, 3 * count_groups(kept.rows), kept.width));
  const float* const inverses = row_scalars(inverse_deviations, kept);
  const Input weights(weight), biases(bias);
  const int width = kept.width;
  const Matrix reciprocals(1, width);
  for (int c = 0; c < width; c += kLanes) {
    const Vec divisor = bias.data ? vec(weights[0] + c) : splat(1);
    vec(reciprocals[0] + c) = count_from(c) < width ? 1 / divisor : Vec{};
  }
  each_group(threads, kept, [&](Group group) {
    const Input fulls(group.of(grad_full)), roundeds(group.of(grad_rounded)), rows(group.of(kept));
    const Output to_x(group.of(grad_x)), to_branch(group.of(grad_branch));
    const Output sum(rows_of(sums, 3 * group.index, 3));
    sum.clear(3);
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      const auto incoming = [&](int c) { return fulls.at(r, c) + roundeds.at(r, c); };
      float* const row = to_x[r];
      Vec plain = {}, weighted = {};
      for (int c = 0; c < width; c += kLanes) {
        const Vec normalised = (vec(rows[r] + c) - biases.at(0, c)) * vec(reciprocals[0] + c);
        const Vec grad = incoming(c), scaled = grad * vec(weights[0] + c);
        vec(row + c) = normalised;
        vec(sum[0] + c) += grad * normalised;
        vec(sum[1] + c) += grad;
        plain += scaled;
        weighted += scaled * normalised;
      }
      const float mean = sum_lanes(plain) / width, slope = sum_lanes(weighted) / width;
      const float inverse = inverses[group.first + r];
      for (int c = 0; c < width; c += kLanes) {
        const Vec scaled = incoming(c) * vec(weights[0] + c);
        const Vec result = vec(row + c) = (scaled - mean - vec(row + c) * slope) * inverse;
        const Vec passed = result * mask(c);
        vec(sum[2] + c) += passed;
        to_branch.put(r, c, passed);
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
