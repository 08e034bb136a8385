// The backward pass. A block owns the same keys as in the forward pass, and so their rows of dK
// and dV. It reads dO, K and V once and writes dQ, dK and dV once. Of each 64 keys a warp takes 16
// and makes their dK and dV; the warps then swap dS, and each adds to the dQ of 16 queries.
//
// Shared memory: header | selected Q | selected dO | dS | ring | a weight per query. Where
// that is too much, the tight layout has no tile for dS, which overwrites the ring's dO.
#pragma once

#include "cuda/sums.cuh"

namespace informer::cuda {

template <typename T, int kWidth>
struct Backward {
  using RowTile = Tile<T, kWidth>;
  // dS and dO must be of one size, and the ring must hold just one item: K, V, dO.
  static constexpr bool kMayBeTight = kGeneral<T> && kWidth == kTileRows;
  // TF32 has as many significant bits as float16.
  static constexpr DType kPrecision = kIs<T, Float32>    ? DType::kFloat32
                                      : kIs<T, BFloat16> ? DType::kBFloat16
                                                         : DType::kFloat16;

  const Block<T, kWidth>& block;
  const Problem& problem = block.problem;
  SharedHeader& shared = block.shared;
  const RowTile q_tile = block.first_tile(), grad_tile = q_tile + 1;
  const Tile<T, kTileRows> grad_logits{
      (grad_tile + (kMayBeTight && block.arguments.tight ? 3 : 1)).data};  // [key][query]
  const Ring<T, kWidth> ring{
      {kMayBeTight && block.arguments.tight ? (grad_tile + 1).data : (grad_logits + 1).data},
      block.step.slots};
  float* const fill_weights = reinterpret_cast<float*>((ring.first + ring.slots).data);

  INFORMER_DEVICE Rows<T> grad_out() const {
    return block.query_rows(block.arguments.gradients.out, problem.v_dim);
  }
  INFORMER_DEVICE Rows<T> grad_q() const {
    return block.query_rows(block.arguments.gradients.q, problem.qk_dim);
  }

  // Row r of a tile of dO reaches dV through the fill with weight fill_scale * fill_weight(r).
  // A running mean's 1 / (row + 1) is split in two so that the weight suits a half type.
  INFORMER_DEVICE float fill_scale(int tile) const {
    if (!problem.masked) return 1.0f / block.extents.k_len;
    return problem.mean_fill ? 1.0f / (block.queries.tile_begin(tile) + 1) : 1;
  }
  INFORMER_DEVICE auto fill_weight(int tile) const {
    return [own = fill_weights + tile * kTileRows](int r) { return own[r]; };
  }
  INFORMER_DEVICE void weigh_queries() const {
    block.weigh_queries(fill_weights, block.runs(kDifferentiate), [&](int row) {
      const float tile_start = (row & -kTileRows) + 1;
      return problem.mean_fill ? tile_start * fast_reciprocal(row + 1) : 1;
    });
  }

  INFORMER_DEVICE void sum_fill_gradient() const {
    ring.stream(
        block.queries.tiles(), 1,
        [&](int tile, RowTile into) { into.fetch(grad_out(), block.queries, tile); },
        [&](int tile, RowTile rows) {
          add_column_sums(rows, fill_weight(tile), fill_scale(tile), shared.sums[0],
                          shared.sums[0]);
        });
  }

  // Starts loading the query tile at `first_slot`, and finds delta = dO . O for each of its rows.
  INFORMER_DEVICE void fetch_queries(int first_slot) const {
    const auto row_of = [&](int r) { return block.selected_row(block.selected(), first_slot + r); };
    const unsigned thread = unhoisted(thread_index());
    const int r = thread / 2, row = row_of(r);
    q_tile.fetch(block.q(), row_of);
    grad_tile.fetch(grad_out(), row_of);
    const Rows<T> grad = grad_out(), out = block.out();
    float delta = 0;
    repeat<RowTile::kRowVectors / 2, 4>(out.regular(), [&](int pair) {
      const int column = (2 * pair + thread % 2) * kPerVector<T>;
      const Vector a = grad.load(row, column), b = out.load(row, column);
#pragma unroll
      for (int i = 0; i < kPerVector<T>; ++i) delta += element<T>(a, i) * element<T>(b, i);
    });
    delta += shuffle(delta, lane_index() ^ 1);
    if (thread % 2) return;
    shared.rows[r] = row;
    shared.deltas[r] = delta;
    shared.normalisers[r] = row < 0 ? Normaliser{} : problem.lse[block.head_slot(first_slot + r)];
    if (block.drops()) shared.dropout_states[r] = dropout_row_state(problem, block.head, row);
  }

  // The warp's 16 keys against kQueries queries from row `first` of the query tile.
  template <int kQueries, bool kKeys, bool kValues>
  INFORMER_DEVICE void differentiate_keys(RowTile k, RowTile v, int first_key, int first,
                                          Fragment<kWidth>& grad_k,
                                          Fragment<kWidth>& grad_v) const {
    Fragment<kQueries> weights = row_dots<kQueries, true>(k, q_tile.from_row(first));
    Fragment<kQueries> grads;
    if constexpr (kKeys) grads = row_dots<kQueries>(v, grad_tile.from_row(first));
    const auto key_of = [&](int half) { return first_key + lane_row(half); };

    weights.each(
        [&](float& logit, int, int) { logit = rounded_product(logit, problem.scale * kLog2E); });
    if (problem.masked || first_key + kWarpRows > block.keys.end) {
      weights.each([&](float& logit, int half, int r) {
        const int last_key = problem.masked ? shared.rows[first + r] : block.keys.end - 1;
        if (key_of(half) > last_key) logit = -INFINITY;
      });
    }
    const auto through_softmax = [&](auto kept_of) {
      weights.each_with(grads, [&](float& weight, float& grad, int half, int r) {
        const Normaliser row = shared.normalisers[first + r];
        // The limit acts only if tensor cores round k . q otherwise than q . k.
        const float softmax = fast_exp2(fminf(weight - row.offset, 0)) * row.reciprocal;
        const float kept = kept_of(first + r, key_of(half));
        weight = softmax * kept;
        grad =
            is_saturated(row, kPrecision) ? 0 : softmax * (grad * kept - shared.deltas[first + r]);
      });
    };
    if (block.drops()) {
      through_softmax([&](int r, uint32_t key) {
        const uint32_t draw = absorb(shared.dropout_states[r], key);
        return draw < problem.drop_threshold ? 0 : problem.keep_scale;
      });
    } else {
      through_softmax([](int, int) { return 1.0f; });
    }

    if constexpr (kValues) add_weighted_rows<T>(grad_v, weights, grad_tile.from_row(first));
    if constexpr (kKeys) {
      grads.write(grad_logits.warp_rows().from_column(first));
      add_weighted_rows<T>(grad_k, grads, q_tile.from_row(first));
    }
  }

  // The warp's 16 queries against all 64 keys.
  INFORMER_DEVICE void differentiate_queries(RowTile k, Fragment<kWidth>& sums) const {
    const auto own = grad_logits.from_column(warp_index() * kWarpRows);
#pragma unroll(sizeof(T) * kWidth <= 128 ? 4 : 1)
    for (int first = 0; first < kTileRows; first += 16) {
      add_weighted_rows(sums, own.from_row(first), k.from_row(first));
    }
  }

  // Visits the warp's cells of the block's dQ in the workspace, beside those of `sums`.
  template <typename Visit>
  INFORMER_DEVICE void each_part_cell(int first_slot, Fragment<kWidth>& sums, Visit visit) const {
    const int warp_slot = unhoisted(first_slot) + warp_index() * kWarpRows;
    float* const part = block.part_row(block.split, warp_slot);
    sums.each([&](float& sum, int half, int column) {
      const int r = lane_row(half);
      if (warp_slot + r < block.extents.n_top) visit(sum, part[r * kWidth + column]);
    });
  }

  INFORMER_DEVICE void save_queries(int first_slot, Fragment<kWidth>& sums) const {
    each_part_cell(first_slot, sums, [](float sum, float& cell) { cell = sum; });
  }

  // dQ stays in registers if there is one query tile, and in the workspace if there are more.
  INFORMER_DEVICE bool many_queries() const { return block.extents.n_top > kTileRows; }

  // What the fill gives the warp's rows of dV. `turn` says which of the block's sums is current.
  INFORMER_DEVICE Fragment<kWidth> fill_gradient(int tile, RowTile grad_rows, int turn) const {
    if (!problem.masked) {
      Fragment<kWidth> grads;
      grads.each([&](float& grad, int, int column) { grad = shared.sums[0][column]; });
      return grads;
    }
    const float* const carry = shared.sums[turn];
    add_column_sums(grad_rows, fill_weight(tile), fill_scale(tile), carry, shared.sums[1 - turn]);
    return running_sums<true>(grad_rows, fill_weight(tile), fill_scale(tile), carry);
  }

  // One tile of keys against every query: with kKeys its dK and its share of dQ, with kValues its
  // dV. `tiles` are K, V and, if masked, dO; the results leave through V's.
  template <bool kKeys, bool kValues>
  INFORMER_DEVICE void differentiate_tile(int tile, RowTile tiles, int turn,
                                          Fragment<kWidth>& query_sums) const {
    const int n_top = block.extents.n_top, own = warp_index() * kWarpRows;
    const RowTile own_k = tiles.warp_rows(), own_v = (tiles + 1).warp_rows();
    Fragment<kWidth> grad_k, grad_v;
    if constexpr (kValues) grad_v = fill_gradient(tile, tiles + 2, turn);
    if (kMayBeTight && block.arguments.tight) sync_block();  // dO is free for dS
#pragma unroll 1
    for (int slot = 0; slot < n_top; slot += kTileRows) {
      if (many_queries()) {
        fetch_queries(slot);
        commit_copies();
        if constexpr (kKeys) {
          each_part_cell(slot, query_sums, [](float& sum, float cell) { sum = cell; });
        }
        wait_for_copies<0>();
        sync_block();
      }
#pragma unroll 1
      for (int first = 0; first < smaller(kTileRows, n_top - slot); first += 16) {
        const int first_key = block.keys.tile_begin(tile) + own;
        differentiate_keys<16, kKeys, kValues>(own_k, own_v, first_key, first, grad_k, grad_v);
      }
      sync_block();  // dS is complete
      if constexpr (kKeys) {
        if (slot + own < n_top) differentiate_queries(tiles, query_sums);
        if (many_queries()) save_queries(slot, query_sums);
      }
    }
    const auto row_of = [&](int r) { return block.keys.row(tile, own + r); };
    const Gradients& gradients = block.arguments.gradients;
    if constexpr (kKeys) {
      grad_k.each([&](float& grad, int, int) { grad *= problem.scale; });
      grad_k.store(own_v, block.key_rows(gradients.k, problem.qk_dim), row_of);
    }
    if constexpr (kValues) grad_v.store(own_v, block.key_rows(gradients.v, problem.v_dim), row_of);
  }

  // Keys stream last to first, which is the way a running sum's gradient accumulates.
  INFORMER_DEVICE void differentiate(bool to_workspace) const {
    const int last = block.keys.tiles() - 1;
    Fragment<kWidth> query_sums;
    if (many_queries()) {
      for (int slot = 0; slot < block.extents.n_top; slot += kTileRows) {
        save_queries(slot, query_sums);
      }
    }
    ring.stream(
        last + 1, problem.masked ? 3 : 2,
        [&](int item, RowTile into) {
          into.fetch(block.k(), block.keys, last - item);
          (into + 1).fetch(block.v(), block.keys, last - item);
          if (problem.masked) (into + 2).fetch(grad_out(), block.keys, last - item);
        },
        [&](int item, RowTile tiles) {
          if constexpr (kWidth < kMaxWidth) {
            differentiate_tile<true, true>(last - item, tiles, item % 2, query_sums);
          } else {
            // Three accumulators this wide would spill, so the weights are computed twice.
            differentiate_tile<true, false>(last - item, tiles, item % 2, query_sums);
            differentiate_tile<false, true>(last - item, tiles, item % 2, query_sums);
          }
        });

    if (!to_workspace) {
      const int* const own_rows = shared.rows + warp_index() * kWarpRows;
      query_sums.each([&](float& sum, int, int) { sum *= problem.scale; });
      query_sums.store(q_tile.warp_rows(), grad_q(), [&](int r) { return own_rows[r]; });
    } else if (!many_queries()) {
      save_queries(0, query_sums);
    }
  }

  INFORMER_DEVICE void merge_queries() const {
    block.each_selected_vector([&](int slot, int column) {
      const int row = block.selected_row(block.selected(), slot);
      float sums[kPerVector<T>] = {};
#pragma unroll 8
      for (int other = 0; other < block.step.splits; ++other) {
        block.add_part(sums, problem.scale, other, slot, column);
      }
      grad_q().store(row, column, make_vector<T>([&](int i) { return sums[i]; }));
    });
  }
};

template <typename T, int kWidth>
INFORMER_DEVICE void clear_padded_gradients(const Block<T, kWidth>& block) {
  const Gradients& gradients = block.arguments.gradients;
  const Problem& problem = block.problem;
  block.clear_padding(gradients.q, problem.qk_dim, block.query_order(), block.extents.q_len);
  block.clear_padding(gradients.k, problem.qk_dim, block.key_order(), block.extents.k_len);
  block.clear_padding(gradients.v, problem.v_dim, block.key_order(), block.extents.k_len);
}

template <typename T, int kWidth>
INFORMER_KERNEL(kThreads)
void backward_kernel(INFORMER_PARAMETER Arguments arguments) {
  wait_for_earlier_kernels();
  const Block<T, kWidth> block(arguments);
  if (kGeneral<T> && block.runs(kDifferentiate)) clear_padded_gradients(block);
  if (block.extents.n_top == 0) return;
  const Backward<T, kWidth> pass{block};
  const bool masked = block.problem.masked;
  const bool merges = block.shares_head() || pass.many_queries();

  if (block.runs(kSumFill)) {
    pass.grad_out().prefetch(block.queries, masked ? block.queries.tiles() - 2 : 0);
    start_sums(block, 0, 0);
  }
  if (block.runs(kDifferentiate)) {
    block.k().prefetch(block.keys, block.keys.tiles() - 2);
    block.v().prefetch(block.keys, block.keys.tiles() - 2);
    if (!pass.many_queries()) pass.fetch_queries(0);
  }
  if (block.step.phases != kMergeQueries) pass.weigh_queries();

  if (block.runs(kSumFill)) {
    if (!masked || block.split > 0) pass.sum_fill_gradient();
    if (block.shares_head()) publish_sums(block);
  }
  block.join(kSumFill, kDifferentiate);
  if (block.runs(kDifferentiate)) {
    if (block.shares_head()) start_sums(block, masked ? block.split + 1 : 0, block.step.splits);
    broadcast_row<kWidth>(pass.grad_q(), block.queries, pass.fill_weights,
                          [](int) { return 0.0f; });
    pass.differentiate(merges);
  }
  block.join(kDifferentiate, kMergeQueries);
  if (block.runs(kMergeQueries) && merges) {
    sync_block();
    pass.merge_queries();
  }
}

}  // namespace informer::cuda
