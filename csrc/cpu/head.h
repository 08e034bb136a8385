// A work item: one head of one sequence, or one part of it along the length.
#pragma once

#include "problem.h"
#include "rows.h"

namespace informer::cpu {
namespace {

struct Head : Extents {
  Head(const Problem& p, int index, int part = 0, int parts = 1)
      : Extents(head_extents(p, index)), p(p), index(index), part(part), parts(parts) {}

  Rows rows(const Tensor& tensor, int count, int width) const {
    const int size = element_size(p.dtype);
    const int64_t offset = sequence * tensor.batch_stride + within_sequence * tensor.head_stride;
    return {static_cast<char*>(tensor.data) + offset * size, tensor.row_stride * size, count, width,
            p.dtype};
  }

  // This head's rows of another tensor, of the same shape as these.
  Rows like(Rows shape, const Tensor& tensor) const {
    return rows(tensor, shape.count, shape.width);
  }

  // This part's whole blocks of a sequence.
  Span share(int length) const {
    const int64_t blocks = ceil_div(length, kBlock);
    const auto edge = [&](int i) { return min(length, int(blocks * i / parts) * kBlock); };
    return {edge(part), edge(part + 1)};
  }

  // The head that this thread is likely to take next; the last one is followed by itself.
  Head following() const { return Head(p, min(index + 1, p.batch * p.heads - 1)); }

  const Problem& p;
  const int index, part, parts;
  const int sequence = index / p.heads, within_sequence = index % p.heads;
  const Span queries = share(q_len), keys = share(k_len);
  const Rows q = rows(p.q, q_len, p.qk_dim), k = rows(p.k, k_len, p.qk_dim);
  const Rows v = rows(p.v, k_len, p.v_dim), out = rows(p.out, q_len, p.v_dim);
  int64_t* const selected = p.selected + int64_t{index} * p.full.n_top;
  float* const lse = p.lse + int64_t{index} * p.full.n_top;
};

}  // namespace
}  // namespace informer::cpu
