import pytest
import torch

from informer_fast.kernels.layers import convolution, cpu, packing
from tests.kernels.layers.conftest import TRITON
from tests.model.small import needs_cuda

needs_interpreter = pytest.mark.skipif(
    not TRITON or TRITON[0].device != "cpu", reason="needs Triton's interpreter"
)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(
    params=[
        pytest.param(("cpu", "auto"), id="cpu"),
        pytest.param(("cpu", "triton"), id="triton", marks=needs_interpreter),
        pytest.param(("cuda", "auto"), id="cuda", marks=needs_cuda),
    ]
)
def route(request):
    """A device and a backend, for each set of fused kernels."""
    return request.param


@pytest.fixture
def as_if_large(monkeypatch):
    """Small models take the routes that pay only for large ones."""
    monkeypatch.setattr(convolution, "FEWEST_ROWS", 0)
    monkeypatch.setattr(convolution, "FEWEST_CHANNELS", 0)
    monkeypatch.setattr(packing, "MOVE_COST", 0)
    monkeypatch.setattr(cpu.Kernels, "fewest_skipped_multiplies", 1)
    if TRITON:
        from informer_fast.kernels.layers import triton

        monkeypatch.setattr(triton.Kernels, "fewest_skipped_multiplies", 1)


@pytest.fixture(params=["as_it_is", "as_if_large"])
def any_size(request):
    if request.param == "as_if_large":
        request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _without_tf32():
    """cuDNN uses TF32 by default, and its rounding would change which queries are selected."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = allowed
