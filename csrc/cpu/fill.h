// Fill: the sums of V that unselected rows get, and the sums that carry their gradient back.
// A block is summed from zero and then added to the total, which keeps long sums accurate.
#pragma once

#include "rows.h"

namespace informer::cpu {
namespace {

// total += the sum of the block's rows.
void add_column_sums(float* total, View block, int count) {
  for (int c = 0; c < block.width; c += kLanes) {
    Vec even = {}, odd = {};
    for (int r = 0; r + 1 < count; r += 2) {
      even += vec(block[r] + c);
      odd += vec(block[r + 1] + c);
    }
    if (count % 2) even += vec(block[count - 1] + c);
    vec(total + c) += even + odd;
  }
}

enum class Direction { kDown, kUp };

// Replaces each row with `total` plus the rows up to and including it, and advances `total`.
void accumulate_rows(float* total, View block, int count, Direction direction) {
  for (int c = 0; c < block.width; c += kLanes) {
    const Vec before = vec(total + c);
    Vec sum = {};
    for (int i = 0; i < count; ++i) {
      Vec& row = vec(block[direction == Direction::kDown ? i : count - 1 - i] + c);
      sum += row;
      row = before + sum;
    }
    vec(total + c) = before + sum;
  }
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
