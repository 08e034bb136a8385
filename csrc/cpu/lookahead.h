// Prefetches the rows that come next from inside the matrix products, so that memory and
// arithmetic overlap. The hardware's own prefetcher does not follow a strided head.
#pragma once

#include "rows.h"

namespace informer::cpu {
namespace {

struct Stream {
  const char* row;
  int64_t stride;
  int rows_left, row_bytes;

  INFORMER_INLINE void fetch_row() {
    if (rows_left == 0) return;
    for (int byte = 0; byte < row_bytes; byte += kCacheLine) __builtin_prefetch(row + byte, 0, 2);
    row += stride;
    --rows_left;
  }
};

// A stack: the latest request is served first, and the oldest is forgotten when it is full.
class Lookahead {
 public:
  void request(Rows rows) {
    if (rows.count == 0) return;
    top_ = (top_ + 1) % kDepth;
    streams_[top_] = {rows.data, rows.stride, rows.count, rows.row_bytes()};
  }

  Stream& current() {
    if (streams_[top_].rows_left == 0) top_ = (top_ + kDepth - 1) % kDepth;
    return streams_[top_];
  }

 private:
  static constexpr unsigned kDepth = 8;
  Stream streams_[kDepth] = {};
  unsigned top_ = 0;
};

}  // namespace
}  // namespace informer::cpu
