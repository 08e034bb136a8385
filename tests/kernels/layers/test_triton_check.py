"""The check on first use: it passes sound kernels, and catches a fault in any of them."""

import copy
import warnings

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from informer_fast.cli import doctor
from informer_fast.kernels.layers import backends, selfcheck
from tests.kernels.layers.conftest import TRITON

pytestmark = pytest.mark.skipif(not TRITON, reason="needs Triton")
LAYER_OF = {
    "add_dropout": "embedding",
    "spread": "attention",
    **dict.fromkeys(("add_norm", "add_norm_backward"), "LayerNorm"),
    **dict.fromkeys(("activate", "activate_backward"), "feed-forward"),
    **dict.fromkeys(("to_taps", "elu_pool", "elu_pool_backward"), "distilling"),
    "batch_norm_backward": "distilling",
}


def halves():
    device = torch.empty(0, device=TRITON[0].device).device
    return copy.copy(backends.find_kernels("triton", device, torch.float32, torch.float16))


@pytest.mark.parametrize("layer", selfcheck.CASES)
def test_sound_kernels_pass_and_draw_nothing(kernels, layer):
    state = torch.get_rng_state()
    assert selfcheck.find_mismatch(kernels, layer, 24) is None
    assert torch.equal(torch.get_rng_state(), state)


def test_every_kernel_has_a_check():
    from informer_fast.kernels.layers.triton.launch import KERNELS

    assert LAYER_OF.keys() == KERNELS.keys()


@pytest.mark.parametrize("faulty", LAYER_OF)
def test_one_wrong_row_from_any_kernel_is_caught(faulty):
    kernels = halves()
    run = kernels.run

    def spoil(kernel, *arguments):
        run(kernel, *arguments)
        if kernel == faulty:
            result = next(x for x in arguments if x is not None)
            result.view(-1, result.shape[-1])[-1] += 0.5

    kernels.run = spoil
    assert "has an error of" in selfcheck.find_mismatch(kernels, LAYER_OF[faulty], 24)


class OnGpu:
    """Kernels that claim to be on a GPU."""

    device, dtype = torch.device("cuda", 0), torch.float16


@pytest.fixture
def capturing(monkeypatch):
    state = [False]
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state[0])
    monkeypatch.setattr(backends, "_verdicts", {})
    return state


def test_a_layer_that_cannot_run_is_passed_over_with_one_warning(capturing, monkeypatch):
    kernels, find = halves(), selfcheck.find_mismatch
    monkeypatch.setattr(selfcheck, "find_mismatch", lambda _, *key: find(kernels, *key))
    gpu = OnGpu()
    with pytest.warns(RuntimeWarning, match="fused LayerNorm layer.*up to 4096") as caught:
        assert not any(backends.is_trusted(gpu, "LayerNorm", 4100) for _ in range(2))
    assert len(caught) == 1


def test_the_check_waits_for_a_capture_and_is_untouched_by_the_caller_s_modes(
    capturing, monkeypatch
):
    kernels, find = halves(), selfcheck.find_mismatch
    monkeypatch.setattr(selfcheck, "find_mismatch", lambda _, *key: find(kernels, *key))
    gpu, capturing[0] = OnGpu(), True
    assert not backends.is_trusted(gpu, "LayerNorm", 8)
    capturing[0] = False
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "informer_fast")
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            assert backends.is_trusted(gpu, "LayerNorm", 8)
        x = torch.ones(2, requires_grad=True)
        out = checkpoint(
            lambda x: backends.is_trusted(gpu, "embedding", 8) * x * x, x, use_reentrant=False
        )
        assert torch.autograd.grad(out.sum(), x)[0].tolist() == [2, 2]


def test_doctor_names_the_layer_that_fails(monkeypatch):
    kernels = halves()
    monkeypatch.setattr(doctor, "LAYER_WIDTH", 8)
    monkeypatch.setattr(doctor, "find_kernels", lambda *_: kernels)
    assert doctor._examine_layers(kernels.device, kernels.dtype) == (True, "ok")
    kernels.column_sums = lambda rows: rows[0].float()
    sound, finding = doctor._examine_layers(kernels.device, kernels.dtype)
    assert not sound
    assert finding.startswith("FAILED: attention: result")


def test_the_check_passes_when_torch_sums_products_in_float16(monkeypatch, request):
    settings = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(settings, "allow_fp16_accumulation", False))
    settings.allow_fp16_accumulation = True
    multiply = torch.mm

    def only_in_float16(a, b, out):
        assert out.dtype == torch.float16  # cuBLAS refuses any other
        return multiply(a, b, out=out)

    monkeypatch.setattr(torch, "mm", only_in_float16)
    assert selfcheck.find_mismatch(halves(), "feed-forward", 24) is None
