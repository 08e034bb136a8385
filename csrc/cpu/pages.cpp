#include "pages.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace informer::cpu {

#ifdef MADV_HUGEPAGE
void prefer_huge_pages(uintptr_t address, uintptr_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}
#else
void prefer_huge_pages(uintptr_t, uintptr_t) {}
#endif

}  // namespace informer::cpu
