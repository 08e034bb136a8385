// What one block owns: a head, a span of its queries and of its keys, and its shared memory.
#pragma once

#include "cuda/product.cuh"
#include "sampler.h"

namespace informer::cuda {

constexpr float kLog2E = 1.4426950408889634f;

template <typename T, int kWidth>
struct Block {
  const Arguments& arguments;
  const Problem& problem;
  const Step& step;
  const Workspace& workspace;
  const int head, split;
  const int sequence, head_in_sequence;
  const Extents extents;
  const Span queries, keys;
  const int query_start, key_start;  // of the real rows, or -1 if padding lies between them
  SharedHeader& shared;

  INFORMER_DEVICE explicit Block(const Arguments& a)
      : arguments(a),
        problem(a.problem),
        step(a.step),
        workspace(a.workspace),
        head(block_index() / step.splits),
        split(block_index() % step.splits),
        sequence(head / problem.heads),
        head_in_sequence(head % problem.heads),
        extents(head_extents(problem, head)),
        queries(own_span(step.q_chunk, extents.q_len)),
        keys(own_span(step.k_chunk, extents.k_len)),
        query_start(kGeneral<T> ? gapless_start(query_order(), extents.q_len) : 0),
        key_start(kGeneral<T> ? gapless_start(key_order(), extents.k_len) : 0),
        shared(*reinterpret_cast<SharedHeader*>(shared_memory())) {}

  INFORMER_DEVICE Span own_span(int chunk, int length) const {
    return {smaller(split * chunk, length), smaller((split + 1) * chunk, length)};
  }

  INFORMER_DEVICE bool runs(int phases) const { return (step.phases & phases) == phases; }
  INFORMER_DEVICE bool shares_head() const { return step.splits > 1; }
  INFORMER_DEVICE bool drops() const { return problem.drop_threshold != 0; }

  INFORMER_DEVICE Order query_order() const {
    return sequence_order(problem.query_order, sequence, problem.full.q_len);
  }
  INFORMER_DEVICE Order key_order() const {
    return sequence_order(problem.key_order, sequence, problem.full.k_len);
  }

  // The head's rows in `order`, or from `start` on if that is not negative.
  INFORMER_DEVICE Rows<T> rows_of(const Tensor& tensor, int width, Order order,
                                  int start = -1) const {
    const auto index = [](int i) { return kWidth * sizeof(T) > 128 ? unhoisted(i) : i; };
    const int64_t offset =
        index(sequence) * tensor.batch_stride + index(head_in_sequence) * tensor.head_stride;
    T* const data = static_cast<T*>(tensor.data) + offset;
    if (!kGeneral<T> || start < 0)
      return {data, tensor.row_stride, width, arguments.aligned, order};
    return {data + start * tensor.row_stride, tensor.row_stride, width, arguments.aligned, {}};
  }
  INFORMER_DEVICE Rows<T> query_rows(const Tensor& tensor, int width) const {
    return rows_of(tensor, width, query_order(), query_start);
  }
  INFORMER_DEVICE Rows<T> key_rows(const Tensor& tensor, int width) const {
    return rows_of(tensor, width, key_order(), key_start);
  }
  INFORMER_DEVICE Rows<T> q() const { return query_rows(problem.q, problem.qk_dim); }
  INFORMER_DEVICE Rows<T> k() const { return key_rows(problem.k, problem.qk_dim); }
  INFORMER_DEVICE Rows<T> v() const { return key_rows(problem.v, problem.v_dim); }
  INFORMER_DEVICE Rows<T> out() const { return query_rows(problem.out, problem.v_dim); }

  // Zeros the block's share of a result's padding, which follows the `real` rows in `order`.
  INFORMER_DEVICE void clear_padding(const Tensor& tensor, int width, Order order, int real) const {
    constexpr int kRowVectors = kWidth / kPerVector<T>, kRowsAtOnce = kThreads / kRowVectors;
    const Rows<T> rows = rows_of(tensor, width, order);
#pragma unroll 1
    for (int row = real + split * kRowsAtOnce + thread_index() / kRowVectors; row < order.length;
         row += kRowsAtOnce * step.splits) {
      rows.store(row, thread_index() % kRowVectors * kPerVector<T>, {});
    }
  }

  INFORMER_DEVICE int64_t head_slot(int slot) const {
    return int64_t{head} * problem.full.n_top + slot;
  }
  INFORMER_DEVICE int64_t* selected() const { return problem.selected + head_slot(0); }

  // The query in a slot of the selection, or -1 past its end.
  INFORMER_DEVICE int selected_row(const int64_t* selection, int slot) const {
    return slot < extents.n_top ? clamp_index(selection[slot], 0, extents.q_len - 1) : -1;
  }

  // The workspace of block `other` of this head.
  INFORMER_DEVICE int64_t part(int other) const { return int64_t{head} * step.splits + other; }
  INFORMER_DEVICE int64_t part_slot(int other, int slot) const {
    return part(other) * problem.full.n_top + slot;
  }
  INFORMER_DEVICE float* part_sums(int other) const {
    return workspace.sums + part(other) * kWidth;
  }
  INFORMER_DEVICE float* part_row(int other, int slot) const {
    return workspace.rows + part_slot(other, slot) * kWidth;
  }

  INFORMER_DEVICE Tile<T, kWidth> first_tile() const { return {reinterpret_cast<T*>(&shared + 1)}; }

  // Waits for the head's other blocks, if `before` and `after` are phases of this one launch.
  INFORMER_DEVICE void join(Phase before, Phase after) const {
    if (shares_head() && runs(before | after)) sync_cluster();
  }

  // Gives each of the block's queries its weight in the fill: zero if it is selected or past the
  // end, and otherwise `weight_of(row)`. Synchronises.
  template <typename WeightOf>
  INFORMER_DEVICE void weigh_queries(float* weights, bool have_rows, WeightOf weight_of) const {
    for (int i = thread_index(); i < queries.tiles() * kTileRows; i += kThreads) {
      const float weight = weight_of(queries.begin + i);
      weights[i] = queries.begin + i < queries.end ? weight : 0;
    }
    sync_block();
    const bool in_header = have_rows && extents.n_top <= kTileRows;
#pragma unroll 1
    for (int slot = thread_index(); slot < extents.n_top; slot += kThreads) {
      const int row = in_header ? shared.rows[slot] : selected_row(selected(), slot);
      if (row >= queries.begin && row < queries.end) weights[row - queries.begin] = 0;
    }
    sync_block();
  }

  // Spreads the selected rows over the threads of all the head's blocks, a Vector each:
  // `visit(slot, column)`.
  template <typename Visit>
  INFORMER_DEVICE void each_selected_vector(Visit visit) const {
    constexpr int kRowVectors = kWidth / kPerVector<T>, kRowsAtOnce = kThreads / kRowVectors;
    const unsigned thread = thread_index();
#pragma unroll 1
    for (int slot = thread / kRowVectors * step.splits + split; slot < extents.n_top;
         slot += kRowsAtOnce * step.splits) {
      visit(slot, thread % kRowVectors * kPerVector<T>);
    }
  }

  // Adds `share` times a Vector's worth of a part's row to `sums`.
  INFORMER_DEVICE void add_part(float (&sums)[kPerVector<T>], float share, int other, int slot,
                                int column) const {
#pragma unroll
    for (int first = 0; first < kPerVector<T>; first += 4) {
      const Vector four = *reinterpret_cast<const Vector*>(part_row(other, slot) + column + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[first + i] += share * from_bits(four.words[i]);
    }
  }
};

}  // namespace informer::cuda
