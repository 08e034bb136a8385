"""The counter-based generator that informer_fast/kernels/sampler.py defines."""

import triton
import triton.language as tl

from informer_fast.kernels import sampler
from informer_fast.kernels.triton.head import Head, clamp, is_given
from informer_fast.kernels.triton.parameters import Call

_SAMPLE_STREAM = tl.constexpr(sampler.SAMPLE_STREAM)
DROPOUT_STREAM = tl.constexpr(sampler.DROPOUT_STREAM)
_WORD_STEP = tl.constexpr(sampler.WORD_STEP)
_FIRST_MULTIPLIER = tl.constexpr(sampler.FIRST_MULTIPLIER)
_SECOND_MULTIPLIER = tl.constexpr(sampler.SECOND_MULTIPLIER)


@triton.jit
def absorb(state: tl.tensor, word: tl.tensor) -> tl.tensor:
    state = word.to(tl.uint32) * _WORD_STEP + state
    state = (state ^ (state >> 16)) * _FIRST_MULTIPLIER
    state = (state ^ (state >> 15)) * _SECOND_MULTIPLIER
    return state ^ (state >> 15)


@triton.jit
def seed_state(call: Call, stream: tl.constexpr) -> tl.tensor:
    # Whichever form of the seed is absent is zero.
    stored = tl.load(call.seed_address, is_given(call.seed_address), 0)
    low = stored.to(tl.uint32) | call.seed_low.to(tl.uint32)
    high = (stored >> 32).to(tl.uint32) | call.seed_high.to(tl.uint32)
    return absorb(absorb(tl.full((), stream, tl.uint32), low), high)


@triton.jit
def shared_sample(call: Call, head: Head, draws: tl.tensor) -> tl.tensor:
    """The keys at positions `draws` of the sample that all queries share."""
    drawn = (absorb(seed_state(call, _SAMPLE_STREAM), draws).to(tl.int64) * head.k_len) >> 32
    n_given = tl.where(is_given(call.sample_index), head.n_sample, 0)
    given = tl.load(call.sample_index + draws, draws < n_given, 0)
    return tl.where(draws < n_given, clamp(given, 0, head.k_len - 1), drawn)


@triton.jit
def dropout_states(call: Call, rows: tl.tensor) -> tl.tensor:
    return absorb(absorb(seed_state(call, DROPOUT_STREAM), tl.program_id(0)), rows)


@triton.jit
def survives(call: Call, states: tl.tensor, keys: tl.tensor) -> tl.tensor:
    """Which weights dropout keeps; `states` and `keys` broadcast against each other."""
    return absorb(states, keys) >= call.settings.drop_threshold.to(tl.uint32)
