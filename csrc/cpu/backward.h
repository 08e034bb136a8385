// The backward pass of one head. It reads dO, K and V once, a block at a time, recomputes the
// selected rows' weights P, and writes each gradient once, apart from dQ's selected rows:
//
//   dS = P * (dO V^T - rowsum(dO * O))    dQ = scale dS K    dK = scale dS^T Q
//   dV = P^T dO + the gradient of the fill
#pragma once

#include "fill.h"
#include "top_queries.h"

namespace informer::cpu {
namespace {

class Backward {
 public:
  // What outlives a step, for each part of `slots` heads.
  struct Shared {
    Shared(const Problem& p, int64_t slots, int parts)
        : fill_sums(slots * parts, p.v_dim), grad_q(slots * parts * p.full.n_top, p.qk_dim) {}

    Matrix fill_sums, grad_q;
  };

  Backward(const Problem& p, Shared& shared, int /*threads*/, const Gradients& grads)
      : p_(p),
        grads_(grads),
        shared_(shared),
        top_(p),
        deltas_(p.full.n_top),
        grad_top_(p.full.n_top, p.v_dim),
        transposed_(whole_vectors(max(p.qk_dim, p.v_dim)), kBlock),
        k_(kBlock, p.qk_dim),
        grad_k_(kBlock, p.qk_dim),
        grad_v_(kBlock, p.v_dim),
        weights_(min(p.full.n_top, kTile), kBlock),
        grad_logits_(min(p.full.n_top, kTile), kBlock),
        fill_(1, p.v_dim),
        row_(1, max(p.qk_dim, p.v_dim)) {}

  // When masked, the running sum goes up from the last row, and only earlier parts need a total.
  void sum_fill(const Head& head, int64_t slot) {
    if (p_.masked && head.part == 0) return;
    const View sum = shared_.fill_sums.from(slot * head.parts + head.part);
    top_.locate(head);
    sum.clear(1);
    for (int first = head.queries.begin; first < head.queries.end; first += kBlock) {
      const Span rows = head.queries.cut(first);
      load_fill_gradient(head, rows);
      add_column_sums(sum.data, grad_v_, rows.size());
    }
  }

  void attend(const Head& head, int64_t slot) {
    const View grad_q = shared_.grad_q.from((slot * head.parts + head.part) * p_.full.n_top);
    const Rows grad_k = head.rows(grads_.k, head.k_len, p_.qk_dim);
    const Rows grad_v = head.rows(grads_.v, head.k_len, p_.v_dim);
    load_top(head);
    grad_q.clear(head.n_top);
    sum_parts(fill_, shared_.fill_sums.from(slot * head.parts),
              {p_.masked ? head.part + 1 : 0, head.parts}, p_.masked ? 1 : 1.0f / head.k_len);

    for (int block = ceil_div(head.keys.size(), kBlock) - 1; block >= 0; --block) {
      const int first = head.keys.begin + block * kBlock;
      const Span keys = head.keys.cut(first), coming = head.keys.cut(first - kBlock);
      const Span rows = top_.seeing(keys);
      if (p_.masked) ahead_.request(grad_out(head)[coming]);
      ahead_.request(head.v[coming]);
      ahead_.request(head.k[coming]);
      ahead_.request(grad_v[keys]);
      ahead_.request(grad_k[keys]);
      if (p_.masked) {
        load_fill_gradient(head, keys);
        accumulate_rows(fill_.data, grad_v_, keys.size(), Direction::kUp);
      } else {
        for (int r = 0; r < keys.size(); ++r) scale_row(grad_v_[r], fill_.data, 1, fill_.width);
      }
      if (rows.size() == 0) grad_k_.clear(keys.size());
      for (int row = rows.begin; row < rows.end; row += kTile) {
        const Write write = row == rows.begin ? Write::kAssign : Write::kAdd;
        attend_tile(head, rows.cut(row, kTile), keys, grad_q, write);
      }
      store_rows(grad_k[keys], grad_k_);
      store_rows(grad_v[keys], grad_v_);
    }
  }

  void write_grad_q(const Head& head, int64_t slot) {
    const Rows grad_q = head.rows(grads_.q, head.q_len, p_.qk_dim);
    row_.clear(1);
    store_repeated(grad_q[head.queries], row_.data);
    top_.locate(head);
    const Span rows = top_.within(head.queries);
    for (int i = rows.begin; i < rows.end; ++i) {
      row_.clear(1);
      for (int part = 0; part < head.parts; ++part) {
        const float* partial = shared_.grad_q[(slot * head.parts + part) * p_.full.n_top + i];
        add_row(row_.data, partial, p_.scale, shared_.grad_q.width);
      }
      store_rows(grad_q.row(top_.positions[i]), row_);
    }
  }

  static constexpr void (Backward::* kSteps[])(const Head&, int64_t) = {
      &Backward::sum_fill, &Backward::attend, &Backward::write_grad_q};

 private:
  Rows grad_out(const Head& head) const { return head.rows(grads_.out, head.q_len, p_.v_dim); }

  // Leaves in grad_v_ the gradient that these rows pass to the sums that filled them.
  void load_fill_gradient(const Head& head, Span rows) {
    load_rows(grad_v_, grad_out(head)[rows]);
    const Span selected = top_.within(rows);
    for (int i = selected.begin; i < selected.end; ++i) {
      if (rows.contains(top_.positions[i])) grad_v_.from(top_.positions[i] - rows.begin).clear(1);
    }
    if (p_.mean_fill) divide_by_row_numbers(grad_v_, rows);
  }

  void load_top(const Head& head) {
    top_.load(head);
    gather_rows(grad_top_, grad_out(head), &top_.positions[0], head.n_top);
    for (int i = 0; i < head.n_top; ++i) {
      load_rows(row_, head.out.row(top_.positions[i]));
      Vec dot = {};
      for (int c = 0; c < p_.v_dim; c += kLanes) dot += vec(row_.data + c) * vec(grad_top_[i] + c);
      deltas_[i] = sum_lanes(dot);
    }
  }

  void attend_tile(const Head& head, Span tile, Span keys, View grad_q, Write write_grad_k) {
    const int rows = tile.size(), count = keys.size();
    const View grad_top = grad_top_.from(tile.begin), q_top = top_.scaled.from(tile.begin);
    load_transposed(transposed_, head.v[keys]);
    multiply(grad_logits_, Write::kAssign, grad_top, transposed_, {rows, count, p_.v_dim}, ahead_);
    load_transposed(transposed_, head.k[keys]);
    top_.logits(weights_, tile, transposed_, keys, p_.qk_dim, ahead_);
    for (int i = tile.begin; i < tile.end; ++i)
      differentiate_softmax(head, i, i - tile.begin, keys);
    load_rows(k_, head.k[keys]);
    multiply(grad_q.from(tile.begin), Write::kAdd, grad_logits_, k_, {rows, p_.qk_dim, count},
             ahead_);
    multiply(grad_k_, write_grad_k, transposed(grad_logits_), q_top, {count, p_.qk_dim, rows},
             ahead_);
    multiply(grad_v_, Write::kAdd, transposed(weights_), grad_top, {count, p_.v_dim, rows}, ahead_);
  }

  // In place: logits become weights, and the weights' gradient becomes the logits'.
  INFORMER_INLINE void differentiate_softmax(const Head& head, int query, int row, Span keys) {
    const float lse = head.lse[query], delta = deltas_[query];
    float *weights = weights_[row], *grads = grad_logits_[row];
    for (int c = 0; c < keys.size(); c += kLanes) {
      const Vec softmax = exp(vec(weights + c) - lse);
      const Vec factors = p_.drop_threshold
                              ? dropout_factors(p_, top_.dropout_states[query], keys.begin + c)
                              : splat(1);
      vec(weights + c) = softmax * factors;
      vec(grads + c) = softmax * (vec(grads + c) * factors - delta);
    }
  }

  const Problem& p_;
  const Gradients& grads_;
  Shared& shared_;
  Lookahead ahead_;
  TopQueries top_;
  Buffer<float> deltas_;
  Matrix grad_top_, transposed_, k_, grad_k_, grad_v_, weights_, grad_logits_, fill_, row_;
};

}  // namespace
}  // namespace informer::cpu
