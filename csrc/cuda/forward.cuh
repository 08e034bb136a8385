// The forward pass. A block of four warps owns a head, or a span of one where heads are too few
// to fill the card. It reads Q, K and V once and writes the output once; a masked call reads V
// again for its running sum.
//
// Shared memory: header | resident tile (the sample, then the queries) | ring | a word per query.
#pragma once

#include "cuda/attend.cuh"
#include "cuda/score.cuh"
#include "cuda/select.cuh"

namespace informer::cuda {

template <typename T, int kWidth>
INFORMER_DEVICE uint32_t* workspace_ranks(const Block<T, kWidth>& block) {
  return block.workspace.ranks + block.head * block.workspace.rank_stride;
}

// Fill for masked calls: the running sum or mean of V, starting from the block's sums.
template <typename T, int kWidth>
INFORMER_DEVICE void fill_running(const Block<T, kWidth>& block, const float* weights,
                                  Tile<T, kWidth> staging, Ring<T, kWidth> ring) {
  const Rows<T> v = block.v(), out = block.out();
  const Span span = block.queries;
  ring.stream(
      span.tiles(), 1, [&](int tile, Tile<T, kWidth> into) { into.fetch(v, span, tile); },
      [&](int tile, Tile<T, kWidth> values) {
        const int own = warp_index() * kWarpRows;
        Fragment<kWidth> sums = running_sums<false>(values, Ones{}, 1, block.shared.sums[tile % 2]);
        if (block.problem.mean_fill) {
          const int count = span.tile_begin(tile) + own + 1;
          const float inverse[2] = {1.0f / (count + lane_row(0)), 1.0f / (count + lane_row(1))};
          sums.each([&](float& sum, int half, int) { sum *= inverse[half]; });
        }
        sums.store(staging.warp_rows(), out, [&](int r) {
          return weights[tile * kTileRows + own + r] == 0 ? -1 : span.tile_begin(tile) + own + r;
        });
        add_column_sums(values, Ones{}, 1, block.shared.sums[tile % 2],
                        block.shared.sums[(tile + 1) % 2]);
      });
}

template <typename T, int kWidth>
INFORMER_DEVICE void clear_padded_outputs(const Block<T, kWidth>& block) {
  const Problem& problem = block.problem;
  block.clear_padding(problem.out, problem.v_dim, block.query_order(), block.extents.q_len);
  if (block.split > 0) return;
#pragma unroll 1
  for (int slot = block.extents.n_top + thread_index(); slot < problem.full.n_top;
       slot += kThreads) {
    block.selected()[slot] = -1;
    problem.lse[block.head_slot(slot)] = {};
  }
}

template <typename T, int kWidth>
INFORMER_KERNEL(kThreads)
void forward_kernel(INFORMER_PARAMETER Arguments arguments) {
  wait_for_earlier_kernels();
  const Block<T, kWidth> block(arguments);
  const Problem& problem = block.problem;
  if (kGeneral<T> && block.runs(kFill)) clear_padded_outputs(block);
  if (block.extents.n_top == 0) return;
  const Tile<T, kWidth> resident = block.first_tile();
  const Ring<T, kWidth> ring{resident + 1, block.step.slots};
  void* const per_query = (ring.first + ring.slots).data;
  uint32_t* const ranks = block.runs(kScore | kAttend) && !block.shares_head()
                              ? static_cast<uint32_t*>(per_query)
                              : workspace_ranks(block);

  if (block.runs(kScore)) {
    block.q().prefetch(block.queries, 0);
    block.k().prefetch(block.keys, 0);
    block.v().prefetch(block.keys, 0);
    if (!kGeneral<T> && problem.per_query) {  // a padded call brings no sample
      score_gathered<kThreads>(block, resident.data, ranks);
    } else {
      score_shared(block, resident, ring, ranks);
    }
  }

  block.join(kScore, kAttend);
  if (block.runs(kAttend)) {
    start_sums(block, 0, 0);
    // Blocks that share a head all make the same selection, rather than wait for one to.
    int64_t* const selection = block.split == 0
                                   ? block.selected()
                                   : block.workspace.selections + block.part_slot(block.split, 0);
    if (thread_index() < kTileRows) block.shared.rows[thread_index()] = -1;
    select_top(ranks, block.extents.q_len, block.extents.n_top, {block.shared.exchange},
               [&](int slot, int row) {
                 selection[slot] = row;
                 if (slot < kTileRows) block.shared.rows[slot] = row;
               });
    for (int slot = 0; slot < block.extents.n_top; slot += kTileRows) {
      const bool sum_v = slot == 0 && (!problem.masked || block.shares_head());
      attend(block, selection, slot, resident, ring, sum_v);
    }
    if (block.shares_head()) publish_sums(block);
  }

  block.join(kAttend, kFill);
  if (block.runs(kFill)) {
    if (block.shares_head()) {
      start_sums(block, 0, problem.masked ? block.split : block.step.splits);
    }
    float* const weights = static_cast<float*>(per_query);
    block.weigh_queries(weights, block.runs(kAttend), Ones{});
    if (problem.masked) {
      fill_running(block, weights, resident, ring);
    } else {
      broadcast_row<kWidth>(block.out(), block.queries, weights,
                            [&, inverse = 1.0f / block.extents.k_len](int column) {
                              return block.shared.sums[0][column] * inverse;
                            });
    }
    if (block.shares_head()) merge_attended(block);
  }
}

// Per-query scoring alone, for a K too long to stage beside another block: one wide block takes
// a multiprocessor's whole shared memory.
template <typename T, int kWidth>
INFORMER_KERNEL(gather_threads(kWidth * sizeof(T)))
void score_gathered_kernel(INFORMER_PARAMETER Arguments arguments) {
  wait_for_earlier_kernels();
  const Block<T, kWidth> block(arguments);
  if (block.extents.n_top == 0) return;
  score_gathered<gather_threads(kWidth * sizeof(T))>(block, block.first_tile().data,
                                                     workspace_ranks(block));
}

}  // namespace informer::cuda
