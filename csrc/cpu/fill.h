// Fill: the sums of V that unselected rows get, and the sums that carry their gradient back.
// A block is summed from zero and then added to the total, which keeps long sums accurate.
#pragma once

#include "rows.h"

namespace informer::cpu {
namespace {

// Calls `body(column, vectors)` for runs of up to four vectors, which cover `width` columns.
template <typename Body>
INFORMER_INLINE void each_panel(int width, Body body) {
  for (int c = 0; c < width; c += 4 * kLanes) {
    with_constant<4>((width - c) / kLanes, [&](auto vectors) { body(c, vectors); });
  }
}

// total += the sum of the block's rows, less those among the first 64 whose bit is in `skipped`.
void add_column_sums(float* total, View block, int count, uint64_t skipped = 0) {
  each_panel(block.width, [&](int c, auto vectors) {
    Vec sums[vectors] = {};
    uint64_t bits = skipped;
    for (int r = 0; r < count; ++r, bits >>= 1) {
      const Ints kept = Ints{} + int(bits & 1) - 1;
      for (int v = 0; v < vectors; ++v) sums[v] += Vec(Ints(vec(block[r] + c + v * kLanes)) & kept);
    }
    for (int v = 0; v < vectors; ++v) vec(total + c + v * kLanes) += sums[v];
  });
}

enum class Direction { kDown, kUp };

// Each row of `out` becomes `total` plus the block's rows up to and including it, and `total`
// advances. `out` may be the block.
void accumulate_rows(View out, float* total, View block, int count, Direction direction) {
  each_panel(block.width, [&](int c, auto vectors) {
    Vec before[vectors], sums[vectors] = {};
    for (int v = 0; v < vectors; ++v) before[v] = vec(total + c + v * kLanes);
    for (int i = 0; i < count; ++i) {
      const int r = direction == Direction::kDown ? i : count - 1 - i;
      for (int v = 0; v < vectors; ++v) {
        sums[v] += vec(block[r] + c + v * kLanes);
        vec(out[r] + c + v * kLanes) = before[v] + sums[v];
      }
    }
    for (int v = 0; v < vectors; ++v) vec(total + c + v * kLanes) = before[v] + sums[v];
  });
}

// Between a running sum and a running mean.
void divide_by_row_numbers(View block, Span rows) {
  for (int r = 0; r < rows.size(); ++r) {
    scale_row(block[r], block[r], 1.0f / (rows.begin + r + 1), block.width);
  }
}

// total = factor * the sum of some parts' rows.
void sum_parts(View total, View by_part, Span parts, float factor) {
  total.clear(1);
  add_column_sums(total.data, by_part.from(parts.begin), parts.size());
  scale_row(total.data, total.data, factor, total.width);
}

}  // namespace
}  // namespace informer::cpu
