// The kernels for one element type, INFORMER_ELEMENT, or with INFORMER_GENERAL=1 for its General.
// Types compile apart, and so in parallel.
#include "cuda/backward.cuh"
#include "cuda/forward.cuh"

namespace informer::cuda {

template <typename T, int kWidth>
static KernelSet kernels_of_width() {
  KernelSet set{forward_kernel<T, kWidth>, backward_kernel<T, kWidth>};
  if constexpr (!kGeneral<T>) set.score_gathered = score_gathered_kernel<T, kWidth>;
  return set;
}

template <typename T>
KernelSet kernels_for(int width) {
  if (width == 32) return kernels_of_width<T, 32>();
  return width == 64 ? kernels_of_width<T, 64>() : kernels_of_width<T, kMaxWidth>();
}

template KernelSet
kernels_for<std::conditional_t<INFORMER_GENERAL, General<INFORMER_ELEMENT>, INFORMER_ELEMENT>>(int);

}  // namespace informer::cuda
