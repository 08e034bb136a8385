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

// A selected row's weights are exp(logit - offset) * reciprocal, and `offset` is one of its logits.
struct Normaliser {
  float offset, reciprocal;
};

struct Problem : Settings {
  Tensor q, k, v, out;
  int64_t* selected;
  Normaliser* lse;
  int64_t seed;
  const int64_t* seed_address;             // replaces seed unless null
  const int64_t* sample_index;             // replaces the draw unless null
  const Extents* extents;                  // one for each sequence, or null
  const int64_t *query_order, *key_order;  // [B,L], or null
};

struct Gradients {
  Tensor out, q, k, v;
};

INFORMER_SHARED int clamp_index(int64_t value, int low, int high) {
  return value < low ? low : value > high ? high : static_cast<int>(value);
}

// Whether one of the row's weights rounds to 1 in `dtype`. Its dS is then taken as zero, since the
// true one is smaller than the rounding of dO . O, which large q and k would magnify.
INFORMER_SHARED bool is_saturated(Normaliser row, DType dtype) {
  const float gap = dtype == DType::kFloat32 ? 0 : dtype == DType::kFloat16 ? 0x1p-12f : 0x1p-9f;
  return row.reciprocal >= 1 - gap;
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

// Where a sequence's rows lie among the `length` of the padded tensor; without `positions`, in
// turn.
struct Order {
  const int64_t* positions;
  int length;
};

INFORMER_SHARED Order sequence_order(const int64_t* orders, int sequence, int length) {
  return {orders ? orders + int64_t{sequence} * length : nullptr, length};
}

// Clamped, as the extents are.
INFORMER_SHARED int64_t position(Order order, int64_t row) {
  return order.positions ? clamp_index(order.positions[row], 0, order.length - 1) : row;
}

// Where the first `count` rows start if no gap parts them, and otherwise -1. They ascend, so their
// ends tell. Real rows between leading and trailing padding thus need no look-up.
INFORMER_SHARED int gapless_start(Order order, int count) {
  if (!order.positions || count == 0) return 0;
  const int first = position(order, 0);
  return position(order, count - 1) == first + count - 1 ? first : -1;
}

}  // namespace informer
