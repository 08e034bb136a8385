// Runs a block's threads as fibers, in an order that makes missing barriers show.
//
// A block runs alone until it reaches a cluster barrier, a warp until a block barrier, and a lane
// until any collective. INFORMER_SHIM_ORDER=reverse turns all three orders round.
#pragma once

#include <cstddef>
#include <functional>

namespace shim {

struct Copy {
  void* shared;
  const void* global;  // null for zeros
};

constexpr int kMaxThreads = 1024;  // in a cluster
constexpr int kExchangeBytes = 64;
using Exchange = unsigned char[32][kExchangeBytes];

extern int thread, block;
extern char* shared_memory;

void run_grid(int blocks, int cluster, int threads, int shared_bytes,
              const std::function<void()>& kernel);
// Runs each thread only until it waits for earlier kernels. Fails if one ends without waiting, or
// first touches global memory, which the caller has put out of reach.
void run_until_waits(int blocks, int cluster, int threads, int shared_bytes,
                     const std::function<void()>& kernel);
void wait_for_earlier_kernels();
void sync_block();
void sync_cluster();
// Every lane offers some bytes, and then sees what all offered. `site` must be the same for all.
const Exchange& exchange(int site, const void* offer, size_t bytes);

// A copy poisons its destination when started, and lands only when it is waited for.
void start_copy(Copy copy);
void commit_copies();
void wait_for_copies(size_t pending);

[[noreturn]] void fail(const char* why);

}  // namespace shim
