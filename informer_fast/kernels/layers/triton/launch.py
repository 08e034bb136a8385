"""From a kernel's name and tensors to a launch. The host bounds short steps, so it does little."""

from collections.abc import Iterable
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from informer_fast.kernels import allocation, gpu
from informer_fast.kernels.arguments import MAX_LENGTH
from informer_fast.kernels.layers.interface import Mask
from informer_fast.kernels.layers.triton import activation, dropout, norm, pool, spread, taps
from informer_fast.kernels.layers.triton.parameters import (
    Blocks,
    Dropout,
    Floats,
    Full,
    Integers,
    Rounded,
    Statistics,
    Variant,
)
from informer_fast.kernels.problem import UnsupportedError
from informer_fast.kernels.triton import binaries
from informer_fast.kernels.triton.binaries import ALIGNMENT
from informer_fast.kernels.triton.launch import INTERPRETED, find_card
from informer_fast.kernels.triton.tiles import padded

# LayerNorm holds a whole row in registers.
WIDEST_NORM = 4096
# Each kernel, with the most columns and the elements of its tile.
KERNELS = {
    kernel.__name__: (kernel, most_columns, elements)
    for kernel, most_columns, elements in (
        (dropout.add_dropout, 512, 2048),
        (activation.activate, 512, 2048),
        (activation.activate_backward, 512, 1024),
        (norm.add_norm, WIDEST_NORM, 1024),
        (norm.add_norm_backward, WIDEST_NORM, 1024),
        (pool.elu_pool, 512, 1024),
        (pool.elu_pool_backward, 512, 1024),
        (pool.batch_norm_backward, 512, 1024),
        (taps.to_taps, 512, 2048),
        (spread.spread, 128, 2048),
    )
}
# Programs of four warps that a processor runs at once, and the registers that leaves a thread.
RESIDENT, _REGISTERS = 3, 168
_TYPES = {**binaries.ELEMENT_TYPES, torch.int64: "i64"}
_SCALARS = {tl.int32: "i32", tl.uint32: "u32", tl.float32: "fp32"}


def choose_variant(name: str, full_dtype: torch.dtype, dtype: torch.dtype, width: int) -> Variant:
    _, most_columns, elements = KERNELS[name]
    if name == "add_norm" and width > WIDEST_NORM:
        raise UnsupportedError(f"its LayerNorm takes rows of up to {WIDEST_NORM}, not {width}")
    columns = min(padded(width), most_columns)
    # Loops fetch two tiles ahead, unless those would crowd shared memory.
    warps, stages = max(4, columns // 256), 3 if columns <= 1024 else 1
    # Rows that are not whole vectors need an address for each element.
    registers = min(255 if width % 8 else _REGISTERS, 2048 // warps)
    blocks = Blocks(max(elements // columns, 1), columns, warps, stages, registers)
    return Variant(full_dtype, dtype, width, blocks)


def _roles(annotated: Any, variant: Variant) -> dict[str, Any]:
    """Each parameter's annotation, with its dtype in place of a pointer's."""
    pointers = {Full: variant.full_dtype, Rounded: variant.dtype}
    dtypes = {**pointers, Floats: torch.float32, Integers: torch.int64}
    roles = annotated.__annotations__.items()
    return {name: dtypes.get(role, role) for name, role in roles if name != "return"}


def parameter_types(annotated: Any, variant: Variant) -> dict[str, Any]:
    """As `binaries.build` takes them."""

    def type_of(role: Any) -> Any:
        if isinstance(role, torch.dtype):
            return f"*{_TYPES[role]}:{ALIGNMENT}"
        if role is Dropout or role is Statistics:
            return role(**parameter_types(role, variant))
        return "constexpr" if role is tl.constexpr else _SCALARS[role]

    return {name: type_of(role) for name, role in _roles(annotated, variant).items()}


class Launcher:
    def __init__(self, device: torch.device, full_dtype: torch.dtype, dtype: torch.dtype) -> None:
        self.device, self.full_dtype, self.dtype = device, full_dtype, dtype
        self.card = find_card(device, dtype)
        self._index = -1 if device.type == "cpu" else device.index
        self._allocate = allocation.allocator(device)
        self._statistics = full_dtype, full_dtype, torch.float32, torch.float32, None
        self._loaded: dict[tuple[str, int], tuple[Any, ...]] = {}
        # A compiled kernel takes addresses, and the interpreter tensors.
        self._null: dict[torch.dtype, Any] = {
            x: torch.empty(0, dtype=x, device="cpu") if INTERPRETED else 0 for x in _TYPES
        }

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return self._allocate(*allocation.dense_layout(shape), dtype)

    def count_groups(self, rows: int, width: int, sequences: int = 1) -> int:
        """As many as run at once, unless their sums would rival the rows themselves."""
        at_once = RESIDENT * self.card.processors * 512 // max(width, 512)
        return max(min(at_once, rows * sequences // 8), 2)

    def run(self, kernel: str, *arguments: Any) -> None:
        """The first result gives the rows and the width."""
        result = arguments[1] if arguments[0] is None else arguments[0]
        width = result.shape[-1]
        if (n_rows := result.numel() // width) > MAX_LENGTH:
            raise ValueError(f"a fused layer takes up to {MAX_LENGTH} rows, not {n_rows}")
        binary, variant, roles, sums = self._loaded.get((kernel, width)) or self._load(
            kernel, width
        )
        blocks = variant.blocks
        groups = -(n_rows // -blocks.rows) if sums is None else arguments[sums].shape[0]
        copies: list[Tensor] = []  # held until the launch
        passed = *self._pass(roles, arguments, copies), n_rows, variant
        self._launch(binary[groups, -(width // -blocks.columns), 1], passed)

    def _launch(self, runner: Any, arguments: tuple[Any, ...]) -> None:
        if INTERPRETED:
            runner(*arguments)
        else:
            gpu.on_current_stream(self._index, lambda s: runner(*arguments, stream=s))

    def _load(self, name: str, width: int) -> tuple[Any, ...]:
        binary = kernel = KERNELS[name][0]
        variant = choose_variant(name, self.full_dtype, self.dtype, width)
        if not INTERPRETED:
            types = parameter_types(kernel.fn, variant)
            binary = binaries.load(kernel, variant, self.card.capability, self._index, types)
        *roles, _, _ = _roles(kernel.fn, variant).values()
        sums = kernel.arg_names.index("sums") if "sums" in kernel.arg_names else None
        loaded = self._loaded[name, width] = binary, variant, roles, sums
        return loaded

    def _pass(self, roles: Iterable[Any], values: Iterable[Any], copies: list[Tensor]) -> list[Any]:
        passed = []
        for role, value in zip(roles, values, strict=True):
            if type(role) is not torch.dtype:
                if role is Dropout:
                    value = self._dropout(value)
                elif role is Statistics:
                    value = Statistics(*self._pass(self._statistics, value, copies))
            elif value is None:
                value = self._null[role]
            else:
                is_here = value.get_device() == self._index
                if not (is_here and value.dtype is role and value.is_contiguous()):
                    raise ValueError(f"a layer kernel takes contiguous {role} on {self.device}")
                if (address := value.data_ptr()) % ALIGNMENT:  # a caller's view, never a result
                    copies.append(value := value.clone())
                    address = value.data_ptr()
                value = value if INTERPRETED else address
            passed.append(value)
        return passed

    def _dropout(self, mask: Mask) -> Dropout:
        seed: Any = mask.seed
        if isinstance(seed, int):
            return Dropout(self._null[torch.int64], seed & 0xFFFFFFFF, seed >> 32, *mask[1:])
        return Dropout(seed if INTERPRETED else seed.data_ptr(), 0, 0, *mask[1:])
