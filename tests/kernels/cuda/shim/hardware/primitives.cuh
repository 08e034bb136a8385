// The host twin of csrc/cuda/hardware/primitives.cuh. Fragment layouts follow the PTX ISA manual:
// "Matrix Fragments for mma.m16n8k8", "... for mma.m16n8k16 with floating point type", "ldmatrix".
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuda/elements.h"
#include "fibers.h"

#define INFORMER_DEVICE inline
#define INFORMER_KERNEL(threads)
#define INFORMER_PARAMETER const

namespace informer::cuda {

template <typename To, typename From>
To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

// What each lane of the warp passed to a collective.
template <typename Value>
struct Offers {
  static_assert(sizeof(Value) <= shim::kExchangeBytes);
  const shim::Exchange& bytes;

  Offers(int site, const Value& own) : bytes(shim::exchange(site, &own, sizeof(Value))) {}
  const Value& operator[](int lane) const { return *reinterpret_cast<const Value*>(bytes[lane]); }
};

inline int thread_index() { return shim::thread; }
inline int block_index() { return shim::block; }
inline void sync_block() { shim::sync_block(); }
inline void sync_warp() { Offers<int>(__LINE__, 0); }
inline void sync_cluster() { shim::sync_cluster(); }
inline void wait_for_earlier_kernels() { shim::wait_for_earlier_kernels(); }
inline void prefetch_to_l2(const void* global) { *static_cast<const volatile char*>(global); }
inline int unhoisted(int value) { return value; }
inline char* shared_memory() { return shim::shared_memory; }

template <typename Value>
Value shuffle(Value value, int lane) {
  return Offers<Value>(__LINE__, value)[lane];
}

inline int warp_sum(int value) {
  const Offers<int> values(__LINE__, value);
  uint32_t sum = 0;
  for (int lane = 0; lane < 32; ++lane) sum += values[lane];
  return sum;
}

inline uint32_t warp_max(uint32_t value) {
  const Offers<uint32_t> values(__LINE__, value);
  for (int lane = 0; lane < 32; ++lane) value = values[lane] > value ? values[lane] : value;
  return value;
}

inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
inline uint32_t to_bits(float value) { return bit_cast<uint32_t>(value); }
inline float from_bits(uint32_t bits) { return bit_cast<float>(bits); }
inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float rounded_product(float a, float b) { return a * b; }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float half_to_float(uint16_t bits) { return bit_cast<_Float16>(bits); }

template <typename T>
uint32_t pack(float low, float high) {
  const auto round = [](float x) -> uint32_t {
    if (kIs<T, Half>) return bit_cast<uint16_t>(static_cast<_Float16>(x));
    return std::isnan(x) ? 0x7FFF : (to_bits(x) + 0x7FFF + (to_bits(x) >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

inline uint32_t round_to_tf32(uint32_t bits) {
  return std::isnan(from_bits(bits)) ? bits : (bits + 0x1000) & ~0x1FFFu;
}

inline void copy_async(void* shared, const void* global, bool present) {
  shim::start_copy({shared, present ? global : nullptr});
}
inline void commit_copies() { shim::commit_copies(); }
template <int kPending>
void wait_for_copies() {
  shim::wait_for_copies(kPending);
}

template <bool kTransposed>
void load_matrices(uint32_t (&out)[4], const void* row) {
  if (reinterpret_cast<uintptr_t>(row) % 16) shim::fail("a misaligned matrix row");
  struct Row {
    uint16_t cells[8];
  };
  const Offers<Row> rows(__LINE__, *static_cast<const Row*>(row));
  const int group = shim::thread % 32 / 4, pair = shim::thread % 4 * 2;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto cell = [&](int r, int c) -> uint32_t {
      return kTransposed ? rows[8 * matrix + c].cells[r] : rows[8 * matrix + r].cells[c];
    };
    out[matrix] = cell(group, pair) | cell(group, pair + 1) << 16;
  }
}

template <typename T>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high) {
  constexpr int kPerWord = 4 / sizeof(T);
  const auto decode = [](uint32_t word, int i) {
    if (kIs<T, Half>) return half_to_float(word >> 16 * i);
    return from_bits(kPerWord == 2 ? word >> 16 * i << 16 : word & ~0x1FFFu);
  };
  // [row or column][low or high half of k][element of the word]
  struct Operands {
    float a[2][2][kPerWord], b[2][kPerWord];
  } own;
  for (int i = 0; i < kPerWord; ++i) {
    for (int word = 0; word < 4; ++word) own.a[word % 2][word / 2][i] = decode(a[word], i);
    own.b[0][i] = decode(b_low, i), own.b[1][i] = decode(b_high, i);
  }
  const Offers<Operands> lanes(__LINE__, own);
  const int group = shim::thread % 32 / 4, pair = shim::thread % 4 * 2;
  for (int cell = 0; cell < 4; ++cell) {
    double sum = c[cell];
    for (int member = 0; member < 4; ++member) {
      const auto& row = lanes[4 * group + member].a[cell / 2];
      const auto& column = lanes[4 * (pair + cell % 2) + member].b;
      for (int i = 0; i < kPerWord; ++i) {
        sum += double{row[0][i]} * column[0][i] + double{row[1][i]} * column[1][i];
      }
    }
    // Tensor cores round toward zero.
    c[cell] = bit_cast<double>(bit_cast<uint64_t>(sum) >> 29 << 29);
  }
}

}  // namespace informer::cuda
