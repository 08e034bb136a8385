"""The backends by name, and the choice that `"auto"` makes among them."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

import torch

from informer_fast.kernels.problem import BuildError, Kernels, Plan, UnsupportedError

# The GPU architectures on which both GPU backends have passed their tests and been timed.
# The kernels for padded calls have run on none.
PROVEN_CAPABILITIES = {(9, 0)}
_verdicts: dict[tuple[str, torch.device, torch.dtype, bool], bool] = {}


def import_backend(name: str) -> ModuleType:
    try:
        return import_module(f"informer_fast.kernels.{name}")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:  # as without Triton
            raise UnsupportedError(str(error)) from error
        raise BuildError(
            f"importing it fails with {error!r}. Install the {name} package that torch requires"
        ) from error


def _imported_on_use(name: str) -> Callable[[Plan], Kernels]:
    return lambda plan: import_backend(name).Kernels(plan)


BACKENDS = {name: _imported_on_use(name) for name in ("reference", "cpu", "triton", "cuda")}


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in BACKENDS:
        raise ValueError(f"backend must be one of {['auto', *BACKENDS]}, not {backend!r}")


def choose(plan: Plan, backend: str) -> tuple[str, Kernels]:
    """The name and kernels of the backend that will run `plan`."""
    check_name(backend)
    if backend == "auto":
        for name in _preference(plan):
            try:
                return name, BACKENDS[name](plan)
            except BuildError as error:
                pass_over(name, str(error))
            except UnsupportedError:
                continue
        backend = "reference"
    try:
        return backend, BACKENDS[backend](plan)
    except UnsupportedError as error:
        raise type(error)(f"backend {backend!r} cannot run this call: {error}") from None


def _preference(plan: Plan) -> Iterator[str]:
    if plan.device.type == "cpu":
        yield "cpu"
    elif plan.device.type != "cuda" or torch.version.hip:
        return
    elif torch.cuda.get_device_capability(plan.device) in PROVEN_CAPABILITIES:
        order = ("cuda", "triton") if _cuda_is_faster(plan) else ("triton", "cuda")
        yield from (name for name in order if not plan.padded or _is_trusted(name, plan))
    elif _is_trusted("triton", plan):
        yield "triton"


def _cuda_is_faster(plan: Plan) -> bool:
    """It always costs the host less. On the device Triton is clearly ahead for wide half-precision
    heads, which counts once a call is large enough to outlast its launch."""
    wide_half = plan.dtype.itemsize == 2 and max(plan.qk_dim, plan.v_dim) > 64
    large = plan.batch * plan.heads * plan.k_len >= 2**18
    return not (wide_half and large) or plan.masked or plan.per_query


def _is_trusted(backend: str, plan: Plan) -> bool:
    key = backend, plan.device, plan.dtype, plan.padded
    # The check reads its results on the host, which a graph capture forbids.
    if key not in _verdicts and not torch.cuda.is_current_stream_capturing():
        _verdicts[key] = _agrees(*key)
    return _verdicts.get(key, True)


def _agrees(backend: str, device: torch.device, dtype: torch.dtype, padded: bool) -> bool:
    from informer_fast.kernels.selfcheck import find_mismatch  # which itself chooses backends

    try:
        mismatch = find_mismatch(backend, device, dtype, padded)
    except BuildError as error:
        pass_over(backend, str(error))
        return False
    except UnsupportedError:
        return False
    if mismatch:
        pass_over(backend, f"on {device} in {dtype}, {mismatch}")
    return not mismatch


@cache
def pass_over(backend: str, reason: str) -> None:
    warnings.warn(f"informer_fast passes over its {backend} backend: {reason}", RuntimeWarning, 1)
