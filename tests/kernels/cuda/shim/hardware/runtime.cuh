// The host twin of csrc/cuda/hardware/runtime.cuh.
#pragma once

#include "cuda/schedule.h"
#include "fibers.h"

namespace informer::cuda {

inline Card describe_card(int) { return {132, 227 << 10}; }  // an H100
inline bool prepare_kernel(Kernel, const Card&) { return true; }

inline int cluster_capacity(Kernel, const Launch& launch) {
  return launch.cluster * launch.threads <= shim::kMaxThreads ? 2 * 132 / launch.cluster : 0;
}

inline void launch(Kernel kernel, const Launch& launch, int heads, bool, uintptr_t,
                   Arguments& arguments) {
  if (launch.shared_bytes > describe_card(0).shared_bytes) shim::fail("too much shared memory");
  shim::run_grid(heads * launch.step.splits, launch.cluster, launch.threads, launch.shared_bytes,
                 [&] { kernel(arguments); });
}

}  // namespace informer::cuda
