// A thread's working memory: float32 whatever the tensors hold, with rows of whole vectors.
#pragma once

#include <cstring>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "simd.h"

namespace informer::cpu {
namespace {

constexpr int kCacheLine = 64;
// Sequences are walked this many rows at a time.
constexpr int kBlock = 64;

// Uninitialised, and aligned to a cache line. Throws std::bad_alloc.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : memory_(count ? operator new(count * sizeof(T) + kSlack) : nullptr) {
#ifdef __SANITIZE_ADDRESS__
    const auto end = reinterpret_cast<char*>(static_cast<T*>(*this) + count);
    if (count)
      __asan_poison_memory_region(end,
                                  static_cast<char*>(memory_) + count * sizeof(T) + kSlack - end);
#endif
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { operator delete(memory_); }

  operator T*() const {
    return reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(memory_) + kSlack) & ~kSlack);
  }

 private:
  // glibc's aligned allocation would be a third of a small call.
  static constexpr uintptr_t kSlack = kCacheLine - 1;
  void* memory_;
};

struct View {
  float* data;
  int width;
  int64_t stride = width;

  float* operator[](int64_t row) const { return data + row * stride; }
  View from(int64_t row) const { return {(*this)[row], width, stride}; }
  View from_column(int column) const { return {data + column, width - column, stride}; }
  void clear(int64_t rows) const { std::memset(data, 0, rows * width * sizeof(float)); }
};

class Matrix : public View {
 public:
  Matrix(int64_t rows, int columns) : View{nullptr, whole_vectors(columns)}, memory_(rows * width) {
    data = memory_;
  }

 private:
  Buffer<float> memory_;
};

// to = factor * from, over `width` floats.
inline void scale_row(float* to, const float* from, float factor, int width) {
  for (int c = 0; c < width; c += kLanes) vec(to + c) = factor * vec(from + c);
}

// to += factor * from.
inline void add_row(float* to, const float* from, float factor, int width) {
  for (int c = 0; c < width; c += kLanes) vec(to + c) += factor * vec(from + c);
}

}  // namespace
}  // namespace informer::cpu
