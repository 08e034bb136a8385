// One vector register of floats, and the operations that cross its lanes.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#define INFORMER_INLINE inline __attribute__((always_inline))
#define INFORMER_UNROLL _Pragma("GCC unroll 16")

namespace informer::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr float kInfinity = __builtin_inff();

template <typename T>
INFORMER_INLINE T min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
INFORMER_INLINE T max(T a, T b) {
  return a > b ? a : b;
}

template <typename T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Calls body with min(count, kLimit) as a compile-time constant.
template <int kLimit, typename Body>
INFORMER_INLINE void with_constant(int count, Body body) {
  if constexpr (kLimit > 1) {
    if (count < kLimit) return with_constant<kLimit - 1>(count, body);
  }
  body(std::integral_constant<int, kLimit>{});
}

constexpr int whole_vectors(int count) { return ceil_div(count, kLanes) * kLanes; }

// Subtracting zero changes no value, not even -0, so it compiles to a plain broadcast.
INFORMER_INLINE Vec splat(float value) { return value - Vec{}; }

// The vector at an aligned address in scratch memory.
INFORMER_INLINE Vec& vec(float* address) { return *reinterpret_cast<Vec*>(address); }
INFORMER_INLINE Vec vec(const float* address) { return *reinterpret_cast<const Vec*>(address); }

using EachLane = std::make_integer_sequence<int, kLanes>;

template <int... kLane>
INFORMER_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}

// first, first + 1, ...
INFORMER_INLINE Ints count_from(int first) { return first + lane_numbers(EachLane{}); }

// Cuts a and b into runs of kRun lanes, and interleaves their even runs or their odd runs.
template <int kRun, bool kOdd, int... kLane>
INFORMER_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane + (kLane & kRun ? kLanes - kRun : 0) + kOdd * kRun...);
#else
  return __builtin_shuffle(a, b, Ints{kLane + (kLane & kRun ? kLanes - kRun : 0) + kOdd * kRun...});
#endif
}

template <int kRun>
INFORMER_INLINE void exchange(Vec& a, Vec& b) {
  const Vec even = interleave<kRun, false>(a, b, EachLane{});
  b = interleave<kRun, true>(a, b, EachLane{});
  a = even;
}

template <int kRun = kLanes / 2>
INFORMER_INLINE void transpose(Vec (&rows)[kLanes]) {
  INFORMER_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (!(i & kRun)) exchange<kRun>(rows[i], rows[i | kRun]);
  }
  if constexpr (kRun > 1) transpose<kRun / 2>(rows);
}

// Lane i of the result is the sum of the lanes of rows[i]. Overwrites rows.
template <int kRun = kLanes / 2>
INFORMER_INLINE Vec sum_each(Vec (&rows)[kLanes]) {
  INFORMER_UNROLL
  for (int i = 0; i < kRun; ++i) {
    exchange<kRun>(rows[i], rows[i + kRun]);
    rows[i] += rows[i + kRun];
  }
  if constexpr (kRun > 1) return sum_each<kRun / 2>(rows);
  return rows[0];
}

template <int kRun = kLanes / 2, typename Vector, typename Combine>
INFORMER_INLINE auto reduce(Vector x, Combine combine) {
  x = combine(x, Vector(interleave<kRun, true>(Vec(x), Vec(x), EachLane{})));
  if constexpr (kRun > 1) return reduce<kRun / 2>(x, combine);
  return x[0];
}

template <typename Vector>
INFORMER_INLINE auto sum_lanes(Vector x) {
  return reduce(x, [](Vector a, Vector b) { return a + b; });
}

template <typename Vector>
INFORMER_INLINE auto max_lane(Vector x) {
  return reduce(x, [](Vector a, Vector b) { return max(a, b); });
}

}  // namespace
}  // namespace informer::cpu
