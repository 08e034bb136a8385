// The kernels for one element type, INFORMER_ELEMENT. Types compile apart, and so in parallel.
#include "cuda/backward.cuh"
#include "cuda/forward.cuh"

namespace informer::cuda {

template <typename T, int kWidth>
static KernelSet kernels_of_width() {
  return {forward_kernel<T, kWidth>, backward_kernel<T, kWidth>, score_gathered_kernel<T, kWidth>};
}

template <>
KernelSet kernels_for<INFORMER_ELEMENT>(int width) {
  using T = INFORMER_ELEMENT;
  if (width == 32) return kernels_of_width<T, 32>();
  return width == 64 ? kernels_of_width<T, 64>() : kernels_of_width<T, kMaxWidth>();
}

}  // namespace informer::cuda
