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

// Some consecutive rows of one head of a tensor.
struct Rows {
  char* data;
  int64_t stride;  // in bytes
  int count, width;
  DType dtype;

  int row_bytes() const { return width * element_size(dtype); }
  char* operator[](int64_t row) const { return data + row * stride; }
  // Those of the span's rows that exist.
  Rows operator[](Span span) const {
    span = {min(span.begin, count), min(span.end, count)};
    return {(*this)[span.begin], stride, span.size(), width, dtype};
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
      for (int c = 0; c < from.width; c += kLanes) {
        Vec square[kLanes];
        const char* row = from[r];
        INFORMER_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          square[i] = elements.load(row, c, from.width);
          if (r + i + 1 < from.count) row += from.stride;
        }
        transpose(square);
        INFORMER_UNROLL
        for (int i = 0; i < kLanes; ++i) vec(to.data + (c + i) * kBlock + r) = square[i];
      }
    }
  });
}

void store_rows(Rows to, View from) {
  with_elements(to.dtype, [=](auto elements) {
    for (int r = 0; r < to.count; ++r) {
      for (int c = 0; c < to.width; c += kLanes) {
        elements.store(to[r], c, to.width, vec(from[r] + c));
      }
    }
  });
}

void store_repeated(Rows to, float* row) { store_rows(to, View{row, to.width, 0}); }

// The rows themselves if they are whole, aligned vectors of floats; otherwise `scratch`.
View in_place_or(View scratch, Rows rows) {
  const uintptr_t offsets = uintptr_t(rows.data) | rows.stride | rows.row_bytes();
  if (rows.dtype != DType::kFloat32 || offsets % sizeof(Vec)) return scratch;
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
