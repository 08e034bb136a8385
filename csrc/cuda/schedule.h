// The heuristics: how many launches a call takes, and how each divides its work and memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/arguments.h"

namespace informer::cuda {

struct Card {
  int multiprocessors;
  int shared_bytes;  // the most that one block may have
};

// Zero leaves a choice to the heuristics.
struct Tuning {
  int splits, forward_slots, backward_slots;
};

struct Launch {
  Kernel KernelSet::* kernel;
  int threads, shared_bytes;
  Step step;
};

// The launches of one pass, and the byte offsets of its workspace.
struct Pass {
  std::vector<Launch> launches;
  int64_t ranks = 0, selections = 0, sums = 0, rows = 0, softmax_sums = 0, workspace_bytes = 0;

  int64_t reserve(int64_t bytes) {
    const int64_t offset = workspace_bytes;
    workspace_bytes += (bytes + 15) / 16 * 16;
    return offset;
  }
};

class Schedule {
 public:
  // Throws, with the reason, if the card cannot run the call.
  Schedule(const Settings& settings, Card card, Tuning tuning)
      : settings_(settings),
        card_(card),
        heads_(int64_t{settings.batch} * settings.heads),
        element_bytes_(settings.dtype == DType::kFloat32 ? 4 : 2) {
    const int head_size = std::max(settings.qk_dim, settings.v_dim);
    if (head_size > kMaxWidth) {
      throw std::runtime_error("head sizes above " + std::to_string(kMaxWidth) + " have no kernel");
    }
    while (width < head_size) width *= 2;
    rank_stride = int64_t{divide_up(settings.full.q_len, kTileRows)} * kTileRows;
    const Step step = divide(tuning.splits ? tuning.splits : choose_splits());
    plan_forward(step, tuning.forward_slots);
    plan_backward(step, tuning.backward_slots);
  }

  int width = 32;
  int64_t rank_stride;
  Pass forward, backward;

 private:
  static constexpr int kHeaderBytes = sizeof(SharedHeader);
  static constexpr int kMaxQueryChunk = 8192;  // its ranks take 32 KB of shared memory
  static constexpr int kMinChunk = 128;
  static constexpr int kMinLengthToSplit = 512;  // below this, four more launches cost more

  int tile_bytes(int columns) const { return kTileRows * (columns * element_bytes_ + kRowPadding); }
  // Two blocks on a multiprocessor hide each other's stalls. The driver keeps 1 KB for each.
  int paired_bytes() const { return (card_.shared_bytes - 1024) / 2; }

  int choose_splits() const {
    const int length = std::max(settings_.full.q_len, settings_.full.k_len);
    if (length < kMinLengthToSplit || heads_ == 0) return 1;
    return std::clamp<int64_t>(2 * card_.multiprocessors / heads_, 1, length / kMinChunk);
  }

  Step divide(int splits) const {
    const Extents& full = settings_.full;
    splits = std::max(splits, divide_up(full.q_len, kMaxQueryChunk));
    const auto chunk = [&](int rows) { return divide_up(rows, splits * kTileRows) * kTileRows; };
    Step step{kAllPhases, 0, chunk(full.q_len), chunk(full.k_len), 0, 0};
    step.splits =
        std::max(divide_up(full.q_len, step.q_chunk), divide_up(full.k_len, step.k_chunk));
    if (heads_ * step.splits > INT32_MAX)
      throw std::runtime_error("the call needs too many blocks");
    return step;
  }

  // Gives the ring up to `wanted` tiles, and returns the block's shared memory.
  int fit_ring(Step& step, int fixed_bytes, int fewest, int wanted) const {
    const int tile = tile_bytes(width), least = fixed_bytes + fewest * tile;
    if (least > card_.shared_bytes) {
      throw std::runtime_error("it needs " + std::to_string(least) +
                               " bytes of shared memory, and this GPU has " +
                               std::to_string(card_.shared_bytes));
    }
    const int budget = least <= paired_bytes() ? paired_bytes() : card_.shared_bytes;
    step.slots = std::clamp(wanted, fewest, (budget - fixed_bytes) / tile);
    return fixed_bytes + step.slots * tile;
  }

  static void add_launches(Pass& pass, Launch launch, int phases) {
    for (int phase = 1; phase <= phases; phase *= 2) {
      if (!(phases & phase)) continue;
      launch.step.phases = launch.step.splits > 1 ? phase : phases;
      pass.launches.push_back(launch);
      if (launch.step.splits == 1) return;
    }
  }

  void plan_forward(Step step, int slots) {
    const int fixed_bytes = kHeaderBytes + tile_bytes(width) + 4 * step.q_chunk;
    const int row_bytes = width * element_bytes_;
    const int64_t k_bytes = int64_t{settings_.full.k_len} * row_bytes;
    int wanted = slots ? slots : std::min(8, 2 + 2 * step.k_chunk / kTileRows);
    int phases = kAllPhases;
    if (settings_.per_query) {
      if (step.splits == 1 && fixed_bytes + k_bytes <= paired_bytes()) {
        wanted = std::max<int>(wanted, k_bytes / tile_bytes(width));
        step.staged_keys = settings_.full.k_len;
      } else {
        Step wide =
            divide(std::max<int64_t>(1, card_.multiprocessors / std::max<int64_t>(heads_, 1)));
        wide.phases = kScore;
        wide.staged_keys =
            std::min(settings_.full.k_len, (card_.shared_bytes - kHeaderBytes) / row_bytes);
        const int bytes = kHeaderBytes + wide.staged_keys * row_bytes;
        forward.launches.push_back(
            {&KernelSet::score_gathered, gather_threads(row_bytes), bytes, wide});
        phases = kAttend | kFill;
      }
    }
    const int bytes = fit_ring(step, fixed_bytes, 2, wanted);
    step.staged_keys = std::min(step.staged_keys, (1 + step.slots) * tile_bytes(width) / row_bytes);
    add_launches(forward, {&KernelSet::forward, kThreads, bytes, step}, phases);

    if (forward.launches.size() > 1) forward.ranks = forward.reserve(4 * heads_ * rank_stride);
    if (step.splits > 1) {
      const int64_t part_slots = heads_ * step.splits * settings_.full.n_top;
      forward.selections = forward.reserve(8 * part_slots);
      forward.softmax_sums = forward.reserve(sizeof(SoftmaxSum) * part_slots);
      reserve_parts(forward, step);
    }
  }

  void plan_backward(Step step, int slots) {
    const int fixed_bytes =
        kHeaderBytes + 2 * tile_bytes(width) + tile_bytes(kTileRows) + step.q_chunk;
    const int per_item = settings_.masked ? 3 : 2;
    const int wanted = slots ? slots : per_item * std::min(4, 1 + step.k_chunk / kTileRows);
    const int bytes = fit_ring(step, fixed_bytes, per_item, wanted);
    add_launches(backward, {&KernelSet::backward, kThreads, bytes, step}, kAllPhases);
    if (step.splits > 1 || settings_.full.n_top > kTileRows) reserve_parts(backward, step);
  }

  void reserve_parts(Pass& pass, const Step& step) const {
    const int64_t row_bytes = 4 * heads_ * step.splits * width;
    pass.sums = pass.reserve(row_bytes);
    pass.rows = pass.reserve(row_bytes * settings_.full.n_top);
  }

  Settings settings_;
  Card card_;
  int64_t heads_;
  int element_bytes_;
};

}  // namespace informer::cuda
