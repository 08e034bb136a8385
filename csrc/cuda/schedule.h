// The heuristics: how many launches a call takes, and how each divides its work and memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/arguments.h"

namespace informer::cuda {

constexpr int kMaxCluster = 16;

// The card cannot run a call of this shape. Python sees a ValueError, unlike a CUDA error.
using Refusal = std::domain_error;

struct Card {
  int multiprocessors;
  int shared_bytes;  // the most that one block may have
};

// Zero leaves a choice to the heuristics.
struct Tuning {
  int splits, slots, max_cluster;
};

struct Launch {
  Kernel KernelSet::* kernel;
  int threads, shared_bytes;
  Step step;
  int cluster = 1;
  bool tight = false;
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
  // How many clusters of a launch the card holds at once; none, where it has no clusters.
  using ClusterCapacity = std::function<int(const Launch&)>;

  static int tile_width(const Settings& settings) {
    const int head_size = std::max(settings.qk_dim, settings.v_dim);
    if (head_size > kMaxWidth) {
      throw Refusal("head sizes above " + std::to_string(kMaxWidth) + " have no kernel");
    }
    return head_size <= 32 ? 32 : head_size <= 64 ? 64 : kMaxWidth;
  }

  Schedule(const Settings& settings, Card card, Tuning tuning, const ClusterCapacity& capacity)
      : rank_stride(int64_t{divide_up(settings.full.q_len, kTileRows)} * kTileRows),
        settings_(settings),
        card_(card),
        tuning_(tuning),
        heads_(std::max<int64_t>(1, int64_t{settings.batch} * settings.heads)),
        width_(tile_width(settings)),
        element_bytes_(settings.dtype == DType::kFloat32 ? 4 : 2) {
    if (settings.full.n_sample > kMaxSample) {
      throw Refusal("it takes samples of up to " + std::to_string(kMaxSample) + " keys");
    }
    plan_forward(choose(&Schedule::forward_launch, capacity));
    plan_backward(choose(&Schedule::backward_launch, capacity));
  }

  int64_t rank_stride;
  Pass forward, backward;

 private:
  static constexpr int kHeaderBytes = sizeof(SharedHeader);
  static constexpr int kMaxSample = 1 << 29;  // its tiles times a block's query tiles fit an int
  static constexpr int kMinChunk = 128;
  static constexpr int kMinLengthToSplit = 512;  // below this, four more launches cost more

  int row_bytes() const { return width_ * element_bytes_; }
  int tile_bytes(int columns) const { return kTileRows * (columns * element_bytes_ + kRowPadding); }

  // Two blocks on a multiprocessor hide each other's stalls. The driver keeps 1 KB for each.
  int shared_budget(const Step& step) const {
    const bool alone = heads_ * step.splits <= card_.multiprocessors;
    return alone ? card_.shared_bytes : (card_.shared_bytes - 1024) / 2;
  }

  // The most blocks that fill the card once: as clusters if nearly as many fit that way.
  Launch choose(Launch (Schedule::*make)(Step) const, const ClusterCapacity& capacity) const {
    const int length = std::max(settings_.full.q_len, settings_.full.k_len);
    const int to_fill = std::min<int64_t>(2 * card_.multiprocessors / heads_, length / kMinChunk);
    const int wanted = tuning_.splits ? tuning_.splits : std::max(1, to_fill);
    const int largest = std::min(wanted, tuning_.max_cluster ? tuning_.max_cluster : kMaxCluster);
    for (int splits = largest; splits > 1 && 2 * splits >= wanted; --splits) {
      Launch launch = (this->*make)(divide(splits));
      launch.cluster = launch.step.splits;
      if (launch.cluster > 1 && launch.cluster <= largest && capacity(launch) >= heads_)
        return launch;
    }
    return (this->*make)(divide(length < kMinLengthToSplit && !tuning_.splits ? 1 : wanted));
  }

  Step divide(int splits) const {
    const Extents& full = settings_.full;
    // A block keeps four bytes of shared memory for each of its queries.
    const int max_queries = card_.shared_bytes > (128 << 10) ? 8192 : 2048;
    splits = std::max(splits, divide_up(full.q_len, max_queries));
    const auto chunk = [&](int rows) { return divide_up(rows, splits * kTileRows) * kTileRows; };
    Step step{kAllPhases, 0, chunk(full.q_len), chunk(full.k_len), 0, 0};
    step.splits =
        std::max(divide_up(full.q_len, step.q_chunk), divide_up(full.k_len, step.k_chunk));
    if (heads_ * step.splits > INT32_MAX) {
      throw Refusal("the call needs too many blocks");
    }
    return step;
  }

  // A launch whose ring has from `fewest` to `wanted` tiles, after `fixed_bytes` of other things.
  Launch with_ring(Kernel KernelSet::* kernel, Step step, int fixed_bytes, int fewest,
                   int wanted) const {
    fixed_bytes += kHeaderBytes + 4 * step.q_chunk;
    const int tile = tile_bytes(width_), least = fixed_bytes + fewest * tile;
    if (least > card_.shared_bytes) {
      throw Refusal("it needs " + std::to_string(least) +
                    " bytes of shared memory, and this GPU has " +
                    std::to_string(card_.shared_bytes));
    }
    const int budget = least <= shared_budget(step) ? shared_budget(step) : card_.shared_bytes;
    step.slots =
        std::clamp(tuning_.slots ? tuning_.slots : wanted, fewest, (budget - fixed_bytes) / tile);
    return {kernel, kThreads, fixed_bytes + step.slots * tile, step};
  }

  Launch forward_launch(Step step) const {
    const int tile = tile_bytes(width_);
    const Launch usual = with_ring(&KernelSet::forward, step, tile, 2, 4);
    if (!settings_.per_query) return usual;
    // K is staged in the resident tile and the ring, if they can be made to hold all of it.
    const int64_t k_bytes = int64_t{settings_.full.k_len} * row_bytes();
    Launch staged =
        with_ring(&KernelSet::forward, step, tile, 2, std::max<int64_t>(4, k_bytes / tile));
    staged.step.staged_keys = settings_.full.k_len;
    return k_bytes <= (1 + staged.step.slots) * tile ? staged : usual;
  }

  Launch backward_launch(Step step) const {
    const int per_item = settings_.masked ? 3 : 2, tile = tile_bytes(width_);
    int fixed_bytes = 2 * tile + tile_bytes(kTileRows);
    // How many queries' words fit beside the shortest ring, in whole tiles.
    const auto room = [&] {
      const int spare = card_.shared_bytes - kHeaderBytes - fixed_bytes - per_item * tile;
      return spare / (4 * kTileRows) * kTileRows;
    };
    const bool tight = room() <= 0 && settings_.masked && width_ == kTileRows;
    if (tight) fixed_bytes -= tile;
    if (room() > 0 && step.q_chunk > room()) step = divide(divide_up(settings_.full.q_len, room()));
    Launch launch = with_ring(&KernelSet::backward, step, fixed_bytes, per_item, 2 * per_item);
    launch.tight = tight;
    return launch;
  }

  Launch gather_launch() const {
    Step step = divide(std::max<int64_t>(1, card_.multiprocessors / heads_));
    step.phases = kScore;
    step.staged_keys =
        std::min(settings_.full.k_len, (card_.shared_bytes - kHeaderBytes) / row_bytes());
    const int bytes = kHeaderBytes + step.staged_keys * row_bytes();
    return {&KernelSet::score_gathered, gather_threads(row_bytes()), bytes, step};
  }

  // Adds the launch, or one for each of its phases if its blocks cannot wait for each other.
  static void add_launches(Pass& pass, const Launch& launch) {
    if (launch.cluster == launch.step.splits) return pass.launches.push_back(launch);
    for (int phase = 1; phase <= kAllPhases; phase *= 2) {
      if (launch.step.phases & phase) pass.launches.emplace_back(launch).step.phases = phase;
    }
  }

  void plan_forward(Launch launch) {
    const int splits = launch.step.splits;
    if (settings_.per_query && launch.step.staged_keys == 0) {
      forward.launches.push_back(gather_launch());
      launch.step.phases = kAttend | kFill;
    }
    add_launches(forward, launch);
    if (splits > 1 || forward.launches.size() > 1) {
      forward.ranks = forward.reserve(4 * heads_ * rank_stride);
    }
    if (splits > 1) {
      const int64_t part_slots = heads_ * splits * settings_.full.n_top;
      forward.selections = forward.reserve(8 * part_slots);
      forward.softmax_sums = forward.reserve(sizeof(SoftmaxSum) * part_slots);
      reserve_parts(forward, splits);
    }
  }

  void plan_backward(const Launch& launch) {
    const int splits = launch.step.splits;
    add_launches(backward, launch);
    if (splits > 1 || settings_.full.n_top > kTileRows) reserve_parts(backward, splits);
  }

  void reserve_parts(Pass& pass, int splits) const {
    const int64_t bytes_a_row = 4 * heads_ * splits * width_;
    pass.sums = pass.reserve(bytes_a_row);
    pass.rows = pass.reserve(bytes_a_row * settings_.full.n_top);
  }

  Settings settings_;
  Card card_;
  Tuning tuning_;
  int64_t heads_;
  int width_, element_bytes_;
};

}  // namespace informer::cuda
