// What is compiled once for each instruction set.
#pragma once

#include "layers/interface.h"
#include "problem.h"
#include "threads.h"

namespace informer::cpu {

struct KernelSet {
  void (*forward)(const Threads&, const Problem&);
  void (*backward)(const Threads&, const Problem&, const Gradients&);
  LayerKernels layers;
};

extern const KernelSet baseline, avx2, avx512;

}  // namespace informer::cpu
