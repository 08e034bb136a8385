// The host twin of csrc/cuda/hardware/runtime.cuh.
#pragma once

#include "cuda/schedule.h"
#include "fibers.h"

namespace informer::cuda {

struct DeviceGuard {
  explicit DeviceGuard(int) {}
};

// An H100's shared memory, but so few multiprocessors that small tests reach both launch paths.
inline Card describe_card(int) { return {2, 227 << 10}; }

inline void allow_shared_memory(Kernel, int) {}

inline void launch(Kernel kernel, int blocks, int threads, int shared_bytes, uintptr_t,
                   Arguments& arguments) {
  if (shared_bytes > describe_card(0).shared_bytes) shim::fail("too much shared memory");
  shim::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments); });
}

}  // namespace informer::cuda
