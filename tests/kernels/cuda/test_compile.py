"""What nvcc makes of the kernels: no GPU is needed to see spills or missing tensor cores."""

import re
import shutil
import subprocess

import pytest

from tests.kernels.cuda.host import ELEMENTS, ROOT, definitions

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")

PRODUCTS = {
    "Half": "m16n8k16.row.col.f32.f16.f16",
    "BFloat16": "m16n8k16.row.col.f32.bf16.bf16",
    "Float32": "m16n8k8.row.col.f32.tf32.tf32",
    "TensorFloat32": "m16n8k8.row.col.f32.tf32.tf32",
}


BUILDS = [(element, False, sm) for element in ELEMENTS for sm in ("sm_80", "sm_90")]
BUILDS.append(("BFloat16", True, "sm_90"))  # of the general kernels only these, to save time


@pytest.mark.parametrize(("element", "general", "architecture"), BUILDS)
@pytest.mark.slow
def test_kernels_use_tensor_cores_without_spills_or_atomics(
    element, general, architecture, tmp_path
):
    command = [
        *("nvcc", "-std=c++17", "-O3", f"-arch={architecture}", "-cubin", "-Xptxas=-v", "--keep"),
        *("-Werror=all-warnings", f"-I{ROOT}/csrc", f"-I{ROOT}/csrc/cuda"),
        *(*definitions(element, general), ROOT / "csrc/cuda/kernels.cu"),
    ]
    report = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr

    stack_bytes = dict(re.findall(r"properties for (\w+)\s+(\d+) bytes stack frame", report))
    assert len(stack_bytes) == (6 if general else 9)  # two or three kernels, at three widths
    assert {name: size for name, size in stack_bytes.items() if size != "0"} == {}
    for kernel in (tmp_path / "kernels.ptx").read_text().split(".entry ")[1:]:
        assert f"mma.sync.aligned.{PRODUCTS[element]}" in kernel
        assert "cp.async.cg.shared.global" in kernel
        assert not re.search(r"\b(atom|red)\.", kernel)
