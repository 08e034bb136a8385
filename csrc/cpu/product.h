// The one matrix product behind every step: it broadcasts elements of A against vectors of B.
// Only columns are rounded up to whole vectors, so no count of queries or samples wastes a lane.
#pragma once

#include "lookahead.h"
#include "scratch.h"

namespace informer::cpu {
namespace {

// The patch of C that stays in registers, which leaves room for a row of B and an element of A.
constexpr int kPatchRows = 6;
constexpr int kPatchVectors = kRegisters / 8;

// How many steps of a patch lie between two prefetched rows, as a power of two. It spreads the
// prefetches evenly, as each product over a block has about one other block to fetch.
inline int prefetch_period(const Problem& p) {
  const int64_t work = int64_t{p.full.n_top} * min(p.qk_dim, p.v_dim) / (p.masked ? 2 : 1);
  const int64_t steps = work / (kPatchRows * kPatchVectors * kLanes);
  int period = 1;
  while (2 * period <= min<int64_t>(steps, kBlock / 2)) period *= 2;
  return period;
}

// A, which may be read transposed.
struct Factor {
  const float* data;
  int row_step, depth_step;

  Factor(View view) : data(view.data), row_step(view.stride), depth_step(1) {}

  Factor from(int64_t row, int64_t depth = 0) const {
    Factor rest = *this;
    rest.data += row * row_step + depth * depth_step;
    return rest;
  }
};

inline Factor transposed(View view) {
  Factor factor(view);
  factor.row_step = 1;
  factor.depth_step = view.stride;
  return factor;
}

struct Shape {
  int rows, columns, depth;
};

constexpr View kNothing{nullptr, 0};

// Sums start from zero even when adding to C, so a long sum is a short sum of short sums.
template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_patch(const View& c_view, const View& addend_view,
                                              const Factor& a, const View& b, int depth,
                                              Lookahead& ahead) {
  Stream& stream = ahead.current();
  const int phase = ahead.period - 1;
  Vec sums[kRows][kVectors] = {};
  const int64_t b_stride = b.stride;
  const float *a_column = a.data, *b_row = b.data;
  const int64_t row_step = a.row_step, depth_step = a.depth_step;
  for (int d = 0; d < depth; ++d, a_column += depth_step, b_row += b_stride) {
    if ((d & phase) == 0) stream.fetch_row();
    INFORMER_UNROLL
    for (int r = 0; r < kRows; ++r) {
      INFORMER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += a_column[r * row_step] * vec(b_row + v * kLanes);
      }
    }
  }
  const View c = c_view, addend = addend_view;
  INFORMER_UNROLL
  for (int r = 0; r < kRows; ++r) {
    INFORMER_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if (addend.width > 0) sums[r][v] += vec(addend[r] + v * kLanes);
      vec(c[r] + v * kLanes) = sums[r][v];
    }
  }
}

template <int kVectors>
void multiply_panel(View c, View addend, Factor a, View b, int rows, int depth, Lookahead& ahead) {
  for (int row = 0, count; row < rows; row += count) {
    // Patches of near-equal height: a thin one could not hide the latency of a multiply-add.
    const int left = rows - row;
    count = ceil_div<unsigned>(left, ceil_div(left, kPatchRows));
    with_constant<kPatchRows>(count, [&](auto patch_rows) {
      multiply_patch<patch_rows, kVectors>(c.from(row), addend.from(row), a.from(row), b, depth,
                                           ahead);
    });
  }
}

// C = addend + A B, a panel of B at a time so that it stays in the first-level cache.
void multiply(View c, View addend, Factor a, View b, Shape shape, Lookahead& ahead) {
  for (int d = 0; d == 0 || d < shape.depth; d += kBlock, addend = c) {
    for (int column = 0; column < shape.columns; column += kPatchVectors * kLanes) {
      with_constant<kPatchVectors>(ceil_div(shape.columns - column, kLanes), [&](auto vectors) {
        multiply_panel<vectors>(c.from_column(column),
                                addend.width ? addend.from_column(column) : kNothing, a.from(0, d),
                                b.from(d).from_column(column), shape.rows,
                                min(kBlock, shape.depth - d), ahead);
      });
    }
  }
}

}  // namespace
}  // namespace informer::cpu
