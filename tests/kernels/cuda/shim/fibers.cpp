#include "fibers.h"

#include <ucontext.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

namespace shim {

int thread, block;
char* shared_memory;

namespace {

constexpr size_t kStackBytes = 256 << 10;
// Other states are the sites of warp collectives.
constexpr int kAtBlockBarrier = -1, kAtClusterBarrier = -2, kFinished = -3;

struct Fiber {
  void *resume[5], *end_of_kernel[5];
  std::unique_ptr<char[]> stack;
  int state = 0, exchanges = 0;
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> groups;
};

Fiber fibers[kMaxThreads];
void* scheduler[5];
// Two for each warp, because a lane reaches its next collective before the others leave this one.
alignas(16) Exchange exchanges[kMaxThreads / 32][2];
const std::function<void()>* current_kernel;
int first_fiber;  // of the running block
bool reversed, stops_at_wait;

Fiber& current() { return fibers[first_fiber + thread]; }

// swapcontext makes a system call, so it only starts each fiber; these builtins switch after that.
__attribute__((noinline, no_sanitize_address)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize_address)) void switch_to(void** to, void** from) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause_at(int state) {
  current().state = state;
  switch_to(scheduler, current().resume);
}

void fiber_main() {
  for (;;) {
    pause_at(kFinished);
    (*current_kernel)();
    commit_copies();
    for (const auto& group : current().groups) {
      if (!group.empty()) fail("a thread ended with copies in flight");
    }
    current().groups.clear();
  }
}

__attribute__((noipa, no_sanitize_address)) void start_fiber(Fiber& fiber) {
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Runs each of `count` members in turn, and returns the state in which all of them stopped.
template <typename Run>
int run_together(int count, Run run) {
  const int state = run(reversed ? count - 1 : 0);
  for (int i = 1; i < count; ++i) {
    if (run(reversed ? count - 1 - i : i) != state) fail("threads diverged at a barrier");
  }
  return state;
}

int run_warp(int warp) {
  const auto run_lane = [&](int lane) {
    thread = 32 * warp + lane;
    switch_to(current().resume, scheduler);
    return current().state;
  };
  int state = 0;
  while (state >= 0) state = run_together(32, run_lane);
  return state;
}

int run_block(int threads) {
  int state = kAtBlockBarrier;
  while (state == kAtBlockBarrier) state = run_together(threads / 32, run_warp);
  return state;
}

}  // namespace

void run_grid(int blocks, int cluster, int threads, int shared_bytes,
              const std::function<void()>& kernel) {
  const char* order = std::getenv("INFORMER_SHIM_ORDER");
  reversed = order && std::string_view(order) == "reverse";
  current_kernel = &kernel;
  for (first_fiber = thread = 0; thread < cluster * threads; ++thread) {
    if (!current().stack) start_fiber(current());
  }
  run_together(blocks / cluster, [&](int index) {
    const std::vector<char> nans(shared_bytes, -1);
    std::vector<std::vector<char>> memories(cluster, nans);
    const auto run_member = [&](int member) {
      block = index * cluster + member;
      first_fiber = member * threads;
      shared_memory = memories[member].data();
      return run_block(threads);
    };
    while (run_together(cluster, run_member) != kFinished) continue;
    return kFinished;
  });
}

void run_until_waits(int blocks, int cluster, int threads, int shared_bytes,
                     const std::function<void()>& kernel) {
  struct sigaction report = {}, usual;
  report.sa_handler = [](int) {
    fail("global memory was used before waiting for earlier kernels");
  };
  sigaction(SIGSEGV, &report, &usual);
  stops_at_wait = true;
  run_grid(blocks, cluster, threads, shared_bytes, [&] {
    if (__builtin_setjmp(current().end_of_kernel)) return;
    kernel();
    fail("a thread ended without waiting for earlier kernels");
  });
  stops_at_wait = false;
  sigaction(SIGSEGV, &usual, nullptr);
}

void wait_for_earlier_kernels() {
  if (stops_at_wait) switch_to(current().end_of_kernel, current().resume);
}

void sync_block() { pause_at(kAtBlockBarrier); }
void sync_cluster() { pause_at(kAtClusterBarrier); }

const Exchange& exchange(int site, const void* offer, size_t bytes) {
  Exchange& offers = exchanges[(first_fiber + thread) / 32][current().exchanges ^= 1];
  std::memcpy(offers[thread % 32], offer, bytes);
  pause_at(site);
  return offers;
}

void start_copy(Copy copy) {
  if ((reinterpret_cast<uintptr_t>(copy.shared) | reinterpret_cast<uintptr_t>(copy.global)) % 16) {
    fail("a misaligned asynchronous copy");
  }
  std::memset(copy.shared, -1, 16);
  current().uncommitted.push_back(copy);
}

void commit_copies() {
  Fiber& fiber = current();
  fiber.groups.emplace_back().swap(fiber.uncommitted);
}

void wait_for_copies(size_t pending) {
  static constexpr char kZeros[16] = {};
  for (auto& groups = current().groups; groups.size() > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) {
      std::memcpy(copy.shared, copy.global ? copy.global : kZeros, 16);
    }
  }
}

void fail(const char* why) {
  std::fprintf(stderr, "CUDA shim: %s (block %d, thread %d)\n", why, block, thread);
  std::abort();
}

}  // namespace shim
