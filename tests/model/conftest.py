import pytest
import torch

from informer_fast.kernels.layers import convolution, self_attention
from tests.model.small import needs_cuda


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def as_if_large(monkeypatch):
    """Small models take the routes that pay only for large ones."""
    monkeypatch.setattr(convolution, "FEWEST_ROWS", 0)
    monkeypatch.setattr(convolution, "FEWEST_CHANNELS", 0)
    monkeypatch.setattr(self_attention, "FEWEST_SKIPPED_MULTIPLIES", 1)


@pytest.fixture(autouse=True)
def _without_tf32():
    """cuDNN uses TF32 by default, and its rounding would change which queries are selected."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = allowed
