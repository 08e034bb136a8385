// A large result is often memory fresh from the system, and faulting it in 4 KB at a time can take
// longer than computing it.
#pragma once

#include "problem.h"

namespace informer::cpu {

// Asks for huge pages under a dense [B,H,length,width] result. It is a hint, and changes no value.
void prefer_huge_pages(const Tensor& result, const Settings& settings, int length, int width);

}  // namespace informer::cpu
