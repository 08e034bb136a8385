// Moving rows between global memory and 64-row tiles in shared memory.
#pragma once

#include <hardware/primitives.cuh>

#include "cuda/arguments.h"

namespace informer::cuda {

INFORMER_DEVICE int warp_index() { return thread_index() >> 5; }
INFORMER_DEVICE int lane_index() { return thread_index() & 31; }
INFORMER_DEVICE int smaller(int a, int b) { return a < b ? a : b; }
INFORMER_DEVICE uint32_t larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

template <typename T>
INFORMER_DEVICE float to_float(T x) {
  if constexpr (kIs<T, Half>) {
    return half_to_float(x.bits);
  } else {
    return from_bits(static_cast<uint32_t>(x.bits) << (32 - 8 * sizeof(T)));
  }
}

template <typename T>
INFORMER_DEVICE void store_pair(T* pair, float first, float second) {
  if constexpr (sizeof(T) == 2) {
    *reinterpret_cast<uint32_t*>(pair) = pack<T>(first, second);
  } else {
    *reinterpret_cast<uint64_t*>(pair) = to_bits(first) | uint64_t{to_bits(second)} << 32;
  }
}

// Element i of a Vector; i must be known at compile time.
template <typename T>
INFORMER_DEVICE float element(const Vector& vector, int i) {
  constexpr int kPerWord = 4 / sizeof(T);
  const uint32_t bits = vector.words[i / kPerWord] >> (i % kPerWord * 16);
  return to_float(T{static_cast<decltype(T::bits)>(bits)});
}

// A Vector whose element i is `value_of(i)`.
template <typename T, typename ValueOf>
INFORMER_DEVICE Vector make_vector(ValueOf value_of) {
  Vector vector;
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    if constexpr (sizeof(T) == 2) {
      vector.words[w] = pack<T>(value_of(2 * w), value_of(2 * w + 1));
    } else {
      vector.words[w] = to_bits(value_of(w));
    }
  }
  return vector;
}

struct Span {
  int begin, end;

  INFORMER_DEVICE int tiles() const { return divide_up(end - begin, kTileRows); }
  INFORMER_DEVICE int tile_begin(int tile) const { return begin + tile * kTileRows; }
  // Row r of a tile, or -1 past the end.
  INFORMER_DEVICE int row(int tile, int r) const {
    return tile_begin(tile) + r < end ? tile_begin(tile) + r : -1;
  }
};

// Calls `visit(0)` to `visit(kCount - 1)`. The test of `regular` is made once, out here, so that
// the usual case is straight-line code and the other stays small.
template <int kCount, int kUnroll = kCount, typename Visit>
INFORMER_DEVICE void repeat(bool regular, Visit visit) {
  if (regular) {
#pragma unroll kUnroll
    for (int i = 0; i < kCount; ++i) visit(i);
  } else {
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) visit(i);
  }
}

// One head of a tensor in global memory. Row -1 and columns from `width` on read as zeros, and
// are not written.
template <typename T>
struct Rows {
  static constexpr int kBits = 8 * sizeof(T);

  T* data;
  int64_t stride;
  int width;
  bool aligned;
  Order order;  // only general kernels read it

  // Whether rows are aligned, and need no look-up.
  INFORMER_DEVICE bool regular() const {
    if constexpr (kGeneral<T>) return aligned && !order.positions;
    return aligned;
  }

  INFORMER_DEVICE T* at(int row, int column) const {
    if constexpr (kGeneral<T>) row = position(order, row);
    return data + row * stride + column;
  }
  // The same, in one instruction, if `aligned`. `fetch` asks for row -1 too, but does not read it.
  INFORMER_DEVICE Vector* vector_at(int row, int column) const {
    if constexpr (kGeneral<T>) row = position(order, row < 0 ? 0 : row);
    const int row_bytes = static_cast<int>(stride * sizeof(T));
    return reinterpret_cast<Vector*>(reinterpret_cast<char*>(data + column) +
                                     int64_t{row} * row_bytes);
  }
  INFORMER_DEVICE bool has(int row, int column) const { return row >= 0 && column < width; }

  INFORMER_DEVICE Vector load(int row, int column) const {
    if (!has(row, column)) return {};
    if (aligned) return *vector_at(row, column);
    // Two integers, because indexing a Vector at run time would move it to local memory.
    uint64_t low = 0, high = 0;
#pragma unroll 1
    for (int i = smaller(kPerVector<T>, width - column) - 1; i >= 0; --i) {
      high = high << kBits | low >> (64 - kBits);
      low = low << kBits | at(row, column)[i].bits;
    }
    return {{uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)}};
  }

  INFORMER_DEVICE void store(int row, int column, const Vector& vector) const {
    if (!has(row, column)) return;
    if (aligned) {
      *vector_at(row, column) = vector;
      return;
    }
    uint64_t low = vector.words[0] | uint64_t{vector.words[1]} << 32;
    uint64_t high = vector.words[2] | uint64_t{vector.words[3]} << 32;
#pragma unroll 1
    for (int i = 0; i < smaller(kPerVector<T>, width - column); ++i) {
      at(row, column)[i].bits = static_cast<decltype(T::bits)>(low);
      low = low >> kBits | high << (64 - kBits);
      high >>= kBits;
    }
  }

  // The block asks for the start of each row of two tiles, so that a later phase finds them in L2.
  INFORMER_DEVICE void prefetch(Span span, int first_tile) const {
    const int row = span.row(first_tile, thread_index());
    if (row >= span.begin) prefetch_to_l2(at(row, 0));
  }

  // Starts copying a Vector to shared memory.
  INFORMER_DEVICE void fetch(T* shared, int row, int column) const {
    if (aligned) {
      copy_async(shared, vector_at(row, column), has(row, column));
    } else {
      *reinterpret_cast<Vector*>(shared) = load(row, column);
    }
  }
};

template <typename T, int kWidth>
struct Tile {
  static constexpr int kStride = kWidth + kRowPadding / sizeof(T);
  static constexpr int kRowVectors = kWidth / kPerVector<T>;

  T* data;

  INFORMER_DEVICE T* at(int row, int column) const { return data + row * kStride + column; }
  INFORMER_DEVICE Tile from_row(int row) const { return {at(row, 0)}; }
  INFORMER_DEVICE Tile from_column(int column) const { return {at(0, column)}; }
  INFORMER_DEVICE Tile warp_rows() const { return from_row(warp_index() * kWarpRows); }
  INFORMER_DEVICE Tile operator+(int tiles) const { return from_row(tiles * kTileRows); }

  // The whole block starts copying source row `row_of(r)` into each row r.
  template <typename RowOf>
  INFORMER_DEVICE void fetch(const Rows<T>& source, RowOf row_of) const {
    constexpr int kRowsAtOnce = kThreads / kRowVectors;
    const unsigned thread = unhoisted(thread_index());
    const int first = thread / kRowVectors, column = thread % kRowVectors * kPerVector<T>;
    repeat<kTileRows / kRowsAtOnce, 4>(source.regular(), [&](int i) {
      const int r = first + i * kRowsAtOnce;
      source.fetch(at(r, column), row_of(r), column);
    });
  }

  INFORMER_DEVICE void fetch(const Rows<T>& source, Span span, int tile) const {
    fetch(source, [=](int r) { return span.row(tile, r); });
  }
};

INFORMER_DEVICE void wait_for_all_but(int pending) {
  static_assert(kMaxStages == 4);
  wait_for_copies<2>();
  if (pending < 2) wait_for_copies<1>();
  if (pending < 1) wait_for_copies<0>();
}

// Tiles that rows stream through, so that later ones load while the block works on one.
template <typename T, int kWidth>
struct Ring {
  Tile<T, kWidth> first;
  int slots;

  // For each item in turn, `fetch(item, tiles)` starts loading `tiles_per_item` tiles and, once
  // they and all that was fetched before this call have arrived, `use(item, tiles)` reads them.
  // The block synchronises before each use and on return.
  template <typename Fetch, typename Use>
  INFORMER_DEVICE void stream(int items, int tiles_per_item, Fetch fetch, Use use) const {
    const int stages = smaller(slots / tiles_per_item, kMaxStages), ahead = stages - 1;
    int stage = 0;
#pragma unroll 1
    for (int item = -ahead; item < items; ++item) {
      if (item >= 0) {
        wait_for_all_but(ahead - 1);
        sync_block();  // this item is visible, and the previous one's tiles are free
      }
      if (item + ahead < items) fetch(item + ahead, first + stage * tiles_per_item);
      commit_copies();
      if (ahead == 0) {
        wait_for_copies<0>();
        sync_block();
      }
      stage = stage == ahead ? 0 : stage + 1;
      if (item >= 0) use(item, first + stage * tiles_per_item);
    }
    commit_copies();
    wait_for_copies<0>();
    sync_block();
  }
};

}  // namespace informer::cuda
