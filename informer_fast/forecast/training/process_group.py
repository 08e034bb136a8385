"""The processes that train together: this one alone, or all that `torchrun` started."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from informer_fast.forecast.errors import UserError

Result = TypeVar("Result")
# The others wait this long while the leader scores the test windows.
_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class ProcessGroup:
    """Only the leader, rank 0, prints and touches the run folder."""

    rank: int = 0
    size: int = 1

    def lead(self, task: Callable[[], Result]) -> Result:
        """The leader does `task`, and everyone gets its result or its complaint."""
        if self.size == 1:
            return task()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = task()
            except (UserError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def share(self, origins: Tensor) -> Tensor:
        return origins[self.rank :: self.size]

    def total(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor := tensor.clone())
        return tensor

    def adopt_buffers(self, module: nn.Module) -> None:
        """Each process gathers batch statistics of its own; the leader's are the ones kept."""
        for buffer in module.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)


def data_parallel(module: nn.Module) -> nn.Module:
    """Buffers are left to `adopt_buffers`."""
    wrap: Any = nn.parallel.DistributedDataParallel
    is_renamed = "forward_sync_buffers" in inspect.signature(wrap).parameters  # in torch 2.14
    return wrap(module, **{"forward_sync_buffers" if is_renamed else "broadcast_buffers": False})


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if process_count() > 1 else 0


@contextmanager
def joined_group(device: torch.device) -> Iterator[ProcessGroup]:
    if process_count() == 1:
        yield ProcessGroup()
        return
    is_ours = not dist.is_initialized()
    if is_ours:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        if is_ours:
            dist.destroy_process_group()
