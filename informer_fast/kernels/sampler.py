"""The counter-based generator behind the key sample and the dropout mask.

This is the definition; csrc/sampler.h and the Triton kernels restate it and are tested against
it. Stored models' forecasts depend on these numbers, so they never change.

    sampled key j = absorb(seed_state(seed, SAMPLE_STREAM), j) * Lk >> 32
    keep a weight = absorb(seed_state(seed, DROPOUT_STREAM), b * H + h, query, key) >= p * 2**32
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.arguments import MAX_LENGTH, Seed, check_integer, check_seed

SAMPLE_STREAM = 0x243F6A88
DROPOUT_STREAM = 0x13198A2E
# Each multiplier is below 2**31, so its product with a 32-bit word fits torch's int64.
WORD_STEP = 0x61C88647
FIRST_MULTIPLIER = 0x21F0AAAD
SECOND_MULTIPLIER = 0x735A2D97
_LOW_32 = 0xFFFFFFFF
_SEEDS = 2**63 - 1
# By stream and not by thread, since a checkpoint is recomputed on a thread of autograd's.
_graph_seeded_streams: list[torch.cuda.Stream] = []


def absorb(state: Any, *words: Any) -> Any:
    """Hash 32-bit words (ints or int64 tensors) into a 32-bit state, one after another."""
    for word in words:
        state = (state + word * WORD_STEP) & _LOW_32
        state = (state ^ (state >> 16)) * FIRST_MULTIPLIER & _LOW_32
        state = (state ^ (state >> 15)) * SECOND_MULTIPLIER & _LOW_32
        state = state ^ (state >> 15)
    return state


def seed_state(seed: Seed, stream: int) -> Any:
    return absorb(stream, seed & _LOW_32, (seed >> 32) & _LOW_32)


def sample_keys(Lk: int, n: int, seed: Seed) -> Tensor:
    """The `n` keys, out of `Lk`, that `seed` picks: int64 `[n]`, uniform, with replacement."""
    check_integer("Lk", Lk, 1, MAX_LENGTH)
    check_integer("n", n, 0, MAX_LENGTH)
    device = seed.device if isinstance(seed, Tensor) else torch.device("cpu")
    return draw_keys(Lk, n, check_seed(seed, device), device)


def draw_keys(k_len: int | Tensor, count: int, seed: Seed, device: torch.device) -> Tensor:
    draws = absorb(seed_state(seed, SAMPLE_STREAM), torch.arange(count, device=device))
    return draws * k_len >> 32


def drop_threshold(dropout_p: float) -> int:
    """A weight is dropped when its 32-bit draw is below this."""
    return min(int(dropout_p * 2**32), _LOW_32)


def keep_scale(dropout_p: float) -> float:
    return 1 / (1 - dropout_p) if dropout_p < 1 else 0.0


def keep_mask(
    seed: Seed, dropout_p: float, rows: Tensor, k_len: int, first_head: int = 0
) -> Tensor:
    """Which weights of the queries `rows` `[B,H,u]` survive dropout: bool `[B,H,u,Lk]`."""
    batch, heads, _ = rows.shape
    head = first_head + torch.arange(batch * heads, device=rows.device).view(batch, heads, 1, 1)
    keys = torch.arange(k_len, device=rows.device)
    draws = absorb(seed_state(seed, DROPOUT_STREAM), head, rows[..., None], keys)
    return draws >= drop_threshold(dropout_p)


def draw_published(k_len: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """The `sample_index` that the published code draws, on the host, for keys on `device`."""
    eager_on_gpu = device.type == "cuda" and not torch.compiler.is_compiling()
    if eager_on_gpu and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "sampling='published' draws on the host, so a CUDA graph would replay one sample "
            "for ever; capture with sampling='shared'"
        )
    return torch.randint(k_len, shape, device="cpu")


def draw_seed(device: torch.device) -> Tensor:
    """A seed from the device's default generator; a tensor, so each graph replay draws anew."""
    return torch.randint(_SEEDS, (), device=device)


class _Scratch(threading.local):
    """Drawing into a tensor takes half the time of making one."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.seed = torch.empty((), dtype=torch.int64, device="cpu")


_scratch = _Scratch()


def draw_eager_seed(device: torch.device) -> Seed:
    """The same outside tracing: an int, unless a GPU would have to be waited for."""
    if device.type == "cpu":
        return _scratch.seed.random_(0, _SEEDS).item()  # type: ignore[return-value]
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return draw_seed(device)
    if _graph_seeded_streams and torch.cuda.current_stream(device) in _graph_seeded_streams:
        return draw_seed(device)
    # A GPU's generator can be advanced without a launch.
    generator = torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # offsets are multiples of four
    return (generator.initial_seed() * 0x9E3779B97F4A7C15 + offset) % 2**63


@contextmanager
def graph_seeds(stream: torch.cuda.Stream) -> Iterator[None]:
    """Eager calls on `stream` draw the seeds that a CUDA graph's replay would."""
    _graph_seeded_streams.append(stream)
    try:
        yield
    finally:
        _graph_seeded_streams.remove(stream)
