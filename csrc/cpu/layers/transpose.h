// A blocked transpose, for the matrix library that reads its left operand by rows only.
#pragma once

#include "groups.h"

namespace informer::cpu {
namespace {

void transpose_array(const Threads& threads, Array out, Array x) {
  require(x.data && x.rows <= 1 << 30 && has_shape(out, x.width, x.rows));
  each_group(threads, out, [&](Group group) {
    const Matrix block(kGroup, kBlock);
    for (int first = 0; first < out.width; first += kBlock) {
      const Span rows = Span{0, out.width}.cut(first);
      load_transposed(block, columns_of(rows_of(x, first, rows.size()), group.span));
      store_rows(columns_of(group.of(out), rows), block);
    }
  });
}

}  // namespace
}  // namespace informer::cpu
