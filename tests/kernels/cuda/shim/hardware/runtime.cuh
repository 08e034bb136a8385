// The host twin of csrc/cuda/hardware/runtime.cuh.
#pragma once

#include <cstdlib>
#include <type_traits>

#include "cuda/schedule.h"
#include "fibers.h"

namespace informer::cuda {

inline Card describe_card(int) { return {132, std::atoi(std::getenv("INFORMER_SHIM_SHARED"))}; }
inline bool prepare_kernel(Kernel, const Card&) { return true; }

inline int cluster_capacity(Kernel, const Launch& launch) {
  return launch.cluster * launch.threads <= shim::kMaxThreads ? 2 * 132 / launch.cluster : 0;
}

// The same arguments with every address moved to where nothing is mapped. Null stays null.
inline Arguments out_of_reach(Arguments a) {
  static_assert(sizeof(Arguments) == 456, "list any new address below");
  const auto move = [](auto*&... addresses) {
    ((addresses = reinterpret_cast<std::decay_t<decltype(addresses)>>(
          addresses ? reinterpret_cast<uintptr_t>(addresses) | uintptr_t{1} << 54 : 0)),
     ...);
  };
  Problem& p = a.problem;
  Gradients& g = a.gradients;
  Workspace& w = a.workspace;
  move(p.q.data, p.k.data, p.v.data, p.out.data, g.out.data, g.q.data, g.k.data, g.v.data);
  move(p.selected, p.lse, p.seed_address, p.sample_index, p.extents, p.query_order, p.key_order);
  move(w.ranks, w.selections, w.sums, w.rows, w.softmax_sums);
  return a;
}

inline void launch(Kernel kernel, const Launch& launch, int heads, bool early, uintptr_t,
                   Arguments& arguments) {
  if (launch.shared_bytes > describe_card(0).shared_bytes) shim::fail("too much shared memory");
  const auto run = [&](auto grid, const Arguments& given) {
    grid(heads * launch.step.splits, launch.cluster, launch.threads, launch.shared_bytes,
         [&] { kernel(given); });
  };
  if (early) run(shim::run_until_waits, out_of_reach(arguments));
  run(shim::run_grid, arguments);
}

}  // namespace informer::cuda
