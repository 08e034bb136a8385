// How the layer kernels see their arrays: a group of rows at a time, as whole vectors of float32.
// Groups do not depend on the thread count, so neither do the bits of a result.
#pragma once

#include "../rows.h"
#include "../tasks.h"
#include "interface.h"

namespace informer::cpu {
namespace {

// Less work than this is not worth waking a thread.
constexpr int kElementsPerThread = 16384;

inline void require(bool holds) {
  if (!holds) refuse_shapes();
}

inline bool has_shape(Array array, int64_t rows, int width) {
  return array.data && array.rows == rows && array.width == width;
}

inline bool alike(Array array, Array other) { return has_shape(array, other.rows, other.width); }
inline bool alike_or_absent(Array array, Array other) { return !array.data || alike(array, other); }
inline bool is_row_of(Array row, Array other) { return has_shape(row, 1, other.width); }

// Whichever is present, of the two forms of a layer's result or of its gradient.
inline Array either(Array full, Array rounded) {
  const Array present = full.data ? full : rounded;
  require(present.data && alike_or_absent(rounded, present));
  return present;
}

inline int64_t count_groups(int64_t rows) { return ceil_div<int64_t>(rows, kGroup); }

inline Rows rows_of(Array array, int64_t first, int count) {
  const int64_t stride = int64_t{array.width} * element_size(array.dtype);
  return {array.data + first * stride, stride, count, array.width, array.dtype};
}

inline Rows columns_of(Rows rows, Span columns) {
  const int64_t offset = int64_t{columns.begin} * element_size(rows.dtype);
  return {rows.data + offset, rows.stride, rows.count, columns.size(), rows.dtype};
}

struct Group {
  int64_t index, sequence;
  Span span;      // within the sequence
  int64_t first;  // within the array
  int count;

  Rows of(Array array) const { return rows_of(array, first, count); }
};

// Calls `body(group)` on every group of `sequences` runs of `length` rows.
template <typename Body>
void each_group(const Threads& threads, int64_t sequences, int64_t length, int width, Body body) {
  require(length <= 1 << 30);
  const int64_t groups = count_groups(length);
  const int64_t grain = ceil_div<int64_t>(kElementsPerThread, int64_t{kGroup} * max(width, 1));
  run_ranges(threads, sequences * groups, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Span span = Span{0, int(length)}.cut(index % groups * kGroup, kGroup);
      const int64_t sequence = index / groups;
      body(Group{index, sequence, span, sequence * length + span.begin, span.size()});
    }
  });
}

template <typename Body>
void each_group(const Threads& threads, Array array, Body body) {
  each_group(threads, 1, array.rows, array.width, body);
}

// The rows themselves if they can be used in place, and otherwise room for a copy.
class Staged : public View {
 protected:
  explicit Staged(Rows rows)
      : View(in_place_or({nullptr, whole_vectors(rows.width)}, rows)),
        copy_(data ? 0 : int64_t{rows.count} * width) {
    if (copy_) data = copy_;
  }

  Buffer<float> copy_;
};

// Columns past the array's width read as zero, and through `at` so does an absent array.
struct Input : Staged {
  explicit Input(Rows rows) : Staged(rows) {
    if (copy_) load_rows(*this, rows);
  }
  explicit Input(Array whole) : Input(rows_of(whole, 0, whole.rows)) {}

  INFORMER_INLINE Vec at(int64_t row, int column) const {
    return data ? vec((*this)[row] + column) : Vec{};
  }
};

// What is written here has reached the array once it goes out of scope.
class Output : public Staged {
 public:
  explicit Output(Rows rows) : Staged(rows), rows_(rows) {}
  ~Output() {
    if (copy_) store_rows(rows_, *this);
  }

  // An absent array takes nothing.
  INFORMER_INLINE void put(int row, int column, Vec value) const {
    if (data) vec((*this)[row] + column) = value;
  }

 private:
  Rows rows_;
};

}  // namespace
}  // namespace informer::cpu
