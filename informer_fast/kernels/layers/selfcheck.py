"""Compares a fused layer with its definition on the hardware at hand, forward and backward.

A binary depends only on the dtypes and the width, so this runs the very ones that a model will.
"""

import math
from collections.abc import Callable
from functools import partial

import torch

from informer_fast.kernels.arguments import Options
from informer_fast.kernels.layers import Call, Context, definitions
from informer_fast.kernels.layers.definitions import Case
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.selfcheck import tolerance

_ROWS = (3, 37)
# The operator has a check of its own.
_CALL = Call(2, Options(factor=2, backend="reference"), 5, None)
CASES: dict[str, Callable[[int], list[Case]]] = {
    "embedding": lambda width: [
        definitions.embedding((*_ROWS, width), marks=x) for x in (True, False)
    ],
    "attention": lambda width: [
        definitions.attention((3, 32, width), _CALL, x) for x in (False, True)
    ],
    "LayerNorm": lambda width: [definitions.norm((*_ROWS, width), addends=x) for x in (2, 0)],
    "feed-forward": lambda width: [
        definitions.feed_forward((*_ROWS, 16), width, x) for x in ("gelu", "relu")
    ],
    "distilling": lambda width: [
        definitions.convolution((*_ROWS, width), width),
        *(definitions.pool((*_ROWS, width), x) for x in (True, False)),
    ],
}


def find_mismatch(kernels: Kernels, layer: str, width: int) -> str | None:
    """How the layer differs or why it cannot run, or None. torch's random state is not used."""
    try:
        # The caller may be autograd's own thread for this device.
        with torch.autograd.set_multithreading_enabled(False):
            mismatches = (_compare(kernels, case) for case in CASES[layer](width))
            return next(filter(None, mismatches), None)
    except Exception as error:  # a kernel can fail to build, to load or to launch
        return f"{type(error).__name__}: {error}"


def _compare(kernels: Kernels, case: Case) -> str | None:
    tensors = [x.to(kernels.device, kernels.full_dtype) for x in case.tensors]
    found = definitions.results(partial(case.fused, Context(kernels, definitions.SEED)), tensors)
    expected = definitions.results(case.plain, [x.cpu().double() for x in tensors])
    allowed = tolerance(kernels.device, kernels.dtype)
    for number, (got, want) in enumerate(zip(found, expected, strict=True)):
        # A vector is a sum over rows, which may cancel where its terms' errors do not.
        least = math.prod(_ROWS) ** 0.5 if want.dim() == 1 else 1
        error = ((got - want).abs().max() / want.abs().max().clamp(min=least)).item()
        if not error <= allowed:
            return f"result {number} has an error of {error:.2g}, above {allowed:.2g}"
    return None
