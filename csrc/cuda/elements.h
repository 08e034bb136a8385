// The element types, as stored bits. The type also decides how tensor cores multiply it.
#pragma once

#include <cstdint>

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

// The unit of every bulk load and store.
struct alignas(16) Vector {
  uint32_t words[4];
};

template <typename T>
constexpr int kPerVector = sizeof(Vector) / sizeof(T);

}  // namespace informer::cuda
