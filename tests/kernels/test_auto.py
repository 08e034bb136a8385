"""What `"auto"` chooses for CUDA tensors, with stand-ins for the card and its backends."""

import warnings
from dataclasses import replace

import pytest
import torch

from informer_fast.kernels import backends, dispatch, selfcheck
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
        return backends.choose(replace(usual, **changes), "auto")[0]

    yield chosen
    backends._triton_verdicts.clear()
    backends._pass_over.cache_clear()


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
