"""`informer-fast doctor`: which backends run here, whether each is right, and how fast it is."""

from statistics import median
from timeit import repeat

import torch

from informer_fast.cli.environment import describe_environment
from informer_fast.kernels import backends, dispatch, probsparse_attention
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.layers import selfcheck
from informer_fast.kernels.layers.backends import find_kernels
from informer_fast.kernels.problem import BuildError, UnsupportedError
from informer_fast.kernels.selfcheck import find_mismatch

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
TIMED_SHAPE = (8, 8, 512, 64)
LAYER_WIDTH = 512
_CPU = torch.device("cpu")


def run() -> int:
    """Prints the report. The exit status is 1 if a backend fails; a missing one is no failure."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for name, value in describe_environment().items():
        print(f"{name}: {value}")
    print(f"\nTimes are for a forward and a backward pass at [B,H,L,D] = {list(TIMED_SHAPE)}.")

    all_sound = True
    for backend in backends.BACKENDS:
        devices = {"reference": [_CPU, *gpus], "cpu": [_CPU]}.get(backend, gpus)
        for device in devices:
            print(f"\n{backend} on {device}")
            for dtype in DTYPES:
                sound, finding = _examine(backend, device, dtype)
                all_sound &= sound
                print(f"  {str(dtype).removeprefix('torch.'):<9} {finding}", flush=True)
    for device in gpus:
        print(f"\nfused layers on {device}, at width {LAYER_WIDTH}")
        for dtype in DTYPES:
            sound, finding = _examine_layers(device, dtype)
            all_sound &= sound
            print(f"  {str(dtype).removeprefix('torch.'):<9} {finding}", flush=True)
    return 0 if all_sound else 1


def _examine(backend: str, device: torch.device, dtype: torch.dtype) -> tuple[bool, str]:
    """Whether the backend is free of faults, and the line that reports on it."""
    try:
        if mismatch := find_mismatch(backend, device, dtype):
            return False, f"FAILED: {mismatch}"
        if mismatch := find_mismatch(backend, device, dtype, padded=True):
            return False, f"FAILED: with padding, {mismatch}"
        return True, f"ok, {_time(backend, device, dtype)}"
    except UnsupportedError as error:
        return (
            (False, f"FAILED: {error}")
            if isinstance(error, BuildError)
            else (True, f"missing: {error}")
        )
    except Exception as error:  # one broken backend must not hide the others
        return False, f"FAILED: {type(error).__name__}: {error}"


def _examine_layers(device: torch.device, dtype: torch.dtype) -> tuple[bool, str]:
    kernels = find_kernels("triton", device, torch.float32, dtype)
    if kernels is None:
        return True, "missing: they need the triton backend"
    for layer in selfcheck.CASES:
        if mismatch := selfcheck.find_mismatch(kernels, layer, LAYER_WIDTH):
            return False, f"FAILED: {layer}: {mismatch}"
    return True, "ok"


def _time(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    values = torch.randn(4, *TIMED_SHAPE, generator=torch.Generator().manual_seed(0))
    *inputs, grad_out = values.to(device, dtype)
    q, k, v = (x.requires_grad_() for x in inputs)

    def step() -> None:
        out = probsparse_attention(q, k, v, seed=0, backend=backend)
        torch.autograd.grad(out, (q, k, v), grad_out)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    seconds = median(repeat(step, number=1, repeat=9))  # the first may compile
    is_default = dispatch.prepare(q, k, v, None, Options()).backend == backend
    return f"{seconds * 1e3:.3f} ms" + (', the choice of "auto"' if is_default else "")
