"""From checked arguments to a backend: the kernels are chosen once for each signature.

At short lengths on a GPU this Python is most of a call's cost, so little happens per call.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import arguments, auto
from informer_fast.kernels.arguments import Options, Signature
from informer_fast.kernels.prepared import Prepared


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sample_shape: tuple[int, ...] | None,
    options: tuple[Any, ...],
    padded: bool = False,
) -> Prepared:
    """Check the tensors and `Options`, and choose the kernels; cached."""
    try:
        return _prepare(
            (q.shape, q.stride(), q.dtype, q.device, q.layout),
            (k.shape, k.stride(), k.dtype, k.device, k.layout),
            (v.shape, v.stride(), v.dtype, v.device, v.layout),
            sample_shape,
            padded,
            *options,
        )
    except (TypeError, RuntimeError):
        # Name the culprit if a tensor has no strides or an option cannot be hashed.
        arguments.check_call(q, k, v, Options(*options))
        raise


@lru_cache(maxsize=1024, typed=True)
def _prepare(
    q: Any, k: Any, v: Any, sample_shape: torch.Size | None, padded: bool, *options: Any
) -> Prepared:
    signatures = Signature(*q), Signature(*k), Signature(*v)
    return Prepared(*signatures, sample_shape, Options(*options), padded, auto.choose)


forget_plans = _prepare.cache_clear
