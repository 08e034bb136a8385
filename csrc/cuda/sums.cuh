// The sums behind the fill and its gradient, as products with rows of ones or with a triangle.
#pragma once

#include "cuda/block.cuh"

namespace informer::cuda {

// Weighted column sums of a series of tiles. Each warp keeps its own columns.
template <typename T, int kWidth>
struct ColumnSums {
  static constexpr int kOwned = kWidth / kWarps < 16 ? 16 : kWidth / kWarps;

  float totals[kOwned / 8][2] = {};

  INFORMER_DEVICE static int first_column() { return warp_index() * kOwned; }

  // Adds `scale` times the sum over r of `weight_of(r)` times row r.
  template <typename WeightOf>
  INFORMER_DEVICE void add(Tile<T, kWidth> tile, WeightOf weight_of, float scale) {
    if (first_column() >= kWidth) return;
    Fragment<kOwned> sums;
#pragma unroll(sizeof(T) == 2 ? 4 : 1)
    for (int first = 0; first < kTileRows; first += 16) {
      Fragment<16> weights;
      weights.each(
          [&](float& weight, int half, int r) { weight = half ? 0 : weight_of(first + r); });
      add_weighted_rows<Exact<T>>(sums, weights, Tile<T, kWidth>{tile.at(first, first_column())});
    }
#pragma unroll
    for (int n = 0; n < kOwned / 8; ++n) {
      totals[n][0] += scale * sums.cells[n][0];
      totals[n][1] += scale * sums.cells[n][1];
    }
  }

  INFORMER_DEVICE void add(Tile<T, kWidth> tile) {
    add(tile, [](int) { return 1.0f; }, 1);
  }

  // Adds the sums that the head's blocks `begin` to `end` left in the workspace.
  INFORMER_DEVICE void add_parts(const Block<T, kWidth>& block, int begin, int end) {
    if (first_column() >= kWidth) return;
#pragma unroll 8
    for (int other = begin; other < end; ++other) {
      each([&](float& total, int column) { total += block.part_sums(other)[column]; });
    }
  }

  INFORMER_DEVICE void write(float* out) {
    if (first_column() >= kWidth || lane_row(0) != 0) return;
    each([&](float total, int column) { out[column] = total; });
  }

  template <typename Visit>
  INFORMER_DEVICE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwned / 4; ++i) {
      visit(totals[i / 2][i % 2], first_column() + i / 2 * 8 + lane_column() + i % 2);
    }
  }
};

// For each of the warp's rows, `carry` plus `scale` times the weighted sum of the tile's rows up to
// it or, with kFromEnd, from it on.
template <bool kFromEnd, typename T, int kWidth, typename WeightOf>
INFORMER_DEVICE Fragment<kWidth> running_sums(Tile<T, kWidth> tile, WeightOf weight_of, float scale,
                                              const float* carry) {
  const int own = warp_index() * kWarpRows;
  Fragment<kWidth> sums;
#pragma unroll 1
  for (int first = kFromEnd ? own : 0; first < (kFromEnd ? kTileRows : own + 16); first += 16) {
    Fragment<16> weights;
    weights.each([&](float& weight, int half, int r) {
      const int distance = first + r - own - lane_row(half);
      weight = (kFromEnd ? distance >= 0 : distance <= 0) ? weight_of(first + r) : 0;
    });
    add_weighted_rows<Exact<T>>(sums, weights, tile.from_row(first));
  }
  sums.each([&](float& sum, int, int column) { sum = sum * scale + carry[column]; });
  return sums;
}

// Writes `value_of(column)` to every row of `span` whose flag is clear.
template <int kWidth, typename T, typename ValueOf>
INFORMER_DEVICE void broadcast_row(const Rows<T>& out, Span span, const uint8_t* flags,
                                   ValueOf value_of) {
  constexpr int kRowVectors = kWidth / kPerVector<T>;
  const int column = thread_index() % kRowVectors * kPerVector<T>;
  Vector vector;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    if constexpr (sizeof(T) == 2) {
      vector.words[w] = pack<T>(value_of(column + 2 * w), value_of(column + 2 * w + 1));
    } else {
      vector.words[w] = to_bits(value_of(column + w));
    }
  }
#pragma unroll 4
  for (int r = thread_index() / kRowVectors; r < span.end - span.begin;
       r += kThreads / kRowVectors) {
    if (!flags[r]) out.store(span.begin + r, column, vector);
  }
}

}  // namespace informer::cuda
