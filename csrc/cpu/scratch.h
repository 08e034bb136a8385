// A thread's working memory: float32 whatever the tensors hold, with rows of whole vectors.
#pragma once

#include <cstring>
#include <new>

#include "simd.h"

namespace informer::cpu {
namespace {

constexpr int kCacheLine = 64;
// Sequences are walked this many rows at a time.
constexpr int kBlock = 64;

// Uninitialised. Throws std::bad_alloc.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : data_(count ? static_cast<T*>(operator new(count * sizeof(T), kAlignment)) : nullptr) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { operator delete(data_, kAlignment); }

  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  T* data_;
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
