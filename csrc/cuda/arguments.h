// What a kernel receives, and the sizes that the kernels and their launch code agree on.
#pragma once

#include <cstdint>

#include "problem.h"

namespace informer::cuda {

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;
constexpr int kWarpRows = 16;  // the height of one tensor-core product
constexpr int kTileRows = kWarps * kWarpRows;
constexpr int kMaxWidth = 128;
constexpr int kMaxStages = 4;
// Rows of a tile are this much longer than their data, which puts 8 rows in different banks.
constexpr int kRowPadding = 16;

// A block that owns a whole head runs all three phases. Blocks that share a head need each other's
// results between phases: they are a cluster and meet at its barrier, or run one phase a launch.
enum Phase : int {
  kScore = 1,
  kAttend = 2,
  kFill = 4,
  kSumFill = 1,
  kDifferentiate = 2,
  kMergeQueries = 4,
  kAllPhases = 7,
};

// How one launch divides its work and its shared memory.
struct Step {
  int phases;
  int splits;            // blocks for each head
  int q_chunk, k_chunk;  // rows for each block: multiples of kTileRows
  int slots;             // tiles in the ring that rows stream through
  int staged_keys;       // rows of K held in shared memory for per-query samples
};

// total * 2^largest. The logarithm of that would round too coarsely to weight parts by.
struct alignas(8) SoftmaxSum {
  float largest, total;
};

// Global scratch. "Part" counts through head x split, and `width` is the tile width.
struct Workspace {
  uint32_t* ranks;           // [head][rank_stride]: scores as ordered integers
  int64_t* selections;       // [part][u]: each block's copy of the selection
  float* sums;               // [part][width]: column sums of the block's rows
  float* rows;               // [part][u][width]: its share of the attended rows, or of dQ
  SoftmaxSum* softmax_sums;  // [part][u]: its share of each softmax sum
  int64_t rank_stride;
};

struct Arguments {
  Problem problem;
  Gradients gradients;
  Step step;
  Workspace workspace;
  bool aligned;  // all rows are whole, aligned Vectors, and less than 2 GiB apart
  bool tight;    // the layout of shared memory; see backward.cuh
};

using Kernel = void (*)(Arguments);

struct KernelSet {
  Kernel forward, backward, score_gathered;
};

// `width` is the tile width: 32, 64 or 128. Defined in kernels.cu.
template <typename T>
KernelSet kernels_for(int width);

// The threads of the launch that only scores per-query samples; long rows need more registers each.
INFORMER_SHARED constexpr int gather_threads(int row_bytes) { return row_bytes <= 256 ? 512 : 256; }

// The start of every block's shared memory; tiles follow it.
struct alignas(16) SharedHeader {
  int rows[kTileRows];  // the query tile's positions, -1 past the end of the selection
  Normaliser normalisers[kTileRows];
  float deltas[kTileRows];
  uint32_t dropout_states[kTileRows];
  float sums[2][kMaxWidth];
  uint32_t exchange[2][kWarps];
};

INFORMER_SHARED int divide_up(int value, int divisor) { return (value - 1 + divisor) / divisor; }

}  // namespace informer::cuda
