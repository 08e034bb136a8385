"""Which kernels run the layers for a `backend`, and whether they can be trusted with a layer."""

import warnings
from functools import cache
from threading import Thread

import torch

from informer_fast.kernels.backends import import_backend, pass_over
from informer_fast.kernels.layers import cpu, selfcheck
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.native import DTYPE_CODES
from informer_fast.kernels.problem import BuildError, UnsupportedError

_verdicts: dict[tuple[Kernels, str, int], bool] = {}


@cache
def find_kernels(
    backend: str, device: torch.device, full_dtype: torch.dtype, dtype: torch.dtype
) -> Kernels | None:
    """For weights of `full_dtype` and products in `dtype`. None leaves the layers to torch."""
    if (
        backend == "reference"
        or dtype not in DTYPE_CODES
        or full_dtype not in (dtype, torch.float32)
    ):
        return None
    name = "cpu" if device.type == "cpu" and backend != "triton" else "triton"
    try:
        if name == "cpu":
            return cpu.Kernels(dtype) if full_dtype == torch.float32 else None
        import_backend("triton")  # it is slow to import, and may be absent or broken
        from informer_fast.kernels.layers import triton

        return triton.Kernels(device, full_dtype, dtype)
    except BuildError as error:
        pass_over(name, str(error))
    except UnsupportedError:
        pass
    return None


def is_trusted(kernels: Kernels, layer: str, width: int) -> bool:
    """No GPU has run the tests of these kernels, so on one each layer is checked on first use."""
    if kernels.device.type == "cpu":
        return True
    key = kernels, layer, width
    # The check reads its results on the host, which a graph capture forbids.
    if key not in _verdicts and not torch.cuda.is_current_stream_capturing():
        # A new thread has none of the caller's modes: autocast, no_grad or checkpointing's hooks.
        found: list[str | None] = []
        thread = Thread(target=lambda: found.append(selfcheck.find_mismatch(*key)))
        thread.start()
        thread.join()
        _verdicts[key] = _passes(found[0], *key)
    return _verdicts.get(key, False)


def _passes(mismatch: str | None, kernels: Kernels, layer: str, width: int) -> bool:
    if mismatch:
        where = f"on {kernels.device} in {kernels.dtype} at width {width}"
        message = f"informer_fast passes over its fused {layer} layer {where}: {mismatch}"
        warnings.warn(message, RuntimeWarning, 1)
    return not mismatch
