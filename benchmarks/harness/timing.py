"""Timers. Each warms up a list of steps and returns a sampler of seconds per step."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import cycle, islice

import torch

from informer_fast.graphs import recording

Steps = Sequence[Callable[[], object]]
Sampler = Callable[[], float]
Timer = Callable[[Steps], Sampler]

CPU_BURST_SECONDS = 0.05
GPU_BURST_SECONDS = 0.005
# A shorter step runs once untimed, or it would pay for the heap and caches that another left.
LONG_STEP_SECONDS = 0.2
# Few enough that the launch queue never fills and makes the host wait for the device.
HOST_BURST_STEPS = 16


def eager(steps: Steps) -> Sampler:
    """Wall time of a burst of steps, from an idle device until it is idle again."""
    rotation = cycle(steps)
    _burst(rotation, len(steps))
    seconds = GPU_BURST_SECONDS if torch.cuda.is_initialized() else CPU_BURST_SECONDS
    estimate = _burst(rotation, len(steps))
    count = max(1, round(seconds / estimate))

    def sample() -> float:
        if estimate < LONG_STEP_SECONDS:
            _burst(rotation, 1)
        return _burst(rotation, count)

    return sample


def host_time(steps: Steps) -> Sampler:
    """Wall time that the host takes to issue a step, without waiting for the device."""
    rotation = cycle(steps)
    _burst(rotation, HOST_BURST_STEPS)
    return lambda: _burst(rotation, HOST_BURST_STEPS, wait=False)


def graph_replay(steps: Steps) -> Sampler:
    """Device time, between two events, of a CUDA graph that holds each step once."""
    graph = _capture(steps)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def replay(count: int) -> float:
        graph.replay()  # keeps the device busy while the host issues the timed replays
        start.record()
        for _ in range(count):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / count

    count = max(1, round(GPU_BURST_SECONDS / replay(1)))
    # The closure holds `steps`, and so the inputs whose addresses the graph has recorded.
    return lambda: replay(count) / len(steps)


def device_timer(device: str) -> Timer:
    """The timer that best shows a kernel's own time."""
    return graph_replay if device == "cuda" else eager


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _burst(rotation: Iterator[Callable[[], object]], count: int, wait: bool = True) -> float:
    synchronize()
    start = time.perf_counter()
    for step in islice(rotation, count):
        step()
    if wait:
        synchronize()
    return (time.perf_counter() - start) / count


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture(steps: Steps) -> torch.cuda.CUDAGraph:
    stream = _side_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        _burst(cycle(steps), 3)
    with recording(stream) as graph:
        # Held until the capture ends, so that each step writes memory of its own.
        results = [step() for step in steps]
    del results
    torch.cuda.synchronize()
    return graph
