// Runs a lambda on torch's threads.
#pragma once

#include "threads.h"

namespace informer::cpu {
namespace {

template <typename Task>
void run_ranges(const Threads& threads, int64_t items, int64_t grain, Task task) {
  if (0 < items && items <= grain) return task(0, items);  // as torch would, but sooner
  const RangeTask call = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<Task*>(context))(begin, end);
  };
  threads.run(items, grain, call, &task);
}

}  // namespace
}  // namespace informer::cpu
