"""What the GPU backends ask of torch on every call.

These are the private calls that torch's own compiled code makes. The public ones build an object
each time, which shows at short lengths.
"""

from collections.abc import Callable
from typing import Any

import torch

_MATMUL = torch.backends.cuda.matmul


def on_current_stream(device: int, launch: Callable[..., Any], *arguments: Any) -> Any:
    """`launch(*arguments, stream)`, with `device` current and the address of its current stream."""
    previous = torch.cuda._exchange_device(device)
    try:
        return launch(*arguments, torch._C._cuda_getCurrentRawStream(device))
    finally:
        torch.cuda._maybe_exchange_device(previous)


def tf32_allowed() -> bool:
    # Unlike allow_tf32, this getter answers whichever of torch's two APIs made the setting.
    return _MATMUL.fp32_precision == "tf32"
