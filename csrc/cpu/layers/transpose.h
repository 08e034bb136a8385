// A blocked transpose, for the matrix library that reads its left operand by rows only.
#pragma once

#include "groups.h"

namespace informer::cpu {
namespace {

void transpose_array(const Threads& threads, Array out, Array x) {
  require(x.data && x.rows <= 1 << 30 && has_shape(out, x.width, x.rows));
  const int size = element_size(x.dtype), out_size = element_size(out.dtype);
  each_group(threads, out, [&](Group group) {
    const Matrix block(kGroup, kBlock);
    for (int first = 0; first < out.width; first += kBlock) {
      Rows from = rows_of(x, first, min(kBlock, out.width - first)), to = group.of(out);
      from.data += group.first * size, from.width = to.count;
      to.data += int64_t{first} * out_size, to.width = from.count;
      load_transposed(block, from);
      store_rows(to, block);
    }
  });
}

}  // namespace
}  // namespace informer::cpu
