// Sample and score: M = max - sum / Lk over each query's sampled keys, stored as a rank.
#pragma once

#include "cuda/block.cuh"

namespace informer::cuda {

struct Score {
  float largest = -INFINITY, total = 0;

  INFORMER_DEVICE void add(float dot, bool sampled = true) {
    if (sampled) largest = fmaxf(largest, dot);  // drops a NaN, which the total keeps
    total += dot;
  }

  // An integer that orders as the score does, with NaN highest. No score has rank zero.
  INFORMER_DEVICE uint32_t rank(float inverse_k_len) const {
    const float score = largest - total * inverse_k_len;
    if (score != score) return ~0u;
    return score < 0 ? ~to_bits(score) : to_bits(score) | 0x80000000u;
  }
};

// The shared sample: each tile of Q is multiplied with the sampled keys. A sample of one tile
// stays in `resident`; a longer one streams beside Q. Rows past the end get rank zero.
template <typename T, int kWidth>
INFORMER_DEVICE void score_shared(const Block<T, kWidth>& block, Tile<T, kWidth> resident,
                                  Ring<T, kWidth> ring, uint32_t* ranks) {
  const int n_sample = block.extents.n_sample, sample_tiles = divide_up(n_sample, kTileRows);
  const bool streams_sample = sample_tiles > 1;
  const Rows<T> q = block.q();
  const auto fetch_sample = [&](int tile, Tile<T, kWidth> into) {
    into.fetch(block.k(), [&](int r) {
      const int j = tile * kTileRows + r;
      return j < n_sample ? shared_sample_key(block.problem, j, block.extents.k_len) : -1;
    });
  };

  const float inverse_k_len = 1.0f / block.extents.k_len;
  Score scores[2];
  int fetch_q = 0, fetch_keys = 0, use_q = 0, use_keys = 0;
  const auto advance = [&](int& q_tile, int& sample_tile) {
    if (++sample_tile == sample_tiles) sample_tile = 0, ++q_tile;
  };
  ring.stream(
      block.queries.tiles() * sample_tiles, streams_sample ? 2 : 1,
      [&](int item, Tile<T, kWidth> tiles) {
        tiles.fetch(q, block.queries, fetch_q);
        if (streams_sample || item == 0) {
          fetch_sample(fetch_keys, streams_sample ? tiles + 1 : resident);
        }
        advance(fetch_q, fetch_keys);
      },
      [&](int, Tile<T, kWidth> tiles) {
        const Tile<T, kWidth> sample = streams_sample ? tiles + 1 : resident;
        const int count = smaller(kTileRows, n_sample - use_keys * kTileRows);
        // Rows past the sample are zeros: harmless to the total, but not to the maximum.
        const auto add_dots = [&](auto dots) {
          dots.each([&](float dot, int half, int j) { scores[half].add(dot, j < count); });
        };
        if (count <= 48) {
          add_dots(row_dots<48>(tiles.warp_rows(), sample));
        } else {
          add_dots(row_dots<kTileRows>(tiles.warp_rows(), sample));
        }
        if (use_keys == sample_tiles - 1) {
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const Score score{quad_max(scores[half].largest), quad_sum(scores[half].total)};
            const int row = block.queries.tile_begin(use_q) + warp_index() * 16 + lane_row(half);
            if (lane_column() == 0) {
              ranks[row] = row < block.queries.end ? score.rank(inverse_k_len) : 0;
            }
            scores[half] = {};
          }
        }
        advance(use_q, use_keys);
      });
}

// Per-query samples. The first `staged_keys` rows of K are copied to `staged`, and the rest come
// from global memory. A warp takes eight queries, one for each quad, as the columns of a product
// whose rows are two keys of each query: the diagonals are the dot products wanted.
template <int kBlockThreads, typename T, int kWidth>
INFORMER_DEVICE void score_gathered(const Block<T, kWidth>& block, T* staged, uint32_t* ranks) {
  constexpr int kRowVectors = kWidth / kPerVector<T>, kLoads = kRowVectors / 4;
  const Rows<T> q = block.q(), k = block.k();
  const int n_sample = block.extents.n_sample, k_len = block.extents.k_len;
  const int staged_keys = smaller(block.step.staged_keys, k_len);  // at least one
  for (int i = thread_index(); i < staged_keys * kRowVectors; i += kBlockThreads) {
    k.fetch(staged + i * kPerVector<T>, i / kRowVectors, i % kRowVectors * kPerVector<T>);
  }
  commit_copies();
  wait_for_copies<0>();
  sync_block();

  const float inverse_k_len = 1.0f / k_len;
  const int quad = lane_index() / 4, member = lane_index() % 4;
  // Neighbouring quads start in different halves of the banks, whichever keys they hold.
  const auto column_of = [&](int load) {
    return ((load + quad) % kLoads * 4 + member) * kPerVector<T>;
  };
  const auto load_key = [&](int key, int column) {
    const bool is_staged = key < staged_keys;
    if (!k.aligned && !is_staged) return k.load(key, column);
    // One load through a generic address, so that a warp does not branch on where its keys are.
    // Columns past the head size are zeros in any staged row.
    const bool has_column = column < k.width;
    const T* const in_shared = staged + (has_column ? key * kWidth : 0) + column;
    return *(is_staged || !has_column ? reinterpret_cast<const Vector*>(in_shared)
                                      : k.vector_at(key, column));
  };

  for (int first = block.queries.begin + warp_index() * 8; first < block.queries.end;
       first += kBlockThreads / 4) {
    const int row = smaller(first + quad, block.queries.end - 1);
    const int64_t* sample = block.problem.sample_index + int64_t{row} * n_sample;
    const auto read_index = [&](int j) { return sample[smaller(j + member, n_sample - 1)]; };
    Vector query[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) query[load] = q.load(row, column_of(load));

    Score score;
    int64_t upcoming[2] = {read_index(0), read_index(4)};
#pragma unroll 1
    for (int j = 0; j < n_sample; j += 8) {
      const int own_keys[2] = {clamp_index(upcoming[0], 0, k_len - 1),
                               clamp_index(upcoming[1], 0, k_len - 1)};
      upcoming[0] = read_index(j + 8), upcoming[1] = read_index(j + 12);
      repeat<4, sizeof(T) == 2 && kLoads <= 2 ? 4 : 1>(k.aligned, [&](int i) {
        const int top = shuffle(own_keys[0], 4 * quad + i);
        const int bottom = shuffle(own_keys[1], 4 * quad + i);
        float dots[4] = {};
#pragma unroll
        for (int load = 0; load < kLoads; ++load) {
          const Vector a = load_key(top, column_of(load)), b = load_key(bottom, column_of(load));
#pragma unroll
          for (int w = 0; w < 4; w += 2) {
            multiply_words<T>(dots, {a.words[w], b.words[w], a.words[w + 1], b.words[w + 1]},
                              query[load].words[w], query[load].words[w + 1]);
          }
        }
        if (j + i < n_sample) score.add(quad % 2 ? dots[1] : dots[0]);
        if (j + i + 4 < n_sample) score.add(quad % 2 ? dots[3] : dots[2]);
      });
    }
    if (member == quad / 2)
      ranks[first + quad] = row == first + quad ? score.rank(inverse_k_len) : 0;
  }
  sync_block();
}

}  // namespace informer::cuda
