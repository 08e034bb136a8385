// Prefetches the rows that come next from inside the matrix products, so that memory and
// arithmetic overlap. The hardware's own prefetcher does not follow a strided head.
#pragma once

#include "rows.h"

namespace informer::cpu {
namespace {

// Addresses are integers here: a prefetch may be aimed anywhere, but a pointer may not.
struct Stream {
  uintptr_t first, stride;
  const int64_t* picks;  // which rows, if not all
  int next, count, row_bytes;

  bool done() const { return next == count; }

  INFORMER_INLINE void fetch_row() {
    if (done()) return;
    const uintptr_t row = first + stride * (picks ? picks[next] : next);
    for (uintptr_t line = row & -kCacheLine; line < row + row_bytes; line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    ++next;
  }
};

// A stack: the latest request is served first, and the oldest is forgotten when it is full.
class Lookahead {
 public:
  explicit Lookahead(int period) : period(period) {}

  void request(Rows rows) { request(rows, rows.order.positions, rows.count); }

  void request(Rows rows, const int64_t* picks, int count) {
    if (count == 0) return;
    top_ = (top_ + 1) % kDepth;
    streams_[top_] = {uintptr_t(rows.data), uintptr_t(rows.stride), picks, 0, count,
                      rows.row_bytes()};
  }

  Stream& current() {
    if (streams_[top_].done()) top_ = (top_ + kDepth - 1) % kDepth;
    return streams_[top_];
  }

  const int period;

 private:
  static constexpr unsigned kDepth = 16;
  Stream streams_[kDepth] = {};
  unsigned top_ = 0;
};

}  // namespace
}  // namespace informer::cpu
