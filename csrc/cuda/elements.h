// The element types, as stored bits. The type also decides how tensor cores multiply it.
#pragma once

#include <cstdint>
#include <type_traits>

namespace informer::cuda {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// Multiplied to float32 accuracy, as three TF32 products.
struct Float32 {
  uint32_t bits;
};

// float32 in memory, multiplied as one TF32 product.
struct TensorFloat32 {
  uint32_t bits;
};

// The same element, in kernels that also serve padding and the tight layout of backward.cuh. These
// are compiled apart, so that the usual kernels hold no code for either.
template <typename Element>
struct General : Element {};

template <typename T>
constexpr bool kGeneral = false;
template <typename Element>
constexpr bool kGeneral<General<Element>> = true;

template <typename T, typename Element>
constexpr bool kIs = std::is_base_of_v<Element, T>;

// The unit of every bulk load and store.
struct alignas(16) Vector {
  uint32_t words[4];
};

template <typename T>
constexpr int kPerVector = sizeof(Vector) / sizeof(T);

}  // namespace informer::cuda
