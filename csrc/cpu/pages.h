// A large result is often memory fresh from the system, and faulting it in 4 KB at a time can take
// longer than computing it.
#pragma once

#include <cstdint>

namespace informer::cpu {

// A hint, which changes no value.
void prefer_huge_pages(uintptr_t address, uintptr_t bytes);

}  // namespace informer::cpu
