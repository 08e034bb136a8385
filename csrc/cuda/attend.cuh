// Attend: exact softmax attention of the selected queries over the block's keys. A warp owns 16
// queries and keeps a running maximum, so K and V stream past once for each 64 queries.
#pragma once

#include "cuda/sums.cuh"

namespace informer::cuda {

// A lane's two rows of an online softmax, in base 2.
struct Softmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float totals[2] = {};  // over this lane's columns only

  // Turns logits into weights, and rescales `weighted`, the sum so far, to match them.
  template <int kKeys, int kWidth>
  INFORMER_DEVICE void advance(Fragment<kKeys>& logits, Fragment<kWidth>& weighted) {
    float peak[2] = {largest[0], largest[1]}, shift[2], rescale[2];
    logits.each([&](float logit, int half, int) { peak[half] = fmaxf(peak[half], logit); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      peak[half] = quad_max(peak[half]);
      shift[half] = peak[half] == -INFINITY ? 0 : peak[half];  // the row has seen no key yet
      rescale[half] = fast_exp2(largest[half] - shift[half]);
      largest[half] = peak[half];
      totals[half] *= rescale[half];
    }
    logits.each([&](float& logit, int half, int) {
      logit = fast_exp2(logit - shift[half]);
      totals[half] += logit;
    });
    weighted.each([&](float& sum, int half, int) { sum *= rescale[half]; });
  }
};

// Attends the query tile that starts at slot `first_slot` of `selection`, and adds the block's
// rows of V to its sums if asked. A block that shares its head leaves its part in the workspace.
template <typename T, int kWidth>
INFORMER_DEVICE void attend(const Block<T, kWidth>& block, const int64_t* selection, int first_slot,
                            Tile<T, kWidth> q_tile, Ring<T, kWidth> ring, bool sum_v) {
  // Fewer keys at a time keep float32's longer instruction sequences within the registers.
  constexpr int kKeys = sizeof(T) == 2 ? 64 : kWidth < 128 ? 32 : 16;
  const Problem& problem = block.problem;
  int* const rows = block.shared.rows;
  if (first_slot > 0) {  // the selection left the first tile's rows in the header
    if (thread_index() < kTileRows) {
      rows[thread_index()] = block.selected_row(selection, first_slot + thread_index());
    }
    sync_block();
  }
  q_tile.fetch(block.q(), [&](int r) { return rows[r]; });

  const int warp_slot = first_slot + warp_index() * kWarpRows;
  const int* const warp_rows = rows + warp_index() * kWarpRows;
  const bool has_queries = warp_slot < block.extents.n_top;
  int last_key[2];
  uint32_t dropout_states[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_rows[lane_row(half)];
    last_key[half] = smaller(problem.masked ? row : block.keys.end, block.keys.end - 1);
    if (block.drops()) dropout_states[half] = dropout_row_state(problem, block.head, row);
  }

  // Usually the last warp has no queries, and sums all of V's columns while the others attend.
  Span quarters{warp_index(), warp_index() + 1};
  if (block.extents.n_top <= kTileRows - kWarpRows)
    quarters = {0, warp_index() == kWarps - 1 ? kWarps : 0};
  if (!sum_v) quarters = {};

  const float scale = problem.scale * kLog2E;
  Softmax softmax;
  Fragment<kWidth> attended;
  ring.stream(
      block.keys.tiles(), 2,
      [&](int tile, Tile<T, kWidth> tiles) {
        tiles.fetch(block.k(), block.keys, tile);
        (tiles + 1).fetch(block.v(), block.keys, tile);
      },
      [&](int tile, Tile<T, kWidth> tiles) {
#pragma unroll 1
        for (int quarter = quarters.begin; quarter < quarters.end; ++quarter) {
          add_column_sums(tiles + 1, Ones{}, 1, block.shared.sums[0], block.shared.sums[0],
                          quarter);
        }
        if (!has_queries) return;
#pragma unroll 1
        for (int r = 0; r < kTileRows; r += kKeys) {
          const int first_key = block.keys.tile_begin(tile) + r;
          Fragment<kKeys> weights = row_dots<kKeys>(q_tile.warp_rows(), tiles.from_row(r));
          weights.each([&](float& logit, int, int) { logit = rounded_product(logit, scale); });
          if (problem.masked || first_key + kKeys > block.keys.end) {
            weights.each([&](float& logit, int half, int key) {
              if (key > last_key[half] - first_key) logit = -INFINITY;
            });
          }
          softmax.advance(weights, attended);
          if (block.drops()) {
            weights.each([&](float& weight, int half, int key) {
              const uint32_t draw = absorb<uint32_t>(dropout_states[half], first_key + key);
              if (draw < problem.drop_threshold) weight = 0;
            });
          }
          add_weighted_rows<T>(attended, weights, (tiles + 1).from_row(r));
        }
      });

  float normaliser[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const SoftmaxSum sum{softmax.largest[half], quad_sum(softmax.totals[half])};
    const int slot = warp_slot + lane_row(half);
    normaliser[half] = block.shares_head() ? problem.keep_scale : problem.keep_scale / sum.total;
    if (slot >= block.extents.n_top || lane_column() != 0) continue;
    if (block.shares_head()) {
      block.workspace.softmax_sums[block.part_slot(block.split, slot)] = sum;
    } else {
      problem.lse[block.head_slot(slot)] = {sum.largest, 1 / sum.total};
    }
  }
  attended.each([&](float& sum, int half, int) { sum *= normaliser[half]; });
  if (block.shares_head()) {
    float* const part = block.part_row(block.split, warp_slot);
    attended.each([&](float sum, int half, int column) {
      const int r = lane_row(half);
      if (warp_slot + r < block.extents.n_top) part[r * kWidth + column] = sum;
    });
  } else {
    attended.store(q_tile.warp_rows(), block.out(), [&](int r) { return warp_rows[r]; });
  }
  sync_block();
}

// Joins the parts that the head's blocks attended, each weighted by its share of the softmax sum.
template <typename T, int kWidth>
INFORMER_DEVICE void merge_attended(const Block<T, kWidth>& block) {
  block.each_selected_vector([&](int slot, int column) {
    const int row = block.selected_row(block.selected(), slot);
    const auto part_sum = [&](int other) {
      return block.workspace.softmax_sums[block.part_slot(other, slot)];
    };
    float largest = -INFINITY, total = 0, sums[kPerVector<T>] = {};
#pragma unroll 8
    for (int other = 0; other < block.step.splits; ++other) {
      largest = fmaxf(largest, part_sum(other).largest);
    }
#pragma unroll 8
    for (int other = 0; other < block.step.splits; ++other) {
      const float share = fast_exp2(part_sum(other).largest - largest);
      total += share * part_sum(other).total;
      block.add_part(sums, share, other, slot, column);
    }
    const float inverse = 1 / total;
    block.out().store(row, column, make_vector<T>([&](int i) { return sums[i] * inverse; }));
    if (column == 0) block.problem.lse[block.head_slot(slot)] = {largest, inverse};
  });
}

}  // namespace informer::cuda
