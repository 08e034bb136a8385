"""What the GPU backends ask of torch on every call."""

from collections.abc import Callable
from typing import Any

import torch

from informer_fast.kernels.torch_private import current_device, current_raw_stream

_MATMUL = torch.backends.cuda.matmul


def on_current_stream(device: int, launch: Callable[..., Any], *arguments: Any) -> Any:
    """`launch(*arguments, stream)`, with `device` current and the address of its current stream."""
    if current_device() == device:
        return launch(*arguments, current_raw_stream(device))
    with torch.cuda.device(device):
        return launch(*arguments, current_raw_stream(device))


def tf32_allowed() -> bool:
    # Unlike allow_tf32, this getter answers whichever of torch's two APIs made the setting.
    return _MATMUL.fp32_precision == "tf32"
