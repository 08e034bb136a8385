"""The operator's arguments, and the checks that each passes before any backend sees it."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

Seed = int | Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
MAX_HEAD_SIZE = 256
# Kernels count rows and heads in 32 bits, with room to round up to a tile.
MAX_LENGTH = 2**30


class Options(NamedTuple):
    """The arguments that are not tensors."""

    factor: int = 5
    scale: float | None = None
    masked: bool = False
    masked_fill: str = "sum"
    n_top: int | None = None
    dropout_p: float = 0.0
    backend: str = "auto"


class Signature(NamedTuple):
    """All that the checks and the choice of kernel read from a tensor."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    layout: torch.layout

    @staticmethod
    def of(x: Tensor) -> "Signature":
        return Signature(x.shape, x.stride(), x.dtype, x.device, x.layout)


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")


def check_integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral | torch.SymInt):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not low <= value <= high:  # type: ignore[operator]
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")


def _check_number(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value}")


def check_options(options: Options) -> None:
    check_integer("factor", options.factor, 1, MAX_LENGTH)
    if options.n_top is not None:
        check_integer("n_top", options.n_top, -(2**63), 2**63 - 1)
    if options.scale is not None:
        _check_number("scale", options.scale, -1e38, 1e38)
    _check_number("dropout_p", options.dropout_p, 0, 1)
    if not isinstance(options.masked, bool):
        raise TypeError(f"masked must be a bool, not {type(options.masked).__name__}")
    if options.masked_fill not in ("sum", "mean"):
        raise ValueError(f"masked_fill must be 'sum' or 'mean', not {options.masked_fill!r}")
    if not isinstance(options.backend, str):
        raise TypeError(f"backend must be a str, not {type(options.backend).__name__}")


def check_qkv(q: Signature, k: Signature, v: Signature, masked: bool) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        shape = tuple(tensor.shape)
        if tensor.layout != torch.strided:
            raise TypeError(f"{name} has layout {tensor.layout}")
        if len(shape) != 4:
            raise ValueError(f"{name} must have shape [B,H,L,D], not {shape}")
        if tensor.dtype not in DTYPES:
            raise TypeError(
                f"{name} has dtype {tensor.dtype}; use float32, float16, bfloat16 or float64"
            )
        if tensor.dtype != q.dtype:
            raise TypeError(f"{name} has dtype {tensor.dtype}, but q has {q.dtype}")
        if tensor.device != q.device:
            raise ValueError(f"{name} is on device {tensor.device}, but q is on {q.device}")
        if shape[:2] != tuple(q.shape[:2]):
            raise ValueError(
                f"{name} has shape {shape}: its batch and heads differ from q's {tuple(q.shape)}"
            )
        if shape[2] == 0:
            raise ValueError(f"{name} is an empty sequence: shape {shape}")
        if not 1 <= shape[3] <= MAX_HEAD_SIZE:
            raise ValueError(f"{name} has head size {shape[3]}; it must be 1 to {MAX_HEAD_SIZE}")
    if k.shape[3] != q.shape[3]:
        raise ValueError(f"k has head size {k.shape[3]}, but q has {q.shape[3]}")
    if v.shape[2] != k.shape[2]:
        raise ValueError(f"v has length {v.shape[2]}, but k has {k.shape[2]}")
    if masked and q.shape[2] != k.shape[2]:
        raise ValueError(
            f"masked=True needs q and k of one length, not {q.shape[2]} and {k.shape[2]}"
        )


def check_call(q: Any, k: Any, v: Any, options: Options) -> None:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, tensor)
    check_options(options)
    check_qkv(Signature.of(q), Signature.of(k), Signature.of(v), options.masked)


def check_seed(seed: Any, device: torch.device) -> Seed:
    """Returns the seed with an int wrapped into int64's range, as a tensor would hold it."""
    if type(seed) is int and 0 <= seed < 2**63:
        return seed
    if not isinstance(seed, Tensor):
        check_integer("seed", seed, -(2**63), 2**64 - 1)
        return int(seed) - 2**64 if seed >= 2**63 else int(seed)
    check_tensor("seed", seed)
    if seed.dtype != torch.int64 or seed.dim() != 0:
        raise TypeError(
            f"a seed tensor must be 0-d int64, not {seed.dtype} of shape {tuple(seed.shape)}"
        )
    _check_cpu_or_device("seed", seed, device)
    return seed


def check_sample_index(index: Any, q_len: int, device: torch.device) -> None:
    check_tensor("sample_index", index)
    if index.dtype not in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8):
        raise TypeError(f"sample_index must hold integers, not {index.dtype}")
    if index.dim() not in (1, 2) or index.shape[-1] == 0 or index.shape[:-1] not in ((), (q_len,)):
        raise ValueError(
            f"sample_index must have shape [n] or [{q_len}, n] with n >= 1, "
            f"not {tuple(index.shape)}"
        )
    _check_cpu_or_device("sample_index", index, device)


def check_sample_range(index: Tensor, k_len: int) -> None:
    """On a GPU the error is asynchronous, so kernels also clamp what they read."""
    if index.is_cpu:
        low, high = (int(bound) for bound in torch.aminmax(index))
        if low < 0 or high >= k_len:
            raise IndexError(
                f"sample_index holds {low if low < 0 else high}, out of range for {k_len} keys"
            )
    else:
        # The least costly device assert: one launch, in which torch checks each index.
        index.new_empty(()).expand(k_len).gather(0, index.view(-1))


def check_padding_mask(name: str, mask: Any, tensor: Tensor) -> None:
    check_tensor(name, mask)
    expected = (tensor.shape[0], tensor.shape[2])
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be bool (True for padding), not {mask.dtype}")
    if mask.shape != expected:
        raise ValueError(f"{name} must have shape {expected}, not {tuple(mask.shape)}")
    if mask.device != tensor.device:
        raise ValueError(f"{name} is on device {mask.device}, but its rows are on {tensor.device}")


def _check_cpu_or_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if not tensor.is_cpu and tensor.device != device:
        raise ValueError(f"{name} is on device {tensor.device}; it must be on the CPU or {device}")
