"""Compiles and loads a kernel's variants.

Signatures are written out rather than inferred from a call's values. So no length, stride or seed
can cause a recompilation, and a machine without a GPU builds just what a GPU would run.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from informer_fast.kernels.problem import BuildError
from informer_fast.kernels.triton.parameters import Call, Grads, Settings, Strided, Variant

ALIGNMENT = 16  # bytes in the widest load
ELEMENT_TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


def parameter_types(kernel: Any, variant: Variant) -> dict[str, Any]:
    """Triton's type for each parameter, followed by `:n` where the value is a multiple of n."""
    address, stride = f"*{ELEMENT_TYPES[variant.dtype]}", "i64"
    if variant.aligned:
        address, stride = f"{address}:{ALIGNMENT}", f"i64:{ALIGNMENT // variant.dtype.itemsize}"
    tensor = Strided(address, stride, stride, stride)
    settings = Settings(
        heads="i32",
        q_len="i32",
        k_len="i32",
        n_top="i32",
        n_sample="i32",
        scale="fp32",
        drop_threshold="u32",
        keep_scale="fp32",
        scratch_per_head="i64:16",
        partials_offset="i64:16",
        softmax_offset="i64:16",
    )
    call = Call(
        q=tensor,
        k=tensor,
        v=tensor,
        out=tensor,
        selected="*i64",
        lse="*fp32",
        scratch=f"*fp32:{ALIGNMENT}",
        sample_index="*i64",
        extents="*i32",
        query_order="*i64",
        key_order="*i64",
        seed_address="*i64",
        seed_low="u32",
        seed_high="u32",
        settings=settings,
    )
    grads = Grads(tensor, tensor, tensor, tensor)
    types = {"call": call, "grads": grads, "phases": "i32", "variant": "constexpr"}
    return {name: types[name] for name in kernel.arg_names}


def _without_hints(types: Any) -> Any:
    if isinstance(types, str):
        return types.partition(":")[0]
    return types._make(map(_without_hints, types))


def _hints(types: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if not isinstance(types, str):
        for index, member in enumerate(types):
            yield from _hints(member, (*path, index))
    elif ":" in types:
        yield path, [["tt.divisibility", int(types.partition(":")[2])]]


def build(kernel: Any, variant: Any, capability: int, types: Any = None) -> CompiledKernel:
    """Needs no GPU. Triton keeps the binary on disk, and each handle serves one device.

    A kernel other than the operator's brings its own `types`.
    """
    types = types or parameter_types(kernel, variant)
    signature = {name: _without_hints(member) for name, member in types.items()}
    source = ASTSource(kernel, signature, {"variant": variant}, dict(_hints(types.values())))
    options = {
        "num_warps": variant.blocks.warps,
        "num_stages": variant.blocks.stages,
        "enable_fp_fusion": True,
        "launch_pdl": variant.early,
        "maxnreg": variant.blocks.registers,
    }
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


_loaded: dict[tuple[Any, Any, int], CompiledKernel | str] = {}  # or why it cannot be


def load(
    kernel: Any, variant: Any, capability: int, device: int, types: Any = None
) -> CompiledKernel:
    """The variant, ready to launch on one device."""
    key = kernel, variant, device
    if key not in _loaded:
        try:
            binary = build(kernel, variant, capability, types)
            with torch.cuda.device(device):
                binary[1, 1, 1]  # asking for a launcher builds it and loads the binary
            _loaded[key] = binary
        except Exception as error:
            # An unknown architecture, no C compiler and too little shared memory share no type.
            _loaded[key] = (
                f"Triton {triton.__version__} cannot build or load its kernel for "
                f"sm_{capability}: {type(error).__name__}: {error}"
            )
    if isinstance(result := _loaded[key], str):
        raise BuildError(result)
    return result


def load_pair(
    first: tuple[Any, Variant], second: tuple[Any, Variant], capability: int, device: int
) -> None:
    """Loads two (kernel, variant)s, compiling them side by side."""
    with ThreadPoolExecutor(1) as pool:
        if (*second, device) not in _loaded:
            # This only fills the disk cache, so it may fail, or be refused at interpreter exit.
            with suppress(RuntimeError):
                pool.submit(build, *second, capability)
        load(*first, capability, device)
    load(*second, capability, device)
