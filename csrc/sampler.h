// The counter-based generator that informer_fast/kernels/sampler.py defines.
#pragma once

#include <cstdint>

#include "problem.h"

namespace informer {

constexpr uint32_t kSampleStream = 0x243F6A88;
constexpr uint32_t kDropoutStream = 0x13198A2E;

// Word is uint32_t, or a vector of them.
template <typename Word>
INFORMER_SHARED Word absorb(Word state, Word word) {
  state = state + word * 0x61C88647u;
  state = (state ^ (state >> 16)) * 0x21F0AAADu;
  state = (state ^ (state >> 15)) * 0x735A2D97u;
  return state ^ (state >> 15);
}

INFORMER_SHARED uint32_t seed_state(uint64_t seed, uint32_t stream) {
  return absorb(absorb(stream, static_cast<uint32_t>(seed)), static_cast<uint32_t>(seed >> 32));
}

INFORMER_SHARED uint32_t seed_state(const Problem& p, uint32_t stream) {
  return seed_state(p.seed_address ? *p.seed_address : p.seed, stream);
}

// Key j of the sample that all queries share.
INFORMER_SHARED int shared_sample_key(const Problem& p, int j, int k_len) {
  if (p.sample_index) return clamp_index(p.sample_index[j], 0, k_len - 1);
  const uint64_t draw = absorb(seed_state(p, kSampleStream), static_cast<uint32_t>(j));
  return static_cast<int>(draw * k_len >> 32);
}

// A weight survives dropout if absorb(dropout_row_state(...), key) >= drop_threshold.
INFORMER_SHARED uint32_t dropout_row_state(const Problem& p, uint32_t head, uint32_t query) {
  return absorb(absorb(seed_state(p, kDropoutStream), head), query);
}

}  // namespace informer
