// A head's selected queries and their logits, which both passes must compute to the same bits.
#pragma once

#include "head.h"
#include "product.h"
#include "softmax.h"

namespace informer::cpu {
namespace {

class TopQueries {
 public:
  explicit TopQueries(const Problem& p)
      : positions(p.full.n_top),
        dropout_states(p.drop_threshold ? p.full.n_top : 0),
        scaled(p.full.n_top, p.qk_dim) {}

  // Positions are clamped, because the backward pass takes them from its caller.
  void locate(const Head& head) {
    count_ = head.n_top;
    masked_ = head.p.masked;
    for (int i = 0; i < count_; ++i)
      positions[i] = clamp_index(head.selected[i], 0, head.q_len - 1);
  }

  void load(const Head& head) {
    locate(head);
    gather(scaled, head.q);
    for (int i = 0; i < count_; ++i) {
      scale_row(scaled[i], scaled[i], head.p.scale, scaled.width);
      if (dropout_states) dropout_states[i] = dropout_row_state(head.p, head.index, positions[i]);
    }
  }

  void gather(View to, Rows from) const {
    gather_rows(to, from, count_, [this](int i) { return positions[i]; });
  }

  // Which of them lie at these positions.
  Span within(Span rows) const { return {count_before(rows.begin), count_before(rows.end)}; }

  // Bit r is set if row r of this block is one of them.
  uint64_t bits_within(Span block) const {
    uint64_t bits = 0;
    const Span top = within(block);
    for (int i = top.begin; i < top.end; ++i)
      bits |= uint64_t{1} << ((positions[i] - block.begin) & 63);
    return bits;
  }

  // Which of them see any of these keys.
  Span seeing(Span keys) const { return {masked_ ? count_before(keys.begin) : 0, count_}; }

  // Row i of `to` is for query i.
  void logits(View to, View k_transposed, Span keys, int depth, Lookahead& ahead) const {
    const Span top = seeing(keys);
    multiply(to.from(top.begin), kNothing, scaled.from(top.begin), k_transposed,
             {top.size(), keys.size(), depth}, ahead);
    for (int i = top.begin; i < top.end; ++i) {
      const int end = masked_ ? min(keys.end, positions[i] + 1) : keys.end;
      if (end < keys.begin + kBlock) hide_keys(to[i], end - keys.begin, keys.size());
    }
  }

  Buffer<int> positions;
  Buffer<uint32_t> dropout_states;
  Matrix scaled;

 private:
  int count_before(int position) const {
    int count = 0;
    for (int i = 0; i < count_; ++i) count += positions[i] < position;
    return count;
  }

  int count_ = 0;
  bool masked_ = false;
};

}  // namespace
}  // namespace informer::cpu
