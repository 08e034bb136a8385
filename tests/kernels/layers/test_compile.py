"""What the interpreter cannot show of the layers' Triton kernels: the code that a GPU gets."""

import re

import pytest
import torch

pytest.importorskip("triton")

from informer_fast.kernels.layers.triton import launch
from informer_fast.kernels.triton import binaries
from tests.kernels.triton import resources

AUTOCAST, FLOAT = (torch.float32, torch.bfloat16), (torch.float32, torch.float32)
HALF = torch.float16, torch.float16
# Loads of single values: the seed, a row's deviation, and the positions of compact rows.
SCALAR_LOADS = {"ld.global.b64": {*launch.KERNELS}, "cp.async.ca": {"add_norm_backward"}}


def build_all(capability, dtypes, width, names=tuple(launch.KERNELS)):
    built = {}
    for name in names:
        kernel, variant = launch.KERNELS[name][0], launch.choose_variant(name, *dtypes, width)
        types = launch.parameter_types(kernel.fn, variant)
        binary = binaries.build(kernel, variant, capability, types)
        loads = re.findall(r"ld\.global\S*|cp\.async\.c[ag]", binary.asm["ptx"])
        built[name] = resources.of_binary(binary), set(loads)
    return built


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("dtypes", [AUTOCAST, FLOAT, HALF], ids=["autocast", "float", "half"])
def test_triton_layers_load_16_bytes_and_do_not_spill(compiler, capability, dtypes):
    for name, (used, loads) in compiler(build_all, capability, dtypes, 512).items():
        assert (used.spilled_bytes, used.atomics) == (0, False), name
        # The grid of a kernel that sums assumes that this many of its programs run at once.
        assert used.registers * 128 * launch.RESIDENT <= 2**16, name
        assert used.shared_bytes * launch.RESIDENT <= 99 * 1024, name
        wide = loads - {load for load, names in SCALAR_LOADS.items() if name in names}
        assert wide
        assert wide <= {"ld.global.v4.b32", "cp.async.cg"}, name


@pytest.mark.parametrize(
    ("capability", "dtypes", "width", "names"),
    [
        (90, AUTOCAST, 15, tuple(launch.KERNELS)),
        (90, FLOAT, launch.WIDEST_NORM, ("add_norm", "add_norm_backward")),
        (75, HALF, 64, ("activate_backward", "add_norm_backward")),
        (120, AUTOCAST, 2048, ("activate_backward", "add_norm_backward")),
    ],
    ids=["odd", "widest", "oldest", "newest"],
)
def test_triton_layers_fit_at_other_widths_and_on_other_cards(
    compiler, capability, dtypes, width, names
):
    for name, (used, _) in compiler(build_all, capability, dtypes, width, names).items():
        assert used.shared_bytes <= 64 * 1024, name
        assert used.spilled_bytes == 0, name
