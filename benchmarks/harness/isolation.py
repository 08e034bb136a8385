"""Running a function in a process of its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def in_fresh_process[Result](function: Callable[..., Result], *args: Any) -> Result:
    """The process has imported torch and run nothing: a clean heap, and no CUDA context."""
    context = multiprocessing.get_context("forkserver")
    # autograd imports the second on its first call.
    context.set_forkserver_preload(["torch", "torch.fx.experimental.symbolic_shapes"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()
