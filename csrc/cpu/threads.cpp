#include "threads.h"

#include <atomic>
#include <exception>
#include <stdexcept>

namespace informer::cpu {

void Threads::run(int64_t items, int64_t grain, RangeTask task, void* context) const {
  // torch would reduce an exception to an error code, so it is carried around torch.
  struct Job {
    RangeTask task;
    void* context;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } job{task, context};

  const RangeTask guarded = [](int64_t begin, int64_t end, void* address) {
    Job& job = *static_cast<Job*>(address);
    try {
      job.task(begin, end, job.context);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  };
  if (parallel_for(0, items, grain, guarded, &job)) {
    throw std::runtime_error("torch_parallel_for failed");
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace informer::cpu
