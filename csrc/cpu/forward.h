// The forward pass of one head: sample and score, select, attend, fill. It reads Q, K and V once, a
// block at a time, and writes the output once, apart from the selected rows. Each step takes a work
// item and the slot of Shared that holds its head; launch.h splits the work.
#pragma once

#include "fill.h"
#include "score.h"
#include "select.h"
#include "top_queries.h"

namespace informer::cpu {
namespace {

class Forward {
 public:
  // What outlives a step, for `slots` heads. All but the scores are kept for each part.
  struct Shared {
    Shared(const Problem& p, int64_t slots, int parts)
        : scores(slots, p.full.q_len),
          v_sums(slots * parts, p.v_dim),
          weighted(slots * parts * p.full.n_top, p.v_dim),
          softmax(slots * parts * p.full.n_top) {}

    Matrix scores, v_sums, weighted;
    Buffer<RunningSoftmax> softmax;
  };

  Forward(const Problem& p, Shared& shared, int threads)
      : p_(p),
        shared_(shared),
        ahead_(prefetch_period(p)),
        shared_sample_(p),
        per_query_(p, threads),
        top_(p),
        k_transposed_(whole_vectors(p.qk_dim), kBlock),
        v_(kBlock, p.v_dim),
        weights_(p.full.n_top, kBlock),
        row_(1, p.v_dim) {}

  void score(const Head& head, int64_t slot) {
    ahead_.request(head.v[head.keys.cut(head.keys.begin)]);
    ahead_.request(head.k[head.keys.cut(head.keys.begin)]);
    if (p_.per_query) {
      per_query_.score(head, shared_.scores[slot], ahead_);
    } else {
      shared_sample_.score(head, shared_.scores[slot], ahead_);
    }
    // Later parts start their running sums from this one's total.
    if (p_.masked && head.part + 1 < head.parts) {
      const View v_sum = shared_.v_sums.from(slot * head.parts + head.part);
      v_sum.clear(1);
      for (int first = head.keys.begin; first < head.keys.end; first += kBlock) {
        const Rows block = head.v[head.keys.cut(first)];
        add_column_sums(v_sum.data, readable(block, v_), block.count);
      }
    }
  }

  void select(const Head& head, int64_t slot) {
    if (head.part == 0) select_top(shared_.scores[slot], head.q_len, head.n_top, head.selected);
  }

  // Also sums V while it is at hand and, when masked, fills with the running sums.
  void attend(const Head& head, int64_t slot) {
    const int64_t own = slot * head.parts + head.part;
    const View weighted = shared_.weighted.from(own * p_.full.n_top);
    RunningSoftmax* softmax = shared_.softmax + own * p_.full.n_top;
    top_.load(head);
    weighted.clear(head.n_top);
    for (int i = 0; i < head.n_top; ++i) softmax[i] = {};
    const View v_sum = p_.masked ? row_ : shared_.v_sums.from(own);
    sum_parts(v_sum, shared_.v_sums.from(slot * head.parts), {0, p_.masked ? head.part : 0}, 1);

    const Head next = head.following();
    for (int first = head.keys.begin; first < head.keys.end; first += kBlock) {
      const Span keys = head.keys.cut(first);
      look_ahead(head, next, keys);
      const View v = attend_block(head, keys, softmax, weighted);
      if (p_.masked) {
        write_rows(head.out[keys], v_, [&](View out) {
          accumulate_rows(out, v_sum.data, v, keys.size(), Direction::kDown);
          if (p_.mean_fill) divide_by_row_numbers(out, keys);
        });
      } else {
        add_column_sums(v_sum.data, v, keys.size());
      }
    }
  }

  void fill(const Head& head, int64_t slot) {
    if (!p_.masked) {
      sum_parts(row_, shared_.v_sums.from(slot * head.parts), {0, head.parts}, 1.0f / head.k_len);
      store_repeated(head.out[head.queries], row_.data);
    }
    top_.locate(head);
    const Span rows = top_.within(head.queries);
    for (int i = rows.begin; i < rows.end; ++i) {
      head.lse[i] = merge_parts(slot * head.parts * p_.full.n_top + i, head.parts);
      store_rows(head.out.row(top_.positions[i]), row_);
    }
  }

  static void clear_padding(const Head& head) {
    clear_rows(head.query_rows(head.p.out, head.p.v_dim), head.q_len);
    for (int i = head.n_top; i < head.p.full.n_top; ++i) head.selected[i] = -1, head.lse[i] = {};
  }

  static constexpr void (Forward::* kSteps[])(const Head&, int64_t) = {
      &Forward::score, &Forward::select, &Forward::attend, &Forward::fill};

 private:
  // Least urgent first.
  void look_ahead(const Head& head, const Head& next, Span keys) {
    const Span coming = head.keys.cut(keys.begin + kBlock);
    if (p_.per_query || keys.begin == 0) ahead_.request(next.k[keys]);
    if (coming.size() == 0) ahead_.request(next.q[Span{0, kBlock}]);
    ahead_.request(head.out[keys]);
    ahead_.request(head.v[coming]);
    ahead_.request(head.k[coming]);
  }

  // Returns the block of V.
  View attend_block(const Head& head, Span keys, RunningSoftmax* softmax, View weighted) {
    const Span top = top_.seeing(keys);
    if (top.size()) load_transposed(k_transposed_, head.k[keys]);
    top_.logits(weights_, k_transposed_, keys, p_.qk_dim, ahead_);
    for (int i = top.begin; i < top.end; ++i) {
      softmax[i].advance(weights_[i], keys.size(), weighted[i], weighted.width);
      if (!p_.drop_threshold) continue;
      for (int c = 0; c < keys.size(); c += kLanes) {
        vec(weights_[i] + c) *= dropout_factors(p_, top_.dropout_states[i], keys.begin + c);
      }
    }
    const View v = readable(head.v[keys], v_), sums = weighted.from(top.begin);
    multiply(sums, sums, weights_.from(top.begin), v, {top.size(), p_.v_dim, keys.size()}, ahead_);
    return v;
  }

  // Leaves a selected query's output in row_.
  Normaliser merge_parts(int64_t first, int parts) {
    const int64_t step = p_.full.n_top, end = first + parts * step;
    float offset = -kInfinity, sum = 0;
    for (int64_t i = first; i < end; i += step) offset = max(offset, shared_.softmax[i].offset);
    row_.clear(1);
    for (int64_t i = first; i < end; i += step) {
      const float factor = shared_.softmax[i].factor_to(offset);
      sum += factor * sum_lanes(shared_.softmax[i].sums);
      add_row(row_.data, shared_.weighted[i], factor, row_.width);
    }
    scale_row(row_.data, row_.data, 1 / sum, row_.width);
    return {offset, 1 / sum};
  }

  const Problem& p_;
  Shared& shared_;
  Lookahead ahead_;
  SharedSampleScorer shared_sample_;
  PerQueryScorer per_query_;
  TopQueries top_;
  Matrix k_transposed_, v_, weights_, row_;
};

}  // namespace
}  // namespace informer::cpu
