"""What is particular to this backend: its refusals, its splitting rule and its handles."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

import triton

from informer_fast.kernels.problem import UnsupportedError
from informer_fast.kernels.triton import binaries, launch, tiles
from tests.kernels.triton.resources import USUAL, variants

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("interpreted", "changes", "reason"),
    [
        (True, {"dtype": torch.float64}, "no torch.float64 kernel"),
        (True, {}, "interpreter cannot compute in bfloat16"),
        (False, {}, "needs tensors on an NVIDIA GPU"),
        (False, {"device": GPU}, "needs sm_80 or later, not sm_70"),
        (False, {"device": GPU, "dtype": torch.float16}, "needs sm_75 or later"),
    ],
)
def test_refusals_say_why(monkeypatch, interpreted, changes, reason):
    volta = SimpleNamespace(major=7, minor=0, multi_processor_count=80)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: volta)
    monkeypatch.setattr(launch, "INTERPRETED", interpreted)
    with pytest.raises(UnsupportedError, match=reason):
        launch.Kernels(replace(USUAL, **changes))


def test_a_failed_build_is_a_refusal_when_the_plan_is_made(monkeypatch):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(launch, "INTERPRETED", False)
    monkeypatch.setattr(launch, "find_card", lambda *_: tiles.Card(999, 1))
    monkeypatch.setattr(binaries, "build", fail)
    with pytest.raises(UnsupportedError, match=r"sm_999.*C compiler"):
        launch.Kernels(replace(USUAL, device=GPU))


@pytest.mark.parametrize(
    ("changes", "is_split"),
    [
        ({}, False),
        ({"batch": 4}, True),
        ({"batch": 1, "q_len": 96, "k_len": 96}, False),
    ],
)
def test_only_few_long_heads_are_split(changes, is_split):
    chosen = tiles.choose_tiles(replace(USUAL, **changes), tiles.Card(90, 132))
    assert (chosen.splits > 1) == is_split


def test_each_device_loads_its_own_handle(monkeypatch):
    monkeypatch.setattr(triton, "compile", lambda *_: {(1, 1, 1): "a launcher"})
    monkeypatch.setattr(binaries, "ASTSource", lambda *_: None)
    monkeypatch.setattr(binaries, "_loaded", {})
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    first, second, again = (
        binaries.load(launch.KERNELS[0], variants(90)[0], 90, device) for device in (0, 1, 0)
    )
    assert first is again
    assert first is not second
