#include "pages.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace informer::cpu {

#ifdef MADV_HUGEPAGE
void prefer_huge_pages(const Tensor& result, const Settings& settings, int length, int width) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t element = settings.dtype == DType::kFloat32 ? 4 : 2;
  const uintptr_t bytes = element * settings.batch * settings.heads * length * width;
  const uintptr_t address = reinterpret_cast<uintptr_t>(result.data);
  const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}
#else
void prefer_huge_pages(const Tensor&, const Settings&, int, int) {}
#endif

}  // namespace informer::cpu
