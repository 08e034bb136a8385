// A work item: one head of one sequence, or one part of it along the length.
#pragma once

#include "problem.h"
#include "rows.h"

namespace informer::cpu {
namespace {

struct Head : Extents {
  Head(const Problem& p, int index, int part = 0, int parts = 1)
      : Extents(head_extents(p, index)), p(p), index(index), part(part), parts(parts) {}

  // This head's rows of a tensor as long as q, or as k: the real ones, and then the padding.
  Rows query_rows(const Tensor& tensor, int width) const {
    return rows(tensor, width, sequence_order(p.query_order, sequence, p.full.q_len));
  }
  Rows key_rows(const Tensor& tensor, int width) const {
    return rows(tensor, width, sequence_order(p.key_order, sequence, p.full.k_len));
  }

  Rows rows(const Tensor& tensor, int width, Order order) const {
    const int size = element_size(p.dtype);
    const int64_t offset = sequence * tensor.batch_stride + within_sequence * tensor.head_stride;
    char* const data = static_cast<char*>(tensor.data) + offset * size;
    return {data, tensor.row_stride * size, order.length, width, p.dtype, order};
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
  const Span real_queries{0, q_len}, real_keys{0, k_len};
  const Rows q = query_rows(p.q, p.qk_dim)[real_queries], k = key_rows(p.k, p.qk_dim)[real_keys];
  const Rows v = key_rows(p.v, p.v_dim)[real_keys], out = query_rows(p.out, p.v_dim)[real_queries];
  int64_t* const selected = p.selected + int64_t{index} * p.full.n_top;
  Normaliser* const lse = p.lse + int64_t{index} * p.full.n_top;
};

}  // namespace
}  // namespace informer::cpu
