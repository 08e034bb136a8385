// Every hardware instruction that the kernels use. With runtime.cuh, this is all that the tests
// replace to run the kernels on the host. Fragment layouts are those of the PTX ISA manual.
#pragma once

#include <cstdint>

#include "cuda/elements.h"

#define INFORMER_DEVICE __device__ __forceinline__
#define INFORMER_KERNEL(threads) __global__ __launch_bounds__(threads, 1)
#define INFORMER_PARAMETER const __grid_constant__

namespace informer::cuda {

INFORMER_DEVICE int thread_index() { return threadIdx.x; }
INFORMER_DEVICE int block_index() { return blockIdx.x; }
INFORMER_DEVICE void sync_block() { __syncthreads(); }
INFORMER_DEVICE void sync_warp() { __syncwarp(); }

// A barrier for the blocks of a cluster, which also orders their global memory accesses.
INFORMER_DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
#endif
}

// From sm_90 a kernel is launched while the one before it ends, and must wait here for its results.
INFORMER_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INFORMER_DEVICE void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// `value`, unknown to the optimiser. What derives from it is computed where it is used, instead of
// once before the enclosing loop and then held in registers that the accumulators need.
INFORMER_DEVICE int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

INFORMER_DEVICE char* shared_memory() {
  extern __shared__ Vector dynamic_shared[];
  return reinterpret_cast<char*>(dynamic_shared);
}

template <typename Value>
INFORMER_DEVICE Value shuffle(Value value, int lane) {
  return __shfl_sync(~0u, value, lane);
}
INFORMER_DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(~0u, value); }
INFORMER_DEVICE int warp_sum(int value) { return __reduce_add_sync(~0u, value); }
INFORMER_DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
INFORMER_DEVICE uint32_t to_bits(float value) { return __float_as_uint(value); }
INFORMER_DEVICE float from_bits(uint32_t bits) { return __uint_as_float(bits); }

INFORMER_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Never fused into a later addition, so both passes round a logit alike.
INFORMER_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }

// Within one unit in the last place.
INFORMER_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Two floats rounded to a 16-bit type, `low` in the low half.
template <typename T>
INFORMER_DEVICE uint32_t pack(float low, float high) {
  uint32_t word;
  if constexpr (kIs<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

INFORMER_DEVICE float half_to_float(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

INFORMER_DEVICE uint32_t round_to_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(from_bits(bits)));
  return bits;
}

INFORMER_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts copying one Vector from global to shared memory; zeros, and no read, unless `present`.
INFORMER_DEVICE void copy_async(void* shared, const void* global, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(present ? 16 : 0));
}

INFORMER_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until no more than this thread's newest kPending groups of copies are unfinished.
template <int kPending>
INFORMER_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 16-byte matrices. Lane i names row i % 8 of matrix i / 8, and from each matrix receives
// word i % 4 of row i / 4; with kTransposed, of the matrix transposed as 16-bit elements.
template <bool kTransposed>
INFORMER_DEVICE void load_matrices(uint32_t (&out)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  }
}

#define INFORMER_MMA(shape, type)                                           \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type      \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))

// c (16 x 8) += a (16 rows of 8 words) . b (8 columns of 8 words). With g = lane / 4 and
// t = lane % 4, a lane holds words t, t, t + 4, t + 4 of a's rows g, g + 8, g, g + 8; words t and
// t + 4 of b's column g; and columns 2t and 2t + 1 of c's row g, then of row g + 8.
template <typename T>
INFORMER_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high) {
  if constexpr (kIs<T, Half>) {
    INFORMER_MMA("m16n8k16", "f16");
  } else if constexpr (kIs<T, BFloat16>) {
    INFORMER_MMA("m16n8k16", "bf16");
  } else {
    INFORMER_MMA("m16n8k8", "tf32");
  }
}

#undef INFORMER_MMA

}  // namespace informer::cuda
