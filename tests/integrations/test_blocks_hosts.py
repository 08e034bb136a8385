"""`layers=True` on the hosts that are packages."""

import copy

import pytest
import torch
from torch.testing import assert_close

from benchmarks.hosts import models as hosts_models
from informer_fast import swap
from tests.integrations.block_stand_ins import perturbed
from tests.integrations.parity import assert_alike, needs, randn, seeded
from tests.model.steps import fused_functions


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    for name, value in {"WIDTH": 32, "FEED_FORWARD": 48}.items():
        monkeypatch.setattr(hosts_models, name, value)


def pair(host, factor=2):
    model, call, _ = seeded(hosts_models.BUILDERS[host]["model"], 2, 40)
    for module in perturbed(model).modules():
        if hasattr(module, "factor"):
            module.factor = factor
        for name in ("p", "dropout", "activation_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    twin = copy.deepcopy(model)
    return model, twin, call, swap(twin, layers=True)


@pytest.mark.parametrize(
    ("host", "layers", "distilling"),
    [
        pytest.param(*case, marks=needs(case[0]))
        for case in (("neuralforecast", 3, 1), ("pypots", 2, 0), ("transformers", 3, 1))
    ],
)
def test_a_step_is_the_hosts(host, layers, distilling):
    model, twin, call, report = pair(host)
    assert len(report.fused) == layers + distilling
    for training in (True, False):
        assert_alike(model.train(training), twin.train(training), call)
    assert_close(twin.state_dict(), model.state_dict())
    functions = fused_functions(call(twin))
    assert (functions["FeedForward"], functions["NormEluPool"]) == (layers, distilling)
    assert functions["Linear"] >= 2 * layers


@needs("pypots")
def test_projections_without_biases_under_autocast():
    model, twin, call, _ = pair("pypots", factor=64)  # so that rounding selects no other queries
    with torch.autocast("cpu", torch.bfloat16):
        out = call(twin)
    assert_close(out.float(), call(model), atol=8 * torch.finfo(torch.bfloat16).eps, rtol=0)


@needs("transformers")
def test_transformers_generates_and_returns_its_maps():
    model, twin, _, _ = pair("transformers")
    past = {
        "past_values": randn(1, 41),
        "past_time_features": randn(1, 41, 1),
        "past_observed_mask": torch.ones(1, 41),
        "future_time_features": randn(1, hosts_models.HORIZON, 1),
    }

    def results(model):
        model.eval().config.num_parallel_samples = 2
        model.set_attn_implementation("eager")
        samples = seeded(model.generate, **past).sequences
        future = randn(1, hosts_models.HORIZON)
        out = seeded(model, **past, future_values=future, output_attentions=True)
        return samples, out.encoder_attentions, out.decoder_attentions, out.cross_attentions

    assert_close(results(twin), results(model), rtol=1e-4, atol=1e-4)
