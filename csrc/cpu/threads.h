// torch's own thread pool, reached through its stable C interface.
#pragma once

#include <cstdint>

namespace informer::cpu {

using RangeTask = void (*)(int64_t begin, int64_t end, void* context);

// The type of torch_parallel_for, in torch/csrc/stable/c/shim.h. It returns zero on success.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, RangeTask, void*);

struct Threads {
  ParallelFor parallel_for;
  int count;

  // Gives each thread one range of [0, items), and rethrows what a task throws.
  void run(int64_t items, int64_t grain, RangeTask task, void* context) const;
};

}  // namespace informer::cpu
