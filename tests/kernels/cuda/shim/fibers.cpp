#include "fibers.h"

#include <ucontext.h>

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

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;
constexpr int kAtBlockBarrier = -1, kFinished = -2;  // other states are sites of warp collectives

struct Fiber {
  void* resume[5];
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

// swapcontext makes a system call, so it only starts each fiber; these builtins switch after that.
__attribute__((noinline, no_sanitize_address)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize_address)) void switch_to(void** to, void** from) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause_at(int state) {
  fibers[thread].state = state;
  switch_to(scheduler, fibers[thread].resume);
}

void fiber_main() {
  for (;;) {
    pause_at(kFinished);
    (*current_kernel)();
    commit_copies();
    for (const auto& group : fibers[thread].groups) {
      if (!group.empty()) fail("a thread ended with copies in flight");
    }
    fibers[thread].groups.clear();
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

int run_warp(int warp, bool reverse) {
  Fiber* const lanes = fibers + 32 * warp;
  do {
    for (int i = 0; i < 32; ++i) {
      thread = 32 * warp + (reverse ? 31 - i : i);
      switch_to(fibers[thread].resume, scheduler);
    }
    for (int lane = 1; lane < 32; ++lane) {
      if (lanes[lane].state != lanes[0].state) fail("a warp diverged at a collective");
    }
  } while (lanes[0].state >= 0);
  return lanes[0].state;
}

void run_block(int warps, bool reverse) {
  for (int finished = 0; finished < warps;) {
    for (int i = 0; i < warps; ++i) {
      finished += run_warp(reverse ? warps - 1 - i : i, reverse) == kFinished;
    }
    if (finished % warps) fail("some warps ended while others wait at a barrier");
  }
}

}  // namespace

void run_grid(int blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  const char* order = std::getenv("INFORMER_SHIM_ORDER");
  const bool reverse = order && std::string_view(order) == "reverse";
  current_kernel = &kernel;
  for (thread = 0; thread < threads; ++thread) {
    if (!fibers[thread].stack) start_fiber(fibers[thread]);
  }
  for (int i = 0; i < blocks; ++i) {
    block = reverse ? blocks - 1 - i : i;
    std::vector<char> memory(shared_bytes, -1);  // NaN in every float type
    shared_memory = memory.data();
    run_block(threads / 32, reverse);
  }
}

void sync_block() { pause_at(kAtBlockBarrier); }

const Exchange& exchange(int site, const void* offer, size_t bytes) {
  Exchange& offers = exchanges[thread / 32][fibers[thread].exchanges ^= 1];
  std::memcpy(offers[thread % 32], offer, bytes);
  pause_at(site);
  return offers;
}

void start_copy(Copy copy) {
  if ((reinterpret_cast<uintptr_t>(copy.shared) | reinterpret_cast<uintptr_t>(copy.global)) % 16) {
    fail("a misaligned asynchronous copy");
  }
  std::memset(copy.shared, -1, 16);
  fibers[thread].uncommitted.push_back(copy);
}

void commit_copies() {
  Fiber& fiber = fibers[thread];
  fiber.groups.emplace_back().swap(fiber.uncommitted);
}

void wait_for_copies(size_t pending) {
  static constexpr char kZeros[16] = {};
  for (auto& groups = fibers[thread].groups; groups.size() > pending; groups.pop_front()) {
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
