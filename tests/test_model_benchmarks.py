"""The whole model's peers are the same network, and its scores add up. Nothing is timed."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from benchmarks.harness.report import Key, Report
from benchmarks.harness.settings import Settings
from benchmarks.model import cases as model_cases
from benchmarks.model import launches
from benchmarks.model import suites as model
from benchmarks.model.cases import (
    OURS,
    PUBLISHED,
    SDPA,
    UNFUSED,
    ModelCase,
    build,
    make_step,
    step_operations,
)
from benchmarks.model.published import Published
from informer_fast import Informer, InformerStack
from informer_fast.kernels.layers import convolution, cpu
from informer_fast.kernels.layers.cpu import products
from tests.kernels.cpu.targets import needs_module
from tests.model.small import small_inputs, small_model

SMALL = ModelCase("cpu", 2, 256, 64, 64, d_model=32)


@pytest.mark.parametrize(
    ("kind", "attn"), [(Informer, "prob"), (InformerStack, "prob"), (Informer, "full")]
)
def test_the_peer_gives_our_forecast_and_gradients(kind, attn):
    ours, results = small_model(kind, attn=attn, sampling="published").double(), []
    for each in (ours, Published(ours)):
        torch.manual_seed(1)
        out = each(*(x.double() for x in small_inputs()))
        results.append([out, *torch.autograd.grad(out.square().sum(), list(each.parameters()))])
    assert_close(*results)


@pytest.mark.parametrize("case", model_cases.variant_cases(SMALL), ids=lambda case: case.variant)
@pytest.mark.parametrize("name", [OURS, PUBLISHED, SDPA])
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
    monkeypatch.setattr(cpu.Kernels, "fewest_skipped_multiplies", 1)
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
    report, case = Report(Settings("cpu", (), tmp_path), "report"), replace(SMALL, length=720)
    figures = {
        ("time", case, True, OURS): 1.0,
        ("time", case, True, PUBLISHED): 3.5,
        ("time", case, True, PUBLISHED, "neuralforecast"): 2.9,
        ("time", case, True, "sdpa"): 2.6,
        ("time", case, True, "sdpa, compiled"): 2.1,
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


def test_gpu_scores_take_the_hardest_peer_in_its_fastest_mode(tmp_path):
    report, case = Report(Settings("cpu", (), tmp_path), "report"), replace(SMALL, length=720)
    figures = {
        ("time", OURS): 2.0,
        ("graph", OURS): 1.0,
        ("time", PUBLISHED): 6.0,
        ("time", "sdpa"): 3.0,
        ("time", "sdpa, compiled"): 2.0,
        ("graph", "sdpa, compiled"): 1.2,
        ("graph", "fused=False, compiled"): 1.1,
        ("peak", OURS): 100,
        ("peak", PUBLISHED): 450,
    }
    for (metric, name), value in figures.items():
        report.add(Key(metric, case, True, name), value)
    assert list(model.gpu_scores(report, case).values()) == [
        "3.00x (>=4 MISSED)",
        "6.00x (>=4 met)",
        "1.20x (>=1.3 MISSED)",
        "1.10x",
        "4.50x (>=4 met)",
    ]


def test_the_sdpa_peer_uses_nothing_of_ours():
    with torch.profiler.profile() as profile:
        make_step(build(SDPA, SMALL), SMALL, training=True)()
    names = {event.name for event in profile.events()}
    assert "aten::_scaled_dot_product_flash_attention_for_cpu" in names
    assert not {"ProbSparseAttentionFunction", "_Linear", "_AddNorm"} & names


def gpu_case(length):
    pytest.importorskip("triton")
    return replace(model_cases.standard_cases("cuda", (length,))[0], device="cpu")


@pytest.mark.parametrize("length", model_cases.GPU_LENGTHS)
def test_a_step_on_a_gpu_keeps_to_its_launches_and_bytes_and_reads_nothing(length):
    case = gpu_case(length)
    counted = launches.count(build(OURS, case), case)
    kernels, moved = launches.totals(counted)
    assert kernels <= 200
    assert moved <= {96: 0.6e9, 720: 5.5e9, 2048: 8e9}[length]
    assert "_local_scalar_dense" not in {launch.name for launch in counted}


@pytest.mark.parametrize(
    "part",
    [
        "enc_embedding.dropout",
        "encoder.attn_layers.0.attention.query_projection",
        "encoder.attn_layers.1.norm2",
        "encoder.conv_layers.0.norm",
        "decoder.layers.0.feed_forward.activation",
    ],
)
def test_the_counts_rise_when_a_layer_is_unfused(part):
    case = replace(gpu_case(96), batch=2, d_model=64)
    network = build(OURS, case)
    fused = launches.totals(launches.count(network, case))
    network.get_submodule(part).register_forward_hook(lambda *_: None)
    hooked = launches.totals(launches.count(network, case))
    plain = launches.totals(launches.count(build(UNFUSED, case), case))
    assert all(a < b < c for a, b, c in zip(fused, hooked, plain, strict=True))


def test_the_count_of_a_known_step():
    case = replace(gpu_case(96), batch=2, d_model=64)
    by_name = {x.name: x for x in reversed(launches.count(build(OURS, case), case))}
    rows = 2 * 96
    # In and out in bfloat16, and a float32 bias.
    assert by_name["activate"].moved == rows * 256 * 4 + 256 * 4
    # x, the branch, both results and the normalised rows; the deviations; three vectors.
    assert by_name["add_norm"].moved == rows * 64 * 14 + rows * 4 + 3 * 64 * 4
