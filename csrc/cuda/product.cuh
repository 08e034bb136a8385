// One warp's matrix products on tensor cores: 16 rows at a time, accumulated in float32.
#pragma once

#include "cuda/tile.cuh"

namespace informer::cuda {

// A lane holds two rows of a Fragment, `lane_row(0)` and `lane_row(1)`, and in each of them two
// adjacent columns of every eight. The four lanes of a quad share their rows.
INFORMER_DEVICE int lane_row(int half) { return lane_index() / 4 + 8 * half; }
INFORMER_DEVICE int lane_column() { return lane_index() % 4 * 2; }

INFORMER_DEVICE float quad_sum(float x) {
  x += shuffle(x, lane_index() ^ 1);
  return x + shuffle(x, lane_index() ^ 2);
}

INFORMER_DEVICE float quad_max(float x) {
  x = fmaxf(x, shuffle(x, lane_index() ^ 1));
  return fmaxf(x, shuffle(x, lane_index() ^ 2));
}

// 16 x kColumns floats, spread over a warp's registers.
template <int kColumns>
struct Fragment {
  float cells[kColumns / 8][4] = {};

  // Calls `visit(cell, half, column)` for each cell of this lane; its row is lane_row(half).
  template <typename Visit>
  INFORMER_DEVICE void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(cells[n][i], i / 2, 8 * n + lane_column() + i % 2);
    }
  }

  // The same, with the matching cell of `other` as the second argument.
  template <typename Visit>
  INFORMER_DEVICE void each_with(Fragment& other, Visit visit) {
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(cells[n][i], other.cells[n][i], i / 2, 8 * n + lane_column() + i % 2);
      }
    }
  }

  // Writes the cells to the first 16 rows and kColumns columns of `tile`.
  template <typename T, int kWidth>
  INFORMER_DEVICE void write(Tile<T, kWidth> tile) const {
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      store_pair(tile.at(lane_row(0), 8 * n + lane_column()), cells[n][0], cells[n][1]);
      store_pair(tile.at(lane_row(1), 8 * n + lane_column()), cells[n][2], cells[n][3]);
    }
  }

  // Writes row r to row `row_of(r)` of `out`. It passes through 16 rows of shared memory that only
  // this warp uses, so that global stores are whole Vectors.
  template <typename T, typename RowOf>
  INFORMER_DEVICE void store(Tile<T, kColumns> staging, const Rows<T>& out, RowOf row_of) const {
    constexpr int kRowVectors = Tile<T, kColumns>::kRowVectors;
    sync_warp();
    write(staging);
    sync_warp();
    const unsigned lane = unhoisted(lane_index());
    const int column = lane % kRowVectors * kPerVector<T>;
    repeat<kWarpRows * kRowVectors / 32, 4>(out.regular(), [&](int i) {
      const int r = i * (32 / kRowVectors) + lane / kRowVectors;
      const Vector vector = *reinterpret_cast<const Vector*>(staging.at(r, column));
      out.store(row_of(r), column, vector);
    });
  }
};

// Sums of rows are never rounded to TF32, whatever torch allows for matrix products.
template <typename T>
using Exact = std::conditional_t<kIs<T, TensorFloat32>, Float32, T>;

struct SplitFloat {
  uint32_t high, low;  // two TF32 numbers whose sum is the float to 22 bits

  INFORMER_DEVICE SplitFloat(uint32_t bits)
      : high((bits + 0x1000) & ~0x1FFFu), low(to_bits(from_bits(bits) - from_bits(high))) {}
};

// `mma` for any element type. With kSwapped, it adds its terms in the order that b . a would.
template <typename T, bool kSwapped = false>
INFORMER_DEVICE void multiply_words(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  if constexpr (kIs<T, Float32>) {
    const SplitFloat x[4] = {a[0], a[1], a[2], a[3]}, y0 = b0, y1 = b1;
    const uint32_t high[4] = {x[0].high, x[1].high, x[2].high, x[3].high};
    const uint32_t low[4] = {x[0].low, x[1].low, x[2].low, x[3].low};
    // Tensor cores truncate as they add, which would bias a long sum, so c is added outside them.
    float product[4] = {};
    if constexpr (!kSwapped) mma<T>(product, low, y0.high, y1.high);
    mma<T>(product, high, y0.low, y1.low);
    if constexpr (kSwapped) mma<T>(product, low, y0.high, y1.high);
    mma<T>(product, high, y0.high, y1.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] += product[i];
  } else if constexpr (kIs<T, TensorFloat32>) {
    const uint32_t rounded[4] = {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]),
                                 round_to_tf32(a[3])};
    mma<T>(c, rounded, round_to_tf32(b0), round_to_tf32(b1));
  } else {
    mma<T>(c, a, b0, b1);
  }
}

// The dot product of each of 16 rows of `a` with each of kColumns rows of `b`. With kSwapped, each
// has the bits that row_dots(b, a) gives it.
template <int kColumns, bool kSwapped = false, typename T, int kWidth>
INFORMER_DEVICE Fragment<kColumns> row_dots(Tile<T, kWidth> a, Tile<T, kWidth> b) {
  constexpr int kStep = kPerVector<T>;
  const unsigned lane = unhoisted(lane_index());
  Fragment<kColumns> dots;
#pragma unroll(sizeof(T) == 2 ? 4 : kWidth < 128 ? 2 : 1)
  for (int k = 0; k < kWidth; k += 2 * kStep) {
    uint32_t left[4];
    load_matrices<false>(left, a.at(lane % 16, k + lane / 16 * kStep));
#pragma unroll
    for (int n = 0; n < kColumns / 8; n += 2) {
      uint32_t right[4];
      load_matrices<false>(right, b.at(8 * n + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * kStep));
      multiply_words<T, kSwapped>(dots.cells[n], left, right[0], right[1]);
      multiply_words<T, kSwapped>(dots.cells[n + 1], left, right[2], right[3]);
    }
  }
  return dots;
}

// sums += left . rows, where `left` is a 16 x 16 operand of a half type.
template <int kColumns, typename T, int kWidth>
INFORMER_DEVICE void add_product(Fragment<kColumns>& sums, const uint32_t (&left)[4],
                                 Tile<T, kWidth> rows) {
  const unsigned lane = unhoisted(lane_index());
#pragma unroll
  for (int n = 0; n < kColumns / 8; n += 2) {
    uint32_t right[4];
    load_matrices<true>(right, rows.at(lane % 16, 8 * n + lane / 16 * 8));
    mma<T>(sums.cells[n], left, right[0], right[1]);
    mma<T>(sums.cells[n + 1], left, right[2], right[3]);
  }
}

// sums += weights . rows, over kCount rows and their first kColumns columns, multiplied as Math.
template <typename Math, int kColumns, int kCount, typename T, int kWidth>
INFORMER_DEVICE void add_weighted_rows(Fragment<kColumns>& sums, const Fragment<kCount>& weights,
                                       Tile<T, kWidth> rows) {
  if constexpr (sizeof(T) == 2) {
    const auto& w = weights.cells;
#pragma unroll
    for (int k = 0; k < kCount / 8; k += 2) {
      const uint32_t left[4] = {pack<T>(w[k][0], w[k][1]), pack<T>(w[k][2], w[k][3]),
                                pack<T>(w[k + 1][0], w[k + 1][1]),
                                pack<T>(w[k + 1][2], w[k + 1][3])};
      add_product(sums, left, rows.from_row(8 * k));
    }
  } else {
    const int column = unhoisted(lane_row(0));
    Fragment<kCount> rest = weights;
    // A wide row stays a loop, or the compiler would load and split all of it first, and spill.
#pragma unroll(kColumns > 64 ? 1 : kCount / 8)
    for (int first = 0; first < kCount; first += 8) {
      // A sum's order is free, so words t and t + 4 stand for the rows 2t and 2t + 1 whose weights
      // this lane already holds.
      const auto& own = rest.cells[0];
      const uint32_t left[4] = {to_bits(own[0]), to_bits(own[2]), to_bits(own[1]), to_bits(own[3])};
#pragma unroll
      for (int n = 0; n < kColumns / 8; ++n) {
        const T* right = rows.at(first + lane_column(), 8 * n + column);
        multiply_words<Math>(sums.cells[n], left, right[0].bits, right[rows.kStride].bits);
      }
#pragma unroll
      for (int i = 0; i < kCount / 2 - 4; ++i)
        rest.cells[i / 4][i % 4] = rest.cells[i / 4 + 1][i % 4];
    }
  }
}

// The same with 16 x 16 weights read from shared memory, where they stand transposed.
template <int kWidth, typename T, int kStored>
INFORMER_DEVICE void add_weighted_rows(Fragment<kWidth>& sums, Tile<T, kStored> transposed,
                                       Tile<T, kWidth> rows) {
  if constexpr (sizeof(T) == 2) {
    const unsigned lane = unhoisted(lane_index());
    uint32_t left[4];
    load_matrices<true>(left, transposed.at(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8));
    add_product(sums, left, rows);
  } else {
    Fragment<16> weights;
    weights.each([&](float& weight, int half, int r) {
      weight = to_float(*transposed.at(r, lane_row(half)));
    });
    add_weighted_rows<T>(sums, weights, rows);
  }
}

}  // namespace informer::cuda
