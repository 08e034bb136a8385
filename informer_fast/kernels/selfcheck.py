"""Compares a backend with the reference on the hardware at hand, forward and backward."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import backends
from informer_fast.kernels.arguments import Options, Signature
from informer_fast.kernels.padding import UNPADDED, plan_padding
from informer_fast.kernels.prepared import Prepared, gather_inputs

# Powers of two, so that a score's division is exact: part of a tile, and long enough to be split.
_LENGTHS = (32, 1024)
_OPTIONS = (Options(), Options(masked=True, dropout_p=0.1))
_RESULTS = (
    "the output",
    "a selected row",
    "q's gradient",
    "k's gradient",
    "v's gradient",
    "v's gradient from the selected rows",
)


def find_mismatch(
    backend: str, device: torch.device, dtype: torch.dtype, padded: bool = False
) -> str | None:
    """How `backend` differs from the reference, or None if it agrees.

    Raises `UnsupportedError` if it cannot run. torch's random state is left as it was.
    """
    allowed = tolerance(device, dtype)
    for length, options in product(_LENGTHS, _OPTIONS):
        mask = _padding_mask(length) if padded else None
        tensors = _inputs(*((1, length) if mask is None else mask.shape))
        selected, results = _run(backend, [x.to(device, dtype) for x in tensors], mask, options)
        true_selected, true_results = _run("reference", tensors, mask, options)
        if not torch.equal(selected, true_selected):
            return f"it selects other queries at length {length}"
        for name, got, want in zip(_RESULTS, results, true_results, strict=True):
            error = ((got - want).abs().max() / want.abs().max()).item()
            if not error <= allowed:
                return (
                    f"{name} at length {length} has a relative error of {error:.2g}, "
                    f"above {allowed:.2g}"
                )
    return find_saturated_mismatch(backend, device, dtype, padded)


def find_saturated_mismatch(
    backend: str, device: torch.device, dtype: torch.dtype, padded: bool
) -> str | None:
    """At huge logits, one key takes all the weight in the first head, and all tie in the second."""
    mask = _padding_mask(_LENGTHS[0]) if padded else None
    tensors = _inputs(*((1, _LENGTHS[0]) if mask is None else mask.shape))
    q, k, *_ = tensors
    q[:], k[:, 0], k[:, 1] = 1, 64 * torch.arange(k.shape[2], device="cpu")[:, None], 2048
    options = _OPTIONS[1]._replace(scale=16.0)
    got = _run(backend, [x.to(device, dtype) for x in tensors], mask, options)[1]
    want = _run("reference", tensors, mask, options)[1]
    if any(grad[:, 0].any() for grad in got[2:4]):
        return "it gives q or k a gradient through a saturated softmax"
    if not (got[-1] - want[-1]).abs().max() <= tolerance(device, dtype) * want[-1].abs().max():
        return "v's gradient is wrong at large logits"
    return None


def tolerance(device: torch.device, dtype: torch.dtype) -> float:
    """Relative to a result's largest value."""
    if dtype.itemsize == 2:
        return 4 * torch.finfo(dtype).eps
    library: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    # torch's setting may allow float32 products with as few bits as a half type has.
    reduced = {"tf32": torch.float16, "bf16": torch.bfloat16}.get(library.matmul.fp32_precision)
    return 8 * torch.finfo(reduced).eps if reduced else 128 * torch.finfo(dtype).eps


def _padding_mask(length: int) -> Tensor:
    """Two sequences of `length` real rows, after their padding and among it, and an empty one."""
    positions = torch.arange(length * 3 // 2, device="cpu")
    return torch.stack([positions < length // 2, positions % 3 == 1, positions >= 0])


def _inputs(batch: int, length: int) -> list[Tensor]:
    """q, k, v and the output's gradient. In quarters, every dtype computes the same scores."""
    generator = torch.Generator("cpu").manual_seed(length)
    values = torch.randn(4, batch, 2, length, 64, generator=generator, device="cpu")
    return list((4 * values.double()).round() / 4)


def _run(
    backend: str, tensors: list[Tensor], mask: Tensor | None, options: Options
) -> tuple[Tensor, list[Tensor]]:
    """Below autograd, because `"auto"` may ask for a check from inside the registered op."""
    q, k, v, grad_out = tensors
    padding = UNPADDED
    if mask is not None:
        mask = mask.to(q.device)
        padding = plan_padding(q, k, None if options.masked else mask, mask, options)
    call = (
        Signature.of(q),
        Signature.of(k),
        Signature.of(v),
        None,
        options._replace(backend=backend),
    )
    prepared = Prepared(*call, mask is not None, backends.build)
    inputs = gather_inputs(q, k, v, 0, None, *padding)
    out, selected, _ = outputs = prepared.forward(inputs)
    grads = prepared.backward(inputs, outputs, grad_out)
    # Running sums are far larger than attention's own terms, and would hide their errors.
    rows = padding.positions(selected.clamp(0, out.shape[2] - 1))[..., None].expand(
        -1, -1, -1, out.shape[3]
    )
    grad_top = torch.zeros_like(grad_out).scatter(2, rows, grad_out.gather(2, rows))
    results = out, out.gather(2, rows), *grads, prepared.backward(inputs, outputs, grad_top)[2]
    return selected.cpu(), [x.cpu().double() for x in results]
