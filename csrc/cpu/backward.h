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

// What a row of dS sums to, which is zero but for rounding, and a key that has much of its weight.
struct Residual {
  Vec sums = {};
  Ints keys = {};  // the largest lane counts
};

class Backward {
 public:
  // What outlives a step, for each part of `slots` heads.
  struct Shared {
    Shared(const Problem& p, int64_t slots, int parts)
        : fill_sums(slots * parts, p.v_dim),
          grad_q(slots * parts * p.full.n_top, p.qk_dim),
          residuals(slots * parts * p.full.n_top) {}

    Matrix fill_sums, grad_q;
    Buffer<Residual> residuals;
  };

  Backward(const Problem& p, Shared& shared, int /*threads*/, const Gradients& grads)
      : p_(p),
        grads_(grads),
        shared_(shared),
        ahead_(prefetch_period(p)),
        top_(p),
        deltas_(p.full.n_top),
        grad_top_(p.full.n_top, p.v_dim),
        block_(kBlock * whole_vectors(max(p.qk_dim, p.v_dim))),
        weights_(p.full.n_top, kBlock),
        grad_logits_(p.full.n_top, kBlock),
        fill_(1, p.v_dim),
        row_(1, max(p.qk_dim, p.v_dim)),
        zeros_(1, p.qk_dim) {
    zeros_.clear(1);
  }

  // When masked, attend() sums as it goes, and only earlier parts need this one's total.
  void sum_fill(const Head& head, int64_t slot) {
    if (p_.masked && head.part == 0) return;
    const View sum = shared_.fill_sums.from(slot * head.parts + head.part);
    top_.locate(head);
    sum.clear(1);
    for (int first = head.queries.begin; first < head.queries.end; first += kBlock) {
      const Span rows = head.queries.cut(first);
      if (p_.mean_fill) {
        add_column_sums(sum.data, load_fill_gradient(head, rows), rows.size());
      } else {
        const View grads = readable(grads_of(head).out[rows], block(p_.v_dim));
        add_column_sums(sum.data, grads, rows.size(), top_.bits_within(rows));
      }
    }
  }

  // From the last block to the first, as the masked fill's gradient is a running sum upwards.
  void attend(const Head& head, int64_t slot) {
    const int64_t own = (slot * head.parts + head.part) * p_.full.n_top;
    const View grad_q = shared_.grad_q.from(own);
    Residual* residuals = shared_.residuals + own;
    const Head next = head.following();
    load_top(head);
    grad_q.clear(head.n_top);
    for (int i = 0; i < head.n_top; ++i) residuals[i] = {};
    sum_parts(fill_, shared_.fill_sums.from(slot * head.parts),
              {p_.masked ? head.part + 1 : 0, head.parts}, p_.masked ? 1 : 1.0f / head.k_len);

    for (int block = ceil_div(head.keys.size(), kBlock) - 1; block >= 0; --block) {
      const Span keys = head.keys.cut(head.keys.begin + block * kBlock);
      look_ahead(head, next, keys);
      differentiate_weights(head, keys, grad_q, residuals);
      write_grad_k(head, keys);
      // Zeroed here, where the products can prefetch for it.
      store_repeated(grads_of(head).q[keys], zeros_.data);
      write_grad_v(head, keys);
    }
  }

  void write_grad_q(const Head& head, int64_t slot) {
    const Rows grad_q = grads_of(head).q;
    // attend() has zeroed as many rows as there are keys.
    store_repeated(grad_q[head.queries.cut(head.k_len, head.q_len - head.k_len)], zeros_.data);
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
    // A half type would lose more by being rounded again.
    if (p_.dtype == DType::kFloat32) cancel_residuals(head, slot);
  }

  static void clear_padding(const Head& head, const Gradients& grads) {
    clear_rows(head.query_rows(grads.q, head.p.qk_dim), head.q_len);
    clear_rows(head.key_rows(grads.k, head.p.qk_dim), head.k_len);
    clear_rows(head.key_rows(grads.v, head.p.v_dim), head.k_len);
  }

  static constexpr void (Backward::* kSteps[])(const Head&, int64_t) = {
      &Backward::sum_fill, &Backward::attend, &Backward::write_grad_q};

 private:
  struct GradientRows {
    Rows out, q, k, v;
  };

  GradientRows grads_of(const Head& head) const {
    return {head.query_rows(grads_.out, p_.v_dim)[head.real_queries],
            head.query_rows(grads_.q, p_.qk_dim)[head.real_queries],
            head.key_rows(grads_.k, p_.qk_dim)[head.real_keys],
            head.key_rows(grads_.v, p_.v_dim)[head.real_keys]};
  }

  // Least urgent first.
  void look_ahead(const Head& head, const Head& next, Span keys) {
    const GradientRows grads = grads_of(head);
    const Span coming = head.keys.cut(keys.begin - kBlock);
    if (coming.size() == 0) {
      const Span last = next.keys.cut((next.k_len - 1) / kBlock * kBlock);
      ahead_.request(next.k[last]);
      ahead_.request(next.v[last]);
      ahead_.request(next.q, next.selected, next.n_top);
      ahead_.request(next.out, next.selected, next.n_top);
      if (p_.masked) ahead_.request(grads_of(next).out, next.selected, next.n_top);
    }
    ahead_.request(p_.masked ? grads.out[coming] : grads_of(next).out[keys]);
    ahead_.request(head.k[coming]);
    ahead_.request(head.v[coming]);
    ahead_.request(grads.v[keys]);
    ahead_.request(grads.q[keys]);
    ahead_.request(grads.k[keys]);
  }

  // One buffer holds each block in turn, so that it stays in the first-level cache.
  View block(int columns) const { return {block_, whole_vectors(columns)}; }

  // The gradient that these rows pass to the sums that filled them.
  View load_fill_gradient(const Head& head, Span rows) {
    const View grads = block(p_.v_dim);
    load_rows(grads, grads_of(head).out[rows]);
    const Span top = top_.within(rows);
    for (int i = top.begin; i < top.end; ++i) {
      if (rows.contains(top_.positions[i])) grads.from(top_.positions[i] - rows.begin).clear(1);
    }
    if (p_.mean_fill) divide_by_row_numbers(grads, rows);
    return grads;
  }

  void load_top(const Head& head) {
    top_.load(head);
    top_.gather(grad_top_, grads_of(head).out);
    for (int i = 0; i < head.n_top; ++i) {
      load_rows(row_, head.out.row(top_.positions[i]));
      Vec dot = {};
      for (int c = 0; c < p_.v_dim; c += kLanes) dot += vec(row_.data + c) * vec(grad_top_[i] + c);
      deltas_[i] = sum_lanes(dot);
    }
  }

  // Leaves P in weights_ and dS in grad_logits_, and adds these keys' share to dQ.
  void differentiate_weights(const Head& head, Span keys, View grad_q, Residual* residuals) {
    const Span top = top_.seeing(keys);
    if (top.size() == 0) return;
    const View grad_logits = grad_logits_.from(top.begin);
    load_transposed(block(kBlock), head.v[keys]);
    multiply(grad_logits, kNothing, grad_top_.from(top.begin), block(kBlock),
             {top.size(), keys.size(), p_.v_dim}, ahead_);
    load_transposed(block(kBlock), head.k[keys]);
    top_.logits(weights_, block(kBlock), keys, p_.qk_dim, ahead_);
    for (int i = top.begin; i < top.end; ++i) differentiate_softmax(head, i, keys, residuals[i]);
    const View k = readable(head.k[keys], block(p_.qk_dim)), sums = grad_q.from(top.begin);
    multiply(sums, sums, grad_logits, k, {top.size(), p_.qk_dim, keys.size()}, ahead_);
  }

  void write_grad_k(const Head& head, Span keys) {
    const Span top = top_.seeing(keys);
    write_rows(grads_of(head).k[keys], block(p_.qk_dim), [&](View grad_k) {
      multiply(grad_k, kNothing, transposed(grad_logits_.from(top.begin)),
               top_.scaled.from(top.begin), {keys.size(), p_.qk_dim, top.size()}, ahead_);
    });
  }

  void write_grad_v(const Head& head, Span keys) {
    const Span top = top_.seeing(keys);
    View from_fill{fill_.data, fill_.width, 0};
    if (p_.masked) {
      from_fill = load_fill_gradient(head, keys);
      accumulate_rows(from_fill, fill_.data, from_fill, keys.size(), Direction::kUp);
    }
    write_rows(grads_of(head).v[keys], block(p_.v_dim), [&](View grad_v) {
      multiply(grad_v, from_fill, transposed(weights_.from(top.begin)), grad_top_.from(top.begin),
               {keys.size(), p_.v_dim, top.size()}, ahead_);
    });
  }

  // In place: logits become weights, and the weights' gradient becomes the logits'.
  INFORMER_INLINE void differentiate_softmax(const Head& head, int query, Span keys,
                                             Residual& so_far) {
    const Normaliser row = head.lse[query];
    const float delta = deltas_[query], gate = is_saturated(row, p_.dtype) ? 0 : 1;
    float *weights = weights_[query], *grads = grad_logits_[query];
    Residual residual = so_far;
    for (int c = 0; c < keys.size(); c += kLanes) {
      const Vec logits = vec(weights + c), softmax = exp(logits - row.offset) * row.reciprocal;
      const Vec factors = p_.drop_threshold
                              ? dropout_factors(p_, top_.dropout_states[query], keys.begin + c)
                              : splat(1);
      vec(weights + c) = softmax * factors;
      residual.sums += vec(grads + c) = gate * softmax * (vec(grads + c) * factors - delta);
      residual.keys = logits == row.offset ? count_from(keys.begin + c) : residual.keys;
    }
    so_far = residual;
  }

  // Takes each residual out of its key's dS. Left in, it would be multiplied by whatever the keys
  // have in common, which in an unscaled series is far more than their differences.
  void cancel_residuals(const Head& head, int64_t slot) {
    const GradientRows grads = grads_of(head);
    for (int i = 0; i < head.n_top; ++i) {
      Residual all;
      for (int part = 0; part < head.parts; ++part) {
        const Residual& one = shared_.residuals[(slot * head.parts + part) * p_.full.n_top + i];
        all = {all.sums + one.sums, max(all.keys, one.keys)};
      }
      // Clamped, because the offset that found it comes from the caller.
      const int query = top_.positions[i], key = min(max_lane(all.keys), head.k_len - 1);
      const auto subtract = [&, factor = p_.scale * sum_lanes(all.sums)](char* from, char* row) {
        for (int c = 0; c < p_.qk_dim; ++c)
          reinterpret_cast<float*>(from)[c] -= factor * reinterpret_cast<float*>(row)[c];
      };
      if (head.queries.contains(query)) subtract(grads.q[query], head.k[key]);
      if (head.keys.contains(key)) subtract(grads.k[key], head.q[query]);
    }
  }

  const Problem& p_;
  const Gradients& grads_;
  Shared& shared_;
  Lookahead ahead_;
  TopQueries top_;
  Buffer<float> deltas_;
  Matrix grad_top_;
  Buffer<float> block_;
  Matrix weights_, grad_logits_, fill_, row_, zeros_;
};

}  // namespace
}  // namespace informer::cpu
