// One call of the operator as plain data, for the CPU and CUDA kernels alike.
// informer_fast/kernels/problem.py states what each tensor holds.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define INFORMER_SHARED __host__ __device__ __forceinline__
#else
// Internal linkage: a copy compiled for one instruction set must not stand in for another's.
#define INFORMER_SHARED static inline
#endif

namespace informer {

enum class DType : int { kFloat32, kFloat16, kBFloat16 };

struct Extents {
  int q_len, k_len, n_top, n_sample;
};

struct Settings {
  DType dtype;
  int batch, heads;
  Extents full;  // before padding is cut out; full.n_top is the row length of selected and lse
  int qk_dim, v_dim;
  bool per_query;
  float scale;
  bool masked, mean_fill;
  uint32_t drop_threshold;  // zero without dropout
  float keep_scale;
};

// [B,H,L,D] with a dense last dimension. Strides count elements.
struct Tensor {
  void* data;
  int64_t batch_stride, head_stride, row_stride;
};

struct Problem : Settings {
  Tensor q, k, v, out;
  int64_t* selected;
  float* lse;
  int64_t seed;
  const int64_t* seed_address;  // replaces seed unless null
  const int64_t* sample_index;  // replaces the draw unless null
  const Extents* extents;       // one for each sequence, or null
};

struct Gradients {
  Tensor out, q, k, v;
};

INFORMER_SHARED int clamp_index(int64_t value, int low, int high) {
  return value < low ? low : value > high ? high : static_cast<int>(value);
}

// `head` counts through batch x heads. Clamped, so that no values can lead a kernel out of bounds.
// n_top == 0 means nothing to do.
INFORMER_SHARED Extents head_extents(const Problem& p, int head) {
  if (!p.extents) return p.full;
  Extents own = p.extents[head / p.heads];
  if (own.q_len < 1 || own.k_len < 1) return {};
  own.q_len = clamp_index(own.q_len, 1, p.full.q_len);
  own.k_len = p.masked ? own.q_len : clamp_index(own.k_len, 1, p.full.k_len);
  own.n_top = clamp_index(own.n_top, 1, own.q_len < p.full.n_top ? own.q_len : p.full.n_top);
  own.n_sample = clamp_index(own.n_sample, 1, p.full.n_sample);
  return own;
}

}  // namespace informer
