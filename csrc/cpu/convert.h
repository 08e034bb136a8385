// Loads and stores one vector of a tensor's elements, converting to and from float32.
#pragma once

#include <cstring>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "problem.h"
#include "simd.h"

namespace informer::cpu {
namespace {

using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));

#if defined(__AVX512F__)
// The zero-masked forms, because GCC 12 warns of an uninitialised value inside the plain ones.
INFORMER_INLINE Words widen(Halves x) { return Words(_mm512_maskz_cvtepu16_epi32(-1, __m256i(x))); }
INFORMER_INLINE Vec from_float16(Halves x) { return _mm512_maskz_cvtph_ps(-1, __m256i(x)); }
INFORMER_INLINE Halves to_float16(Vec x) { return Halves(_mm512_maskz_cvtps_ph(-1, x, 0)); }
#elif defined(__AVX2__)
INFORMER_INLINE Words widen(Halves x) { return Words(_mm256_cvtepu16_epi32(__m128i(x))); }
INFORMER_INLINE Vec from_float16(Halves x) { return _mm256_cvtph_ps(__m128i(x)); }
INFORMER_INLINE Halves to_float16(Vec x) { return Halves(_mm256_cvtps_ph(x, 0)); }
#elif defined(__aarch64__)
INFORMER_INLINE Words widen(Halves x) { return Words(vmovl_u16(uint16x4_t(x))); }
INFORMER_INLINE Vec from_float16(Halves x) { return Vec(vcvt_f32_f16(float16x4_t(x))); }
INFORMER_INLINE Halves to_float16(Vec x) { return Halves(vcvt_f16_f32(float32x4_t(x))); }
#else
INFORMER_INLINE Words widen(Halves x) { return __builtin_convertvector(x, Words); }

constexpr uint32_t kExponentShift = (127 - 15) << 23;

// A subnormal float16 counts steps of 2^-24, and so do the low bits of a float32 just above 0.5.
INFORMER_INLINE Vec from_float16(Halves x) {
  const Words bits = widen(x), size = bits & 0x7FFF;
  const Words subnormal = Words(Vec(size | Words(splat(0.5f))) - 0.5f);
  const Words normal = (size << 13) + kExponentShift;
  const Words result = size < 0x400 ? subnormal : size < 0x7C00 ? normal : normal + kExponentShift;
  return Vec(result | (bits ^ size) << 16);
}

INFORMER_INLINE Halves to_float16(Vec x) {
  const Words size = Words(x) & 0x7FFFFFFF;
  const Words subnormal = Words(Vec(size) + 0.5f) & 0x7FF;
  const Words normal = (size - kExponentShift + 0xFFF + (size >> 13 & 1)) >> 13;
  Words result = Vec(size) < 0x1p-14f ? subnormal : min(normal, Words{} + 0x7C00);
  result = x == x ? result : Words{} + 0x7E00;
  return __builtin_convertvector(result | (Words(x) ^ size) >> 16, Halves);
}
#endif

// Rounds to nearest, ties to even.
INFORMER_INLINE Halves to_bfloat16(Vec x) {
  const Words rounded = (Words(x) + 0x7FFF + (Words(x) >> 16 & 1)) >> 16;
  return __builtin_convertvector(x == x ? rounded : Words{} + 0x7FC0, Halves);
}

template <typename Bits>
INFORMER_INLINE Bits load_prefix(const char* address, int bytes) {
#ifdef __AVX512F__
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(Bits) == 64) {
    return Bits(_mm512_maskz_loadu_epi8(mask, address));
  } else {
    return Bits(_mm256_maskz_loadu_epi8(mask, address));
  }
#else
  // A call to memcpy would make every loop that inlines this keep its vectors in memory.
  Bits bits{};
  for (int i = 0; i < bytes; i += 2) {
    std::memcpy(reinterpret_cast<char*>(&bits) + i, address + i, 2);
    asm("");
  }
  return bits;
#endif
}

template <typename Bits>
INFORMER_INLINE void store_prefix(char* address, Bits bits, int bytes) {
#ifdef __AVX512F__
  const uint64_t mask = (uint64_t{1} << bytes) - 1;
  if constexpr (sizeof(Bits) == 64) {
    _mm512_mask_storeu_epi8(address, mask, __m512i(bits));
  } else {
    _mm256_mask_storeu_epi8(address, mask, __m256i(bits));
  }
#else
  std::memcpy(address, &bits, bytes);
#endif
}

constexpr int element_size(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

// Both take the vector at `column` of a row, and touch nothing from column `width` on.
template <DType kType>
struct Elements {
  using Bits = std::conditional_t<kType == DType::kFloat32, Vec, Halves>;
  static constexpr int kSize = element_size(kType);

  static INFORMER_INLINE Vec load(const char* row, int column, int width) {
    Bits bits;
    if (__builtin_expect(column + kLanes <= width, true)) {
      std::memcpy(&bits, row + column * kSize, sizeof bits);
    } else {
      bits = load_prefix<Bits>(row + column * kSize, (width - column) * kSize);
    }
    if constexpr (kType == DType::kFloat32) return bits;
    if constexpr (kType == DType::kFloat16) return from_float16(bits);
    if constexpr (kType == DType::kBFloat16) return Vec(widen(bits) << 16);
  }

  static INFORMER_INLINE void store(char* row, int column, int width, Vec values) {
    Bits bits;
    if constexpr (kType == DType::kFloat32) bits = values;
    if constexpr (kType == DType::kFloat16) bits = to_float16(values);
    if constexpr (kType == DType::kBFloat16) bits = to_bfloat16(values);
    if (__builtin_expect(column + kLanes <= width, true)) {
      std::memcpy(row + column * kSize, &bits, sizeof bits);
    } else {
      store_prefix(row + column * kSize, bits, (width - column) * kSize);
    }
  }
};

template <typename Body>
INFORMER_INLINE void with_elements(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(Elements<DType::kFloat32>{});
  if (dtype == DType::kFloat16) return body(Elements<DType::kFloat16>{});
  body(Elements<DType::kBFloat16>{});
}

}  // namespace
}  // namespace informer::cpu
