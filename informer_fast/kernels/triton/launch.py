"""From a plan to launches. At short lengths the host's time is the cost, so a call does little."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from informer_fast.kernels import allocation, gpu, sampler
from informer_fast.kernels.problem import Gradients, Inputs, Outputs, Plan, UnsupportedError
from informer_fast.kernels.triton import binaries
from informer_fast.kernels.triton.backward import probsparse_backward
from informer_fast.kernels.triton.binaries import ALIGNMENT
from informer_fast.kernels.triton.forward import probsparse_forward
from informer_fast.kernels.triton.parameters import PHASES, Settings, Variant
from informer_fast.kernels.triton.tiles import Card, Tiles, choose_tiles, padded

INTERPRETED = not isinstance(probsparse_forward, triton.JITFunction)
KERNELS = (probsparse_forward, probsparse_backward)
_FORWARD, _BACKWARD = range(2)
# The interpreter takes a large card's tiles, and has no processors to fill.
_INTERPRETER = Card(capability=90, processors=0)
# A compiled kernel takes addresses, which spares a driver call for each; the interpreter, tensors.
_pointer: Callable[[Tensor], Any] = (lambda tensor: tensor) if INTERPRETED else Tensor.data_ptr
_NULL_I64, _NULL_I32 = (
    _pointer(torch.empty(0, dtype=dtype, device="cpu")) for dtype in (torch.int64, torch.int32)
)


def find_card(device: torch.device, dtype: torch.dtype) -> Card:
    """The hardware behind the device, if Triton can compute in `dtype` on it."""
    if dtype not in binaries.ELEMENT_TYPES:
        raise UnsupportedError(f"it has no {dtype} kernel")
    if INTERPRETED and device.type in ("cpu", "cuda"):
        if dtype == torch.bfloat16:
            raise UnsupportedError("Triton's interpreter cannot compute in bfloat16")
        return _INTERPRETER
    if device.type != "cuda" or torch.version.hip:
        raise UnsupportedError(
            f"it needs tensors on an NVIDIA GPU (or TRITON_INTERPRET=1), not on {device}"
        )
    found = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    needed = 80 if dtype == torch.bfloat16 else 75
    if capability < needed:
        raise UnsupportedError(f"{dtype} needs sm_{needed} or later, not sm_{capability}")
    return Card(capability, found.multi_processor_count)


def choose_variant(plan: Plan, tiles: Tiles, direction: int, aligned: bool, tf32: bool) -> Variant:
    """`direction` indexes `KERNELS`."""
    blocks = tiles.backward if direction == _BACKWARD else tiles.forward
    return Variant(
        dtype=plan.dtype,
        qk_dim=plan.qk_dim,
        v_dim=plan.v_dim,
        qk_width=padded(plan.qk_dim),
        v_width=padded(plan.v_dim),
        partial_width=padded(max(plan.qk_dim, plan.v_dim)),
        masked=plan.masked,
        mean_fill=plan.mean_fill,
        dropout=plan.dropout_p > 0,
        per_query=direction == _FORWARD and plan.per_query,
        many_top=direction == _BACKWARD and plan.n_top > blocks.top,
        padded=plan.padded,
        aligned=aligned,
        precision="tf32" if tf32 else tiles.exact_precision,
        exact_precision=tiles.exact_precision,
        early=tiles.early,
        blocks=blocks,
    )


def _settings(plan: Plan, splits: int) -> Settings:
    slots = splits * (plan.n_top + 1)
    partials_offset = triton.cdiv(plan.q_len, 16) * 16
    softmax_offset = partials_offset + slots * padded(max(plan.qk_dim, plan.v_dim))
    return Settings(
        heads=plan.heads,
        q_len=plan.q_len,
        k_len=plan.k_len,
        n_top=plan.n_top,
        n_sample=plan.n_sample,
        scale=plan.scale,
        drop_threshold=sampler.drop_threshold(plan.dropout_p),
        keep_scale=sampler.keep_scale(plan.dropout_p),
        scratch_per_head=softmax_offset + triton.cdiv(2 * slots, 16) * 16,
        partials_offset=partials_offset,
        softmax_offset=softmax_offset,
    )


def _named(types: Any, values: Any) -> Any:
    """Nested tuples with the field names that the interpreter needs."""
    return values if isinstance(types, str) else types._make(map(_named, types, values))


class Kernels:
    """`tiles` replaces the choice that tiles.py makes."""

    def __init__(self, plan: Plan, tiles: Tiles | None = None) -> None:
        self.plan = plan
        self.card = find_card(plan.device, plan.dtype)
        self.tiles = tiles or choose_tiles(plan, self.card)
        self._grid = (plan.batch * plan.heads, self.tiles.splits, 1)
        self._launches = PHASES if self.tiles.splits > 1 else (sum(PHASES),)
        self._settings = _settings(plan, self.tiles.splits)
        self._scratch_size = self._grid[0] * self._settings.scratch_per_head
        self._stride_mask = ALIGNMENT // plan.dtype.itemsize - 1
        self._has_tf32 = plan.dtype == torch.float32 and self.card.capability >= 80
        self._device = plan.device.index or 0
        self._empty = allocation.allocator(plan.device)
        self._runners: dict[tuple[int, bool, bool], tuple[Callable[..., None], Variant]] = {}
        if not INTERPRETED:
            self._load_likely_variants()

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        self._launch(_FORWARD, inputs, outputs, ())

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        self._launch(_BACKWARD, inputs, outputs, grads)

    def _load_likely_variants(self) -> None:
        """Fail now, while `"auto"` can still move on."""
        aligned = not (self.plan.qk_dim | self.plan.v_dim) & self._stride_mask
        forward, backward = (
            (
                kernel,
                choose_variant(self.plan, self.tiles, direction, aligned, self._tf32_allowed()),
            )
            for direction, kernel in enumerate(KERNELS)
        )
        binaries.load_pair(forward, backward, self.card.capability, self._device)

    def _tf32_allowed(self) -> bool:
        return self._has_tf32 and gpu.tf32_allowed()

    def _load(self, *key: Any) -> tuple[Callable[..., None], Variant]:
        kernel, variant = KERNELS[key[0]], choose_variant(self.plan, self.tiles, *key)
        if INTERPRETED:
            types = binaries.parameter_types(kernel, variant).values()

            def run(*arguments: Any, stream: int) -> None:
                kernel[self._grid](*map(_named, types, arguments))
        else:
            run = binaries.load(kernel, variant, self.card.capability, self._device)[self._grid]
        self._runners[key] = run, variant
        return run, variant

    def _launch(
        self, direction: int, inputs: Inputs, outputs: Outputs, grads: tuple[Tensor, ...]
    ) -> None:
        q, k, v, seed, index, extents, query_order, key_order = inputs
        out, selected, lse = outputs
        tensors = []
        address_bits = stride_bits = 0
        for tensor in (q, k, v, out, *grads):
            address = tensor.data_ptr()
            batch, head, row, _ = tensor.stride()
            address_bits |= address
            stride_bits |= batch | head | row
            tensors.append((tensor if INTERPRETED else address, batch, head, row))
        aligned = not (address_bits % ALIGNMENT or stride_bits & self._stride_mask)
        key = direction, aligned, self._tf32_allowed()
        run, variant = self._runners.get(key) or self._load(*key)

        # Allocated for each call: streams, threads and captured graphs then never share one.
        scratch = self._empty((self._scratch_size,), (1,), torch.float32)
        if isinstance(seed, int):
            seed_parts = _NULL_I64, seed & 0xFFFFFFFF, seed >> 32 & 0xFFFFFFFF
        else:
            seed_parts = _pointer(seed), 0, 0
        # Plain tuples in the order of `Call` and `Grads`: naming them would cost microseconds.
        call = (
            *tensors[:4],
            _pointer(selected),
            _pointer(lse),
            _pointer(scratch),
            _NULL_I64 if index is None else _pointer(index),
            _NULL_I32 if extents is None else _pointer(extents),
            _NULL_I64 if query_order is None else _pointer(query_order),
            _NULL_I64 if key_order is None else _pointer(key_order),
            *seed_parts,
            self._settings,
        )
        arguments = (call, tuple(tensors[4:])) if grads else (call,)

        def launch_phases(stream: int) -> None:
            for phases in self._launches:
                run(*arguments, phases, variant, stream=stream)

        if INTERPRETED:
            launch_phases(0)
        else:
            gpu.on_current_stream(self._device, launch_phases)
