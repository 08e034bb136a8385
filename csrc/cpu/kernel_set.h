// What each compilation of kernels.cpp exports.
#pragma once

#include "problem.h"
#include "threads.h"

namespace informer::cpu {

struct KernelSet {
  void (*forward)(const Threads&, const Problem&);
  void (*backward)(const Threads&, const Problem&, const Gradients&);
};

extern const KernelSet baseline, avx2, avx512;

}  // namespace informer::cpu
