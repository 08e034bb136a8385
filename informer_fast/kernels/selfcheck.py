"""Compares a backend with the reference on the hardware at hand, forward and backward."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels.attention import probsparse_attention

# Lengths are powers of two, so that a score's division is exact. On a GPU the longer is split.
_CALLS: tuple[tuple[int, dict[str, Any]], ...] = (
    (128, {}),
    (1024, {"masked": True, "dropout_p": 0.1}),
)
_RESULTS = ("the output", "a selected row", "q's gradient", "k's gradient", "v's gradient")


def find_mismatch(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """How `backend` differs from the reference, or None if it agrees.

    Raises `UnsupportedError` if it cannot run. torch's random state is left as it was.
    """
    tolerance = _tolerance(device, dtype)
    for length, options in _CALLS:
        tensors = _inputs(length)
        selected, results = _run(backend, [x.to(device, dtype) for x in tensors], options)
        true_selected, true_results = _run("reference", tensors, options)
        if not torch.equal(selected, true_selected):
            return f"it selects other queries at length {length}"
        for name, got, want in zip(_RESULTS, results, true_results, strict=True):
            error = ((got - want).abs().max() / want.abs().max()).item()
            if not error <= tolerance:
                return (
                    f"{name} at length {length} has a relative error of {error:.2g}, "
                    f"above {tolerance:.2g}"
                )
    return None


def _tolerance(device: torch.device, dtype: torch.dtype) -> float:
    """Relative to a result's largest value."""
    if dtype.itemsize == 2:
        return 4 * torch.finfo(dtype).eps
    library: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    # torch's setting may allow float32 products with as few bits as a half type has.
    reduced = {"tf32": torch.float16, "bf16": torch.bfloat16}.get(library.matmul.fp32_precision)
    return 8 * torch.finfo(reduced).eps if reduced else 128 * torch.finfo(dtype).eps


def _inputs(length: int) -> list[Tensor]:
    """q, k, v and the output's gradient. In quarters, every dtype computes the same scores."""
    generator = torch.Generator("cpu").manual_seed(length)
    values = torch.randn(4, 1, 2, length, 64, generator=generator, device="cpu")
    return list((4 * values.double()).round() / 4)


def _run(
    backend: str, tensors: list[Tensor], options: dict[str, Any]
) -> tuple[Tensor, list[Tensor]]:
    with torch.inference_mode(False), torch.autocast(tensors[0].device.type, enabled=False):
        q, k, v = (x.clone().requires_grad_() for x in tensors[:3])
        out, selected = probsparse_attention(
            q, k, v, seed=0, return_selected=True, backend=backend, **options
        )
        grads = torch.autograd.grad(out, (q, k, v), tensors[3].clone())
    # Running sums are far larger than attended rows, and would hide their errors.
    attended = out.take_along_dim(selected.clamp(0, out.shape[2] - 1)[..., None], 2)
    return selected.cpu(), [x.detach().cpu().double() for x in (out, attended, *grads)]
