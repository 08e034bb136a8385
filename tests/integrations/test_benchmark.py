"""The hosts' benchmark compares like with like."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from benchmarks.hosts import models as hosts_models
from benchmarks.hosts import suite as hosts
from benchmarks.operator.cases import standard_case
from tests.integrations.parity import needs, randn, seeded
from tests.model.steps import fused_functions

CASES = [
    pytest.param(host, part, marks=needs(host))
    for host, parts in hosts_models.BUILDERS.items()
    for part in parts
    if host not in hosts_models.CHECKOUTS
]


@pytest.mark.parametrize(("host", "part"), CASES)
def test_only_the_swapped_forms_run_the_kernels(host, part, kernel_calls, monkeypatch):
    monkeypatch.setattr(hosts_models, "WIDTH", 32)
    case = replace(standard_case("cpu", 40), batch=2, variant=part)
    shapes = []
    for form, step in hosts.make_steps(host, case).items():
        kernel_calls.clear()
        results = seeded(step)
        shapes.append([x.shape for x in results if isinstance(x, torch.Tensor)])
        is_fused = fused_functions(results[0])["FeedForward"] > 0
        assert is_fused == (part == "fused" and form != "host")
        assert (is_fused or bool(kernel_calls)) == (form != "host")
    assert all(each == shapes[0] for each in shapes)


@needs("transformers")
def test_the_sparsify_benchmark_trains_and_compares(kernel_calls, monkeypatch, tmp_path):
    from benchmarks.hosts import sparsify

    monkeypatch.setattr(sparsify, "TOKENS", 64)
    monkeypatch.setattr(sparsify, "TEST_WINDOWS", 4)
    for form in sparsify.STEP_FORMS:
        sparsify.training_step(64, form)()
        assert bool(kernel_calls) == (form == "sparsified")
    pd.DataFrame(randn(sparsify.TEST_END, 1).numpy()).to_csv(tmp_path / "ETTh1.csv")
    rows = list(sparsify.forecast_rows(tmp_path / "ETTh1.csv", seeds=[0], steps=2))
    assert float(rows[3]["Error, example"]) <= sparsify.MAX_ERRORS[0]
