"""What `"auto"` chooses for CUDA tensors, with stand-ins for the card and its backends."""

import re
import sys
import warnings
from dataclasses import replace
from importlib.machinery import EXTENSION_SUFFIXES
from types import SimpleNamespace

import pytest
import torch

from informer_fast import kernels
from informer_fast.cli import doctor
from informer_fast.kernels import auto, backends, cuda, dispatch, native, selfcheck
from informer_fast.kernels.problem import BuildError, UnsupportedError


def refusing(error):
    def build(plan):
        raise error

    return build


@pytest.fixture
def choose(monkeypatch):
    x = torch.empty(32, 8, 96, 64, dtype=torch.bfloat16)
    usual = replace(dispatch.prepare(x, x, x, None, ()).plan, device=torch.device("cuda", 0))

    def chosen(capability, mismatch=None, builders=(), capturing=False, **changes):
        working = dict.fromkeys(("reference", "triton", "cuda"), lambda plan: None)
        monkeypatch.setattr(backends, "BACKENDS", working | dict(builders))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
        monkeypatch.setattr(selfcheck, "find_mismatch", lambda *_: mismatch)
        return auto.choose(replace(usual, **changes), "auto")[0]

    yield chosen
    auto._verdicts.clear()
    backends.pass_over.cache_clear()


def test_an_unproven_card_gets_triton_if_it_agrees_with_the_reference(choose):
    assert choose((8, 6)) == "triton"


def test_an_unproven_card_that_disagrees_gets_the_reference_and_one_warning(choose):
    with pytest.warns(RuntimeWarning, match="passes over its triton backend.*wrong") as caught:
        assert {choose((8, 6), "wrong", q_len=length) for length in (96, 97)} == {"reference"}
    assert len(caught) == 1
    assert choose((8, 6), capturing=True) == "reference"


def test_a_backend_that_does_not_serve_a_call_gives_way_in_silence(choose):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (
            choose((9, 0), builders={"cuda": refusing(UnsupportedError("not built"))}) == "triton"
        )


def test_a_failed_build_gives_way_with_a_warning(choose):
    builders = {"cuda": refusing(UnsupportedError()), "triton": refusing(BuildError("no compiler"))}
    with pytest.warns(RuntimeWarning, match="no compiler"):
        assert choose((9, 0), builders=builders) == "reference"


def warning_of_two_calls(choose, expected, **arguments):
    with pytest.warns(RuntimeWarning) as caught:
        chosen = {choose((9, 0), dtype=x, **arguments) for x in (torch.half, torch.float)}
    assert chosen == {expected}
    (warning,) = caught
    return str(warning.message)


@pytest.fixture
def fail_cuda_module(monkeypatch):
    """The real `cuda` backend, over a module whose launcher raises."""

    def install(error):
        def launcher(*_):
            raise error

        monkeypatch.setattr(native, "load", lambda name: SimpleNamespace(Launcher=launcher))
        monkeypatch.setattr(cuda.Kernels, "_on_device", lambda self, device, launch: launch(0))
        return {"cuda": cuda.Kernels}

    return install


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("cudaErrorInsufficientDriver", "Update the NVIDIA driver"),
        ("cudaErrorUnsupportedPtxVersion", "Update the NVIDIA driver"),
        ("cudaErrorNoKernelImageForDevice", "CUDAARCHS=90"),
        ("cudaErrorUnknown", "Check the GPU"),
    ],
)
def test_a_module_that_cannot_run_here_warns_once(choose, fail_cuda_module, cause, remedy):
    builders = fail_cuda_module(RuntimeError(cause))
    warning = warning_of_two_calls(choose, "triton", builders=builders)
    assert cause in warning
    assert remedy in warning


@pytest.mark.filterwarnings("error")
def test_a_module_that_refuses_a_shape_gives_way_in_silence(choose, fail_cuda_module):
    assert choose((9, 0), builders=fail_cuda_module(ValueError("too wide"))) == "triton"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without NVIDIA's driver")
def test_doctor_shows_the_real_modules_error_without_a_driver(monkeypatch, capsys):
    module = pytest.importorskip("informer_fast.kernels._cuda")
    monkeypatch.setattr(cuda.Kernels, "_load", lambda self, plan: module)
    monkeypatch.setattr(cuda.Kernels, "_on_device", lambda self, device, launch: launch(0))
    monkeypatch.setattr(backends, "BACKENDS", {"cpu": cuda.Kernels})  # the one tried without a GPU
    assert doctor.run() == 1
    assert re.search(r"FAILED: .*cudaError\w+ .*built with CUDA .*driver", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "device", "expected"), [("cuda", "cuda:0", "triton"), ("cpu", "cpu", "reference")]
)
def test_a_built_module_that_does_not_load_warns_once(
    choose, monkeypatch, tmp_path, name, device, expected
):
    (tmp_path / f"_{name}{EXTENSION_SUFFIXES[0]}").write_bytes(b"not a library")
    monkeypatch.setattr(kernels, "__path__", [str(tmp_path), *kernels.__path__])
    monkeypatch.delitem(sys.modules, f"informer_fast.kernels._{name}", raising=False)
    arguments = {"builders": {name: backends.BACKENDS[name]}, "device": torch.device(device)}
    warning = warning_of_two_calls(choose, expected, **arguments)
    assert re.search("does not load: .* Install informer_fast again", warning)


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        (ModuleNotFoundError(name="triton"), False),
        (ModuleNotFoundError(name="triton.language.extra"), True),
        (OSError(), True),
    ],
)
def test_a_broken_triton_is_a_fault_and_an_absent_one_is_not(monkeypatch, error, is_fault):
    monkeypatch.setattr(backends, "import_module", refusing(error))
    with pytest.raises(UnsupportedError) as caught:
        backends.BACKENDS["triton"](None)
    assert isinstance(caught.value, BuildError) == is_fault


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "cuda"),
        ({"v_dim": 128}, "cuda"),
        ({"v_dim": 128, "k_len": 2048}, "triton"),
        ({"v_dim": 128, "k_len": 2048, "dtype": torch.float32}, "cuda"),
    ],
)
def test_a_proven_card_gets_the_faster_backend_unchecked(choose, changes, expected):
    assert choose((9, 0), "never asked", **changes) == expected


def test_a_padded_call_is_checked_on_a_proven_card_too(choose):
    assert choose((9, 0), padded=True) == "cuda"
    with pytest.warns(RuntimeWarning, match="wrong"):
        assert choose((9, 0), "wrong", padded=True, dtype=torch.float16) == "reference"
    assert choose((9, 0), dtype=torch.float16) == "cuda"
