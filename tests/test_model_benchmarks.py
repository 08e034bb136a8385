"""The whole model's peers are the same network, and its scores add up. Nothing is timed."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from benchmarks import model, model_cases
from benchmarks.model_cases import OURS, PUBLISHED, ModelCase, build, make_step, step_operations
from benchmarks.published_model import Published
from benchmarks.report import Key, Report
from informer_fast import Informer, InformerStack
from informer_fast.kernels.layers import convolution, products, self_attention
from tests.kernels.cpu.targets import needs_module
from tests.model.small import small_inputs, small_model

SMALL = ModelCase("cpu", 2, 256, 64, 64, d_model=32)


@pytest.mark.parametrize(
    ("kind", "attn", "sdpa"),
    [
        (Informer, "prob", False),
        (InformerStack, "prob", False),
        (Informer, "full", False),
        (Informer, "full", True),
    ],
)
def test_the_peer_gives_our_forecast_and_gradients(kind, attn, sdpa):
    ours, results = small_model(kind, attn=attn, sampling="published").double(), []
    for each in (ours, Published(ours, sdpa)):
        torch.manual_seed(1)
        out = each(*(x.double() for x in small_inputs()))
        results.append([out, *torch.autograd.grad(out.square().sum(), list(each.parameters()))])
    assert_close(*results)


@pytest.mark.parametrize("case", model_cases.variant_cases(SMALL), ids=lambda case: case.variant)
@pytest.mark.parametrize("name", [OURS, PUBLISHED])
def test_a_training_step_moves_the_weights_and_inference_does_not(name, case):
    case = replace(case, length=16, label_len=4, out_len=4)
    network = build(name, case)
    before = [x.clone() for x in network.parameters()]
    for training in (False, True):
        (forecast,) = make_step(network, case, training)()
        assert forecast.dtype == (torch.bfloat16 if case.bfloat16 else torch.float32)
        assert all(map(torch.equal, network.parameters(), before)) != training
        assert all(x.grad is None for x in network.parameters())


@needs_module
def test_the_count_of_operations_is_what_a_step_multiplies(monkeypatch):
    monkeypatch.setattr(products, "blas_is_untuned", lambda: False)
    monkeypatch.setattr(products, "onednn_is_wider", lambda: False)
    monkeypatch.setattr(self_attention, "FEWEST_SKIPPED_MULTIPLIES", 1)
    monkeypatch.setattr(convolution, "FEWEST_ROWS", 1)
    with torch.profiler.profile(record_shapes=True) as profile:
        make_step(build(OURS, SMALL), SMALL, training=True)()
    first_operand = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "aten::addmm_": 1}
    multiplies = 0
    for event in profile.events():
        if event.name in first_operand:
            a, b = event.input_shapes[first_operand[event.name] :][:2]
            multiplies += torch.Size(a).numel() * b[-1]
    # The operator's own products, for u = 30 of 256 and 25 of 128, with half the decoder's heads.
    attending = 7 * 30 * 256 + 7 * 25 * 128 + 4 * 25 * 128 / 2 + 6 * 64 * 128
    measured = 2 * (multiplies + SMALL.batch * SMALL.d_model * attending)
    assert step_operations(SMALL) == pytest.approx(measured, rel=0.005)


def test_scores_take_the_faster_form_of_the_peer(tmp_path):
    report, case = Report(tmp_path / "report.json", {}), replace(SMALL, length=720)
    figures = {
        ("time", case, True, OURS): 1.0,
        ("time", case, True, PUBLISHED): 3.5,
        ("time", case, True, PUBLISHED, "neuralforecast"): 2.9,
        ("time", case, True, "sdpa"): 2.1,
        ("time", replace(case, batch=1), False, OURS): 0.1,
        ("time", replace(case, batch=1), False, PUBLISHED): 0.3,
        ("peak", case, True, OURS): 100,
        ("peak", case, True, PUBLISHED): 250,
    }
    for key, value in figures.items():
        report.add(Key(*key), value)
    assert list(model.scores(report, case, rate=1.2 * step_operations(case)).values()) == [
        "1.20x (<=1.25 met)",
        "2.90x (>=3 MISSED)",
        "-",
        "3.00x (>=2.5 met)",
        "2.50x (>=3 MISSED)",
        "2.10x (>=2 met)",
        "-",
    ]
