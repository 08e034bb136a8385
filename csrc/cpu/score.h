// Sample and score: M[i] = max_j(q_i . k_j) - sum_j(q_i . k_j) / Lk, with queries along the lanes.
#pragma once

#include "head.h"
#include "product.h"
#include "sampler.h"

namespace informer::cpu {
namespace {

struct Score {
  Vec largest = splat(-kInfinity), sum = {};

  INFORMER_INLINE void include(Vec dots) {
    largest = max(dots, largest);
    sum += dots;
  }

  // A NaN that the maximum passed over is still in the sum.
  Vec value(int k_len) const { return largest - sum / float(k_len); }
};

// With one sample for all queries, the dot products are a small matrix product.
class SharedSampleScorer {
 public:
  explicit SharedSampleScorer(const Problem& p)
      : sample_(min(p.full.n_sample, kTile), p.qk_dim),
        q_transposed_(whole_vectors(p.qk_dim), kBlock),
        dots_(min(p.full.n_sample, kTile), kBlock) {}

  void score(const Head& head, float* scores, Lookahead& ahead) {
    const Span queries = head.queries;
    for (int first = queries.begin; first < queries.end; first += kBlock) {
      const Rows block = head.q[queries.cut(first)];
      const int vectors = ceil_div(block.count, kLanes);
      ahead.request(head.q[queries.cut(first + kBlock)]);
      load_transposed(q_transposed_, block);
      Score block_scores[kBlock / kLanes];
      for (int tile = 0; tile < head.n_sample; tile += kTile) {
        const int count = min(kTile, head.n_sample - tile);
        if (first == queries.begin || head.n_sample > kTile) gather(head, tile, count);
        multiply(dots_, Write::kAssign, sample_, q_transposed_, {count, block.count, block.width},
                 ahead);
        for (int v = 0; v < vectors; ++v) {
          Score score = block_scores[v];
          for (int j = 0; j < count; ++j) score.include(vec(dots_[j] + v * kLanes));
          block_scores[v] = score;
        }
      }
      for (int v = 0; v < vectors; ++v) {
        vec(scores + first + v * kLanes) = block_scores[v].value(head.k_len);
      }
    }
  }

 private:
  static constexpr int kTile = 60;  // sampled keys at a time

  void gather(const Head& head, int first, int count) {
    gather_rows(sample_, head.k, count,
                [&](int j) { return shared_sample_key(head.p, first + j, head.k_len); });
  }

  Matrix sample_, q_transposed_, dots_;
};

// With a sample for each query, every dot product reads its own row of K from the cache.
class PerQueryScorer {
 public:
  PerQueryScorer(const Problem& p, int threads)
      : q_(kLanes, p.qk_dim),
        products_(kKeysAtOnce * kLanes, kLanes),
        dense_k_(affords_copy(p, threads) ? int64_t{p.full.k_len} * p.qk_dim * element_size(p.dtype)
                                          : 0) {}

  void score(const Head& head, float* scores, Lookahead& ahead) {
    const Rows k = dense_keys(head.k);
    const int n_sample = head.p.full.n_sample;
    for (int first = head.queries.begin; first < head.queries.end; first += kLanes) {
      const Span queries = head.queries.cut(first, kLanes);
      ahead.request(head.q[head.queries.cut(first + kLanes, kLanes)]);
      load_rows(q_, head.q[queries]);
      if (queries.size() < kLanes) products_.clear(kKeysAtOnce * kLanes);
      Score score;
      for (int tile = 0; tile < n_sample; tile += kKeysAtOnce) {
        const int count = min(kKeysAtOnce, n_sample - tile);
        const int64_t* sample = head.p.sample_index + int64_t{first} * n_sample + tile;
        with_elements(k.dtype, [&](auto elements) {
          for (int c = 0; c < k.width; c += kPanel * kLanes) {
            with_constant<kPanel>(ceil_div(k.width - c, kLanes), [&](auto vectors) {
              multiply_panel<decltype(elements), decltype(vectors)::value>(
                  k, c, sample, n_sample, queries.size(), count, ahead.current());
            });
          }
        });
        for (int j = 0; j < count; ++j) {
          Vec products[kLanes];
          INFORMER_UNROLL
          for (int i = 0; i < kLanes; ++i) products[i] = vec(products_[j * kLanes + i]);
          score.include(sum_each(products));
        }
      }
      vec(scores + first) = score.value(head.k_len);
    }
  }

 private:
  static constexpr int kKeysAtOnce = 20;
  static constexpr int kPanel = 8;  // vectors of a query held in registers
  // The threads' copies of K may take one part in this many of the output's size.
  static constexpr int kOutputPerCopy = 16;

  static bool affords_copy(const Problem& p, int threads) {
    const double output = double(p.batch) * p.heads * p.full.q_len * p.v_dim;
    return p.k.row_stride > p.qk_dim &&
           double(threads) * p.full.k_len * p.qk_dim * kOutputPerCopy <= output;
  }

  // Strided rows share a few cache sets, so far fewer of them stay cached.
  Rows dense_keys(Rows k) {
    if (!dense_k_) return k;
    const Rows dense{dense_k_, k.row_bytes(), k.count, k.width, k.dtype};
    for (int r = 0; r < k.count; ++r) std::memcpy(dense[r], k[r], k.row_bytes());
    return dense;
  }

  // Adds some columns' share of each dot product to products_, not yet summed over lanes.
  template <typename Elements, int kVectors>
  void multiply_panel(Rows k, int column, const int64_t* sample, int n_sample, int queries,
                      int count, Stream& prefetch) {
    for (int i = 0; i < queries; ++i, sample += n_sample) {
      prefetch.fetch_row();
      Vec query[kVectors];
      INFORMER_UNROLL
      for (int v = 0; v < kVectors; ++v) query[v] = vec(q_[i] + column + v * kLanes);
      float* product = products_[i];
      for (int j = 0; j < count; ++j, product += kLanes * kLanes) {
        const char* key = k[min<uint64_t>(sample[j], k.count - 1)] + column * Elements::kSize;
        Vec sum = column ? vec(product) : Vec{};
        INFORMER_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int width = v + 1 < kVectors ? kVectors * kLanes : k.width - column;
          sum += query[v] * Elements::load(key, v * kLanes, width);
        }
        vec(product) = sum;
      }
    }
  }

  Matrix q_, products_;
  Buffer<char> dense_k_;
};

}  // namespace
}  // namespace informer::cpu
