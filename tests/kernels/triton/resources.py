"""Compiles what the launcher would choose for a call, with no GPU, and reports what it uses."""

import re
import subprocess
import tempfile
from dataclasses import replace
from typing import NamedTuple

import torch
import triton

from informer_fast.kernels.problem import Plan
from informer_fast.kernels.triton import binaries, launch, tiles

USUAL = Plan(
    device=torch.device("cpu"),
    dtype=torch.bfloat16,
    batch=32,
    heads=8,
    q_len=2048,
    k_len=2048,
    qk_dim=64,
    v_dim=64,
    n_top=40,
    n_sample=40,
    per_query=False,
    scale=0.125,
    masked=False,
    mean_fill=False,
    dropout_p=0.0,
)


class Resources(NamedTuple):
    shared_bytes: int
    registers: int
    spilled_bytes: int
    tensor_cores: bool
    async_copies: bool
    atomics: bool


def variants(capability, head_size=64, aligned=True, tf32=False, **changes):
    """The forward variant and the backward one."""
    plan = replace(USUAL, **{"qk_dim": head_size, "v_dim": head_size, **changes})
    chosen = tiles.choose_tiles(plan, tiles.Card(capability, processors=132))
    return [launch.choose_variant(plan, chosen, direction, aligned, tf32) for direction in (0, 1)]


def measure(capability, **call):
    pairs = zip(launch.KERNELS, variants(capability, **call), strict=True)
    return [of_binary(binaries.build(kernel, variant, capability)) for kernel, variant in pairs]


def of_binary(binary):
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    ptx = binary.asm["ptx"]
    return Resources(
        shared_bytes=binary.metadata.shared,
        registers=int(re.search(r"REG:(\d+)", usage)[1]),
        spilled_bytes=int(re.search(r"STACK:(\d+)", usage)[1]),
        tensor_cores=bool(re.search(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma", ptx)),
        async_copies="cp.async.cg" in ptx,
        atomics=bool(re.search(r"\s(atom|red)\.", ptx)),
    )
