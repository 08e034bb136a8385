// The model's fused layers as plain data and functions. informer_fast/kernels/layers calls them.
#pragma once

#include "../threads.h"
#include "problem.h"

namespace informer::cpu {

// Kernels walk an array in groups of this many rows, and write one row of column sums for each.
constexpr int kGroup = 32;

// Dense [rows, width]. Every field of an absent one is zero.
struct Array {
  char* data;
  int64_t rows;
  int width;
  DType dtype;
};

// An element survives if absorb(absorb(state, first_row + row), column) >= threshold.
struct Dropout {
  uint32_t state, threshold;
  float keep_scale;
  int64_t first_row;
};

struct BatchNorm {
  Array weight, bias, mean, variance;
  float epsilon;
};

enum class Activation : int { kGelu, kRelu };

// Results come first. Each function checks its shapes, and is described where it is defined. Of a
// result's two forms, `full` and `rounded`, one may be absent, and so may one of their gradients.
struct LayerKernels {
  void (*add_dropout)(const Threads&, Array, Array, Array, Array, Array, int, Dropout);
  void (*activate)(const Threads&, Array, Array, Array, Activation, Dropout);
  void (*activate_backward)(const Threads&, Array, Array, Array, Array, Array, Activation, Dropout);
  void (*add_norm)(const Threads&, Array, Array, Array, Array, Array, Array, Array, Array, Array,
                   float, Dropout);
  void (*add_norm_backward)(const Threads&, Array, Array, Array, Array, Array, Array, Array, Array,
                            Array, Dropout);
  void (*elu_pool)(const Threads&, Array, Array, Array, BatchNorm, int);
  void (*elu_pool_backward)(const Threads&, Array, Array, Array, Array, Array, BatchNorm, int);
  void (*batch_norm_backward)(const Threads&, Array, Array, Array, BatchNorm);
  void (*to_tiles)(const Threads&, Array, Array, Array, int);
  void (*from_tiles)(const Threads&, Array, Array, Array, Array, int);
  void (*spread)(const Threads&, Array, Array, const int64_t*, int, int, int);
  void (*thin_product)(const Threads&, Array, Array, Array, Array);
  void (*transpose)(const Threads&, Array, Array);
};

// Out of line, so that no kernel instantiates code of the standard library.
[[noreturn]] void refuse_shapes();

}  // namespace informer::cpu
