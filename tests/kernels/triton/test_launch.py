"""What is particular to this backend: its refusals, its splitting rule and its clamps."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

from informer_fast.kernels import dispatch
from informer_fast.kernels.problem import Inputs, UnsupportedError
from informer_fast.kernels.triton import binaries, launch, tiles
from tests.kernels.oracle import Case
from tests.kernels.triton.resources import USUAL
from tests.kernels.triton.targets import targets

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
    monkeypatch.setattr(launch, "find_card", lambda plan: tiles.Card(999, 1))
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


@pytest.mark.parametrize("target", targets(), ids=lambda target: target.name)
@pytest.mark.parametrize("shape", [(3,), (40, 3)])
def test_indices_and_extents_are_clamped(target, shape):
    """On a GPU a bad index is reported only after the kernel has run with it."""
    q, k, v, _ = Case(40).tensors(torch.float32, target.device)
    prepared = dispatch.prepare(q, k, v, shape, ())
    prepared = prepared._replace(kernels=(target.build or launch.Kernels)(prepared.plan))

    def forward(index, extents):
        index = torch.tensor(index, device=q.device).expand(shape).contiguous()
        extents = torch.tensor([extents], dtype=torch.int32, device=q.device)
        return dispatch.forward(prepared, Inputs(q, k, v, 0, index, extents))

    clamped = forward([-(2**40), 7, 2**40], [2**30] * 4)
    assert all(map(torch.equal, clamped, forward([0, 7, 39], [40, 40, 20, 3])))
