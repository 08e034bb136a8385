// Moves rows between a tensor and dense scratch. Aligned float32 rows need no conversion, and
// products use them in place.
#pragma once

#include "convert.h"
#include "scratch.h"

namespace informer::cpu {
namespace {

struct Span {
  int begin, end;

  int size() const { return end - begin; }
  bool contains(int row) const { return begin <= row && row < end; }
  // The rows of [first, first + length) that lie in this span.
  Span cut(int first, int length = kBlock) const {
    return {min(max(first, begin), end), max(min(first + length, end), begin)};
  }
};

// Some rows of one head of a tensor: consecutive ones, unless padding lies between them.
struct Rows {
  char* data;
  int64_t stride;  // in bytes
  int count, width;
  DType dtype;
  Order order = {};

  int row_bytes() const { return width * element_size(dtype); }
  char* operator[](int64_t row) const { return data + position(order, row) * stride; }
  // Those of the span's rows that exist.
  Rows operator[](Span span) const {
    span = {min(span.begin, count), min(span.end, count)};
    int start = span.begin;
    if (order.positions) {
      const Order rest{order.positions + span.begin, order.length};
      start = gapless_start(rest, span.size());
      if (start < 0) return {data, stride, span.size(), width, dtype, rest};
    }
    return {data + start * stride, stride, span.size(), width, dtype};
  }
  Rows row(int index) const { return {(*this)[index], stride, 1, width, dtype}; }
};

// Row r of `to` becomes row index(r) of `from`. Columns past the width become zero.
template <typename Index>
void gather_rows(View to, Rows from, int count, Index index) {
  with_elements(from.dtype, [=](auto elements) {
    for (int r = 0; r < count; ++r) {
      const char* row = from[index(r)];
      for (int c = 0; c < from.width; c += kLanes)
        vec(to[r] + c) = elements.load(row, c, from.width);
    }
  });
}

void load_rows(View to, Rows from) {
  gather_rows(to, from, from.count, [](int r) { return r; });
}

// to[column][row], for up to kBlock rows. The last row is repeated to fill its vector.
void load_transposed(View to, Rows from) {
  with_elements(from.dtype, [=](auto elements) {
    for (int r = 0; r < from.count; r += kLanes) {
      const char* rows[kLanes];
      for (int i = 0; i < kLanes; ++i) rows[i] = from[min(r + i, from.count - 1)];
      for (int c = 0; c < from.width; c += kLanes) {
        Vec square[kLanes];
        INFORMER_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = elements.load(rows[i], c, from.width);
        transpose(square);
        INFORMER_UNROLL
        for (int i = 0; i < kLanes; ++i) vec(to.data + (c + i) * kBlock + r) = square[i];
      }
    }
  });
}

void store_rows(Rows to, View from) {
  if (to.order.positions) {  // apart, since a test for each row shows when rows are short
    for (int r = 0; r < to.count; ++r) store_rows(to.row(r), from.from(r));
    return;
  }
  with_elements(to.dtype, [=](auto elements) {
    for (int r = 0; r < to.count; ++r) {
      for (int c = 0; c < to.width; c += kLanes) {
        elements.store(to.data + r * to.stride, c, to.width, vec(from[r] + c));
      }
    }
  });
}

void store_repeated(Rows to, float* row) { store_rows(to, View{row, to.width, 0}); }

// Zeros the rows from `first` on.
void clear_rows(Rows rows, int first) {
  for (int r = first; r < rows.count; ++r) std::memset(rows[r], 0, rows.row_bytes());
}

// The rows themselves if they are consecutive, whole, aligned vectors of floats; otherwise
// `scratch`.
View in_place_or(View scratch, Rows rows) {
  const uintptr_t offsets = uintptr_t(rows.data) | rows.stride | rows.row_bytes();
  if (rows.dtype != DType::kFloat32 || offsets % sizeof(Vec) || rows.order.positions)
    return scratch;
  return {reinterpret_cast<float*>(rows.data), rows.width, rows.stride / 4};
}

View readable(Rows rows, View scratch) {
  const View view = in_place_or(scratch, rows);
  if (view.data == scratch.data) load_rows(scratch, rows);
  return view;
}

// Lets `write(view)` fill the rows.
template <typename Write>
void write_rows(Rows rows, View scratch, Write write) {
  const View view = in_place_or(scratch, rows);
  write(view);
  if (view.data == scratch.data) store_rows(rows, scratch);
}

}  // namespace
}  // namespace informer::cpu
