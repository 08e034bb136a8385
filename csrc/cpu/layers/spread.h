// From a few rows for each head back to whole sequences.
#pragma once

#include "groups.h"

namespace informer::cpu {
namespace {

// `positions` is [heads, sequences, count], and `parts` has a row for each. Each head adds the last
// of its rows to every row of the sequence, and each of the others to the row at its position.
void spread(const Threads& threads, Array out, Array parts, const int64_t* positions, int heads,
            int sequences, int count) {
  require(out.data && heads > 0 && sequences > 0 && count > 0 && out.rows % sequences == 0);
  require(has_shape(parts, int64_t{heads} * sequences * count, out.width));
  each_group(threads, sequences, out.rows / sequences, out.width, [&](Group group) {
    const Output outs(group.of(out));
    const auto first_of = [&](int64_t head) { return (head * sequences + group.sequence) * count; };
    const auto add = [&](int64_t row, int64_t part) {
      add_row(outs[row], Input(rows_of(parts, part, 1)).data, 1, outs.width);
    };
    const int last = count - 1;
    outs.clear(1);
    for (int head = 0; head < heads; ++head) add(0, first_of(head) + last);
    for (int r = 1; r < group.count; ++r) scale_row(outs[r], outs[0], 1, outs.width);
    for (int head = 0; head < heads; ++head) {
      for (int64_t part = first_of(head); part < first_of(head) + last; ++part) {
        const int64_t position = positions[part];
        if (group.span.begin <= position && position < group.span.end) {
          add(position - group.span.begin, part);
        }
      }
    }
  });
}

}  // namespace
}  // namespace informer::cpu
