// Dropout, the residual sum and LayerNorm. Each row is read from memory once and written once.
#pragma once

#include "dropout.h"

namespace informer::cpu {
namespace {

inline float* row_scalars(Array scalars, Array of) {
  require(has_shape(scalars, 1, of.rows) && scalars.dtype == DType::kFloat32);
  return reinterpret_cast<float*>(scalars.data);
}

// out = LayerNorm(x + dropout(branch)), and each row's 1 / deviation.
void add_norm(const Threads& threads, Array out, Array inverse_deviations, Array x, Array branch,
              Array weight, Array bias, float epsilon, Dropout dropout) {
  require(alike(x, out) && alike(branch, out));
  require(is_row_of(weight, out) && is_row_of(bias, out));
  float* const inverses = row_scalars(inverse_deviations, out);
  const Input weights(weight), biases(bias);
  const int width = out.width;
  each_group(threads, out, [&](Group group) {
    const Input xs(group.of(x)), branches(group.of(branch));
    const Output outs(group.of(out));
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      float* const row = outs[r];
      Vec sum = {}, squares = {};
      for (int c = 0; c < width; c += kLanes) {
        sum += vec(row + c) = vec(xs[r] + c) + vec(branches[r] + c) * mask(c);
      }
      const float mean = sum_lanes(sum) / width;
      for (int c = 0; c < width; c += kLanes) {
        const Vec centred = count_from(c) < width ? vec(row + c) - mean : Vec{};
        squares += centred * centred;
      }
      const float inverse = 1 / __builtin_sqrtf(sum_lanes(squares) / width + epsilon);
      for (int c = 0; c < width; c += kLanes) {
        vec(row + c) = (vec(row + c) - mean) * inverse * vec(weights[0] + c) + vec(biases[0] + c);
      }
      inverses[group.first + r] = inverse;
    }
  });
}

// Recovers the normalised rows from `out`, so no weight may be zero. Each group writes two rows of
// `sums`: its share of the weight's gradient, and of the bias's. `grad_branch` may be absent.
void add_norm_backward(const Threads& threads, Array grad_x, Array grad_branch, Array sums,
                       Array grad, Array out, Array inverse_deviations, Array weight, Array bias,
                       Dropout dropout) {
  require(alike(grad_x, out) && alike_or_absent(grad_branch, out) && alike(grad, out));
  require(is_row_of(weight, out) && is_row_of(bias, out));
  require(has_shape(sums, 2 * count_groups(out.rows), out.width));
  const float* const inverses = row_scalars(inverse_deviations, out);
  const Input weights(weight), biases(bias);
  const int width = out.width;
  const Matrix reciprocals(1, width);
  for (int c = 0; c < width; c += kLanes) {
    vec(reciprocals[0] + c) = count_from(c) < width ? 1 / vec(weights[0] + c) : Vec{};
  }
  each_group(threads, out, [&](Group group) {
    const Input grads(group.of(grad)), outs(group.of(out));
    const Output to_x(group.of(grad_x)), to_branch(group.of(grad_branch));
    const Output sum(rows_of(sums, 2 * group.index, 2));
    sum.clear(2);
    for (int r = 0; r < group.count; ++r) {
      const RowMask mask(dropout, group.first + r);
      float* const row = to_x[r];
      Vec plain = {}, weighted = {};
      for (int c = 0; c < width; c += kLanes) {
        const Vec normalised = (vec(outs[r] + c) - vec(biases[0] + c)) * vec(reciprocals[0] + c);
        const Vec incoming = vec(grads[r] + c), scaled = incoming * vec(weights[0] + c);
        vec(row + c) = normalised;
        vec(sum[0] + c) += incoming * normalised;
        vec(sum[1] + c) += incoming;
        plain += scaled;
        weighted += scaled * normalised;
      }
      const float mean = sum_lanes(plain) / width, slope = sum_lanes(weighted) / width;
      const float inverse = inverses[group.first + r];
      for (int c = 0; c < width; c += kLanes) {
        const Vec scaled = vec(grads[r] + c) * vec(weights[0] + c);
        const Vec result = vec(row + c) = (scaled - mean - vec(row + c) * slope) * inverse;
        if (grad_branch.data) vec(to_branch[r] + c) = result * mask(c);
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
