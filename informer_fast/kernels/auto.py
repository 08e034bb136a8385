"""The choice that `backend="auto"` makes."""

from collections.abc import Iterator

import torch

from informer_fast.kernels import backends, selfcheck
from informer_fast.kernels.problem import BuildError, Kernels, Plan, UnsupportedError

# The GPU architectures on which both GPU backends have passed their tests and been timed.
# The kernels for padded calls have run on none.
PROVEN_CAPABILITIES = {(9, 0)}
_verdicts: dict[tuple[str, torch.device, torch.dtype, bool], bool] = {}


def choose(plan: Plan, backend: str) -> tuple[str, Kernels]:
    """The name and kernels of the backend that will run `plan`."""
    if backend != "auto":
        return backends.build(plan, backend)
    for name in _preference(plan):
        try:
            return name, backends.BACKENDS[name](plan)
        except BuildError as error:
            backends.pass_over(name, str(error))
        except UnsupportedError:
            continue
    return backends.build(plan, "reference")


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
    try:
        mismatch = selfcheck.find_mismatch(backend, device, dtype, padded)
    except BuildError as error:
        backends.pass_over(backend, str(error))
        return False
    except UnsupportedError:
        return False
    if mismatch:
        backends.pass_over(backend, f"on {device} in {dtype}, {mismatch}")
    return not mismatch
