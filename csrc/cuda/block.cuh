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
        shared(*reinterpret_cast<SharedHeader*>(shared_memory())) {}

  INFORMER_DEVICE Span own_span(int chunk, int length) const {
    return {smaller(split * chunk, length), smaller((split + 1) * chunk, length)};
  }

  INFORMER_DEVICE bool runs(int phases) const { return (step.phases & phases) == phases; }
  INFORMER_DEVICE bool shares_head() const { return step.splits > 1; }
  INFORMER_DEVICE bool drops() const { return problem.drop_threshold != 0; }

  INFORMER_DEVICE Rows<T> rows_of(const Tensor& tensor, int width) const {
    const int64_t offset = unhoisted(sequence) * tensor.batch_stride +
                           unhoisted(head_in_sequence) * tensor.head_stride;
    return {static_cast<T*>(tensor.data) + offset, tensor.row_stride, width, arguments.aligned};
  }
  INFORMER_DEVICE Rows<T> q() const { return rows_of(problem.q, problem.qk_dim); }
  INFORMER_DEVICE Rows<T> k() const { return rows_of(problem.k, problem.qk_dim); }
  INFORMER_DEVICE Rows<T> v() const { return rows_of(problem.v, problem.v_dim); }
  INFORMER_DEVICE Rows<T> out() const { return rows_of(problem.out, problem.v_dim); }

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

  // Sets one flag for each of the block's queries: whether it is selected. Synchronises.
  INFORMER_DEVICE void flag_selected(uint8_t* flags) const {
    for (int i = thread_index(); i < step.q_chunk / 4; i += kThreads) {
      reinterpret_cast<uint32_t*>(flags)[i] = 0;
    }
    sync_block();
    for (int slot = thread_index(); slot < extents.n_top; slot += kThreads) {
      const int row = selected_row(selected(), slot);
      if (row >= queries.begin && row < queries.end) flags[row - queries.begin] = 1;
    }
    sync_block();
  }

  // Spreads the cells of the selected rows over all of the head's blocks: `visit(slot, column)`.
  template <typename Visit>
  INFORMER_DEVICE void each_selected_cell(int width, Visit visit) const {
    const int64_t cells = int64_t{extents.n_top} * kWidth, stride = int64_t{step.splits} * kThreads;
    for (int64_t cell = int64_t{split} * kThreads + thread_index(); cell < cells; cell += stride) {
      if (cell % kWidth < width) visit(int(cell / kWidth), int(cell % kWidth));
    }
  }
};

}  // namespace informer::cuda
