"""The Triton backend: on the GPU if there is one, otherwise on the CPU under the interpreter."""

from dataclasses import replace
from importlib.util import find_spec

import torch

from tests.kernels.targets import ALL_DTYPES, Target


def always_split(plan):
    """Three splits at any size, so that short sequences leave some of them empty."""
    from informer_fast.kernels.triton import launch, tiles

    chosen = tiles.choose_tiles(plan, launch.find_card(plan.device, plan.dtype))
    return launch.Kernels(plan, replace(chosen, splits=3))


def targets():
    if not find_spec("triton"):
        return []
    from informer_fast.kernels.triton.launch import INTERPRETED
    from tests.kernels.triton.interpreter import speed_up

    on_gpu = torch.cuda.is_available()
    if INTERPRETED:
        speed_up()
    elif not on_gpu:
        return []
    has_bfloat16 = not INTERPRETED and torch.cuda.get_device_capability() >= (8, 0)
    dtypes = ALL_DTYPES if has_bfloat16 else (torch.float32, torch.float16)
    # A random case costs a compilation on a GPU, and seconds under the interpreter.
    fused = Target("triton", "cuda" if on_gpu else "cpu", dtypes=dtypes, examples=8)
    return [fused, replace(fused, name="triton_split", build=always_split)]
