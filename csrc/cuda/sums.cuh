// The sums behind the fill and its gradient, as products with rows of ones or with a triangle.
#pragma once

#include "cuda/block.cuh"

namespace informer::cuda {

struct Ones {
  INFORMER_DEVICE float operator()(int) const { return 1; }
};

// after = before + scale * (sum over r of weight_of(r) * row r). A warp takes one quarter of the
// columns, so `after` may be `before`, and calls need no barrier between them.
template <typename T, int kWidth, typename WeightOf>
INFORMER_DEVICE void add_column_sums(Tile<T, kWidth> tile, WeightOf weight_of, float scale,
                                     const float* before, float* after,
                                     int quarter = warp_index()) {
  constexpr int kOwned = kWidth / kWarps < 16 ? 16 : kWidth / kWarps;
  const int own = unhoisted(quarter) * kOwned;
  if (own >= kWidth) return;
  Fragment<kOwned> sums;
#pragma unroll(sizeof(T) == 2 ? 4 : 1)
  for (int first = 0; first < kTileRows; first += 16) {
    Fragment<16> weights;
    weights.each([&](float& weight, int half, int r) { weight = half ? 0 : weight_of(first + r); });
    add_weighted_rows<Exact<T>>(sums, weights, tile.from_row(first).from_column(own));
  }
  if (lane_row(0) != 0) return;
  sums.each([&](float sum, int half, int column) {
    if (half == 0) after[own + column] = before[own + column] + scale * sum;
  });
}

// Sets the block's sums to the total of what the head's blocks `begin` to `end` published.
template <typename T, int kWidth>
INFORMER_DEVICE void start_sums(const Block<T, kWidth>& block, int begin, int end) {
  if (thread_index() >= kWidth) return;
  float total = 0;
#pragma unroll 8
  for (int other = begin; other < end; ++other) total += block.part_sums(other)[thread_index()];
  block.shared.sums[0][thread_index()] = total;
}

template <typename T, int kWidth>
INFORMER_DEVICE void publish_sums(const Block<T, kWidth>& block) {
  if (thread_index() >= kWidth) return;
  block.part_sums(block.split)[thread_index()] = block.shared.sums[0][thread_index()];
}

// For each of the warp's rows, `carry` plus `scale` times the weighted sum of the tile's rows up to
// it or, with kFromEnd, from it on.
template <bool kFromEnd, typename T, int kWidth, typename WeightOf>
INFORMER_DEVICE Fragment<kWidth> running_sums(Tile<T, kWidth> tile, WeightOf weight_of, float scale,
                                              const float* carry) {
  const int own = unhoisted(warp_index()) * kWarpRows;
  Fragment<kWidth> sums;
#pragma unroll 1
  for (int first = kFromEnd ? own : 0; first < (kFromEnd ? kTileRows : own + 16); first += 16) {
    Fragment<16> weights;
    weights.each([&](float& weight, int half, int r) {
      const int distance = first + r - own - lane_row(half);
      weight = weight_of(first + r);
      if (kFromEnd ? distance < 0 : distance > 0) weight = 0;
    });
    add_weighted_rows<Exact<T>>(sums, weights, tile.from_row(first));
  }
  sums.each([&](float& sum, int, int column) { sum = sum * scale + carry[column]; });
  return sums;
}

// Writes `value_of(column)` to every row of `span` whose weight is not zero.
template <int kWidth, typename T, typename ValueOf>
INFORMER_DEVICE void broadcast_row(const Rows<T>& out, Span span, const float* weights,
                                   ValueOf value_of) {
  constexpr int kRowVectors = kWidth / kPerVector<T>;
  const int column = thread_index() % kRowVectors * kPerVector<T>;
  const Vector vector = make_vector<T>([&](int i) { return value_of(column + i); });
  constexpr int kRowsAtOnce = kThreads / kRowVectors;
#pragma unroll 1
  for (int tile = 0; tile < span.tiles(); ++tile) {
    repeat<kTileRows / kRowsAtOnce>(out.regular(), [&](int i) {
      const int r = i * kRowsAtOnce + thread_index() / kRowVectors;
      out.store(weights[tile * kTileRows + r] == 0 ? -1 : span.tile_begin(tile) + r, column,
                vector);
    });
  }
}

}  // namespace informer::cuda
