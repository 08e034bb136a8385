// Sample and score: M[i] = max_j(q_i . k_j) - sum_j(q_i . k_j) / Lk, with queries along the lanes.
#pragma once

#include "head.h"
#include "product.h"
#include "sampler.h"

namespace informer::cpu {
namespace {

struct Score {
  Vec largest = splat(-kInfinity), sum = {};

  INFORMER_INLINE void include(Vec maxima, Vec sums) {
    largest = max(maxima, largest);
    sum += sums;
  }

  INFORMER_INLINE void include(Vec dots) { include(dots, dots); }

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
        multiply(dots_, kNothing, sample_, q_transposed_, {count, block.count, block.width}, ahead);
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
      : products_(kTile, kLanes),
        dense_k_(affords_copy(p, threads) ? int64_t{p.full.k_len} * p.qk_dim * element_size(p.dtype)
                                          : 0) {}

  void score(const Head& head, float* scores, Lookahead& ahead) {
    const Rows k = dense_keys(head.k);
    products_.clear(kTile);
    with_elements(k.dtype, [&](auto elements) {
      with_constant<kPanel>(ceil_div(k.width, kLanes), [&](auto vectors) {
        score_queries<decltype(elements), vectors>(head, k, scores, ahead);
      });
    });
  }

 private:
  static constexpr int kTile = 64;  // sampled keys at a time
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

  template <typename Elements, int kVectors>
  void score_queries(const Head& head, Rows k, float* scores, Lookahead& ahead) {
    for (int first = head.queries.begin; first < head.queries.end; first += kLanes) {
      ahead.request(head.q[head.queries.cut(first + kLanes, kLanes)]);
      Vec maxima[kLanes] = {}, sums[kLanes] = {};
      for (int i = 0; i < head.queries.cut(first, kLanes).size(); ++i) {
        ahead.current().fetch_row();
        const Score by_lane = score_query<Elements, kVectors>(head, k, first + i);
        maxima[i] = by_lane.largest;
        sums[i] = by_lane.sum;
      }
      transpose(maxima);
      transpose(sums);
      Score score;
      for (int lane = 0; lane < kLanes; ++lane) score.include(maxima[lane], sums[lane]);
      vec(scores + first) = score.value(head.k_len);
    }
  }

  // Each lane of the result covers some of the query's sample.
  template <typename Elements, int kVectors>
  INFORMER_INLINE Score score_query(const Head& head, Rows k, int query) {
    const int n_sample = head.p.full.n_sample;
    const int64_t* sample = head.p.sample_index + int64_t{query} * n_sample;
    Score score;
    for (int tile = 0; tile < n_sample; tile += kTile) {
      const int count = min(kTile, n_sample - tile);
      multiply_lanes<Elements, kVectors>(head.q[query], k, sample + tile, count);
      for (int j = 0; j < count; j += kLanes) {
        Vec products[kLanes];
        INFORMER_UNROLL
        for (int i = 0; i < kLanes; ++i) products[i] = vec(products_.data + (j + i) * kLanes);
        const Vec dots = sum_each(products);
        const Ints sampled = count_from(j) < count;
        score.include(sampled ? dots : splat(-kInfinity), sampled ? dots : Vec{});
      }
    }
    return score;
  }

  // Row j of products_ becomes a vector whose lanes sum to the query's product with key j.
  template <typename Elements, int kVectors>
  INFORMER_INLINE void multiply_lanes(const char* q, Rows k, const int64_t* sample, int count) {
    Vec query[kVectors];
    const auto width = [&](int v) { return v + 1 < kVectors ? kVectors * kLanes : k.width; };
    INFORMER_UNROLL
    for (int v = 0; v < kVectors; ++v) query[v] = Elements::load(q, v * kLanes, width(v));
    float* products = products_.data;
    for (int j = 0; j < count; ++j) {
      // A call with a sample has no padding, so no order to look up.
      const char* key = k.data + clamp_index(sample[j], 0, k.count - 1) * k.stride;
      Vec sum = query[0] * Elements::load(key, 0, width(0));
      INFORMER_UNROLL
      for (int v = 1; v < kVectors; ++v)
        sum += query[v] * Elements::load(key, v * kLanes, width(v));
      if constexpr (kVectors == kPanel) {
        for (int c = kPanel * kLanes; c < k.width; c += kLanes) {
          sum += Elements::load(q, c, k.width) * Elements::load(key, c, k.width);
        }
      }
      vec(products + j * kLanes) = sum;
    }
  }

  Matrix products_;
  Buffer<char> dense_k_;
};

}  // namespace
}  // namespace informer::cpu
