"""The report says what runs: its caveats, `example=`, and the warning about idle layers."""

import copy
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from informer_fast import swap
from tests.integrations.parity import randn, swapped
from tests.integrations.stand_ins import (
    AttentionLayer,
    FullAttention,
    LibraryProbAttention,
    ProbAttention,
    published,
)

X, TAU = randn(3, 60, 16), torch.tensor(2.0)


def destationary(kind):
    class Destationary(kind):
        def forward(self, queries, keys, values, attn_mask, tau=None, delta=None):
            queries = queries if tau is None else queries * tau
            return super().forward(queries, keys, values, attn_mask)

    return AttentionLayer(Destationary(False))


def encoder():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.Sequential(layer, nn.BatchNorm1d(60))


@pytest.mark.parametrize("kind", [LibraryProbAttention, FullAttention])
def test_a_layer_that_uses_tau_is_reported_to_stay_the_hosts(kind):
    report = swap(destationary(kind), sparsify=True, example=lambda x: x(X, X, X, None, tau=TAU))
    heading, line = str(report).splitlines()[:2]
    assert heading.endswith("except as noted:")
    assert "tau" in line
    assert line.endswith("stay the host's, and make no kernel call [calls: 0 kernel, 1 host]")
    assert "0 of 1 swapped layers ran on the kernels, and the output moved by 0 " in str(report)
    assert "noted" not in str(swap(AttentionLayer(kind(False)), sparsify=True))


@pytest.mark.parametrize("kind", [LibraryProbAttention, FullAttention])
def test_a_layer_that_keeps_falling_back_warns_once(kind):
    layer = swapped(destationary(kind), sparsify=True)
    with pytest.warns(UserWarning, match="host's code on every call.*tau") as caught:  # noqa: PT031
        for _ in range(8):
            layer(X, X, X, None, tau=TAU)
    assert len(caught) == 1


def test_a_layer_that_has_run_the_kernels_does_not_warn():
    layer = swapped(destationary(LibraryProbAttention))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for tau in (None, *[TAU] * 5):
            layer(X, X, X, None, tau=tau)


def test_one_head_qualifies_the_promise_of_the_hosts_numbers():
    report = str(swap(AttentionLayer(ProbAttention(), n_heads=1)))
    assert "the host's numbers, except as noted" in report
    assert "with one head and a batch above 1" in report


def test_sparsify_says_that_it_is_for_models_trained_with_it():
    assert "can ruin a pretrained one" in str(swap(encoder(), sparsify=True))


def test_the_example_gives_the_calls_and_the_change():
    host, model = encoder().eval(), encoder()
    report = swap(model, sparsify=True, factor=2, example=lambda x: (x(X), x(X)))
    assert (report.kernel_calls, report.host_calls) == ({"0.self_attn": 2}, {"0.self_attn": 0})
    change = (model.eval()(X) - host(X)).norm() / host(X).norm()
    assert report.change == pytest.approx(change.item(), rel=1e-4)


def test_both_runs_of_the_example_make_the_same_draws():
    assert swap(published(), example=lambda x: x(X, X)).change < 1e-6


def test_the_example_leaves_no_trace():
    def example(model):
        return model(X) + random.random() + np.random.rand() + torch.rand(())

    def state(**options):
        model = encoder()
        model[0].dropout.eval()
        random.seed(1)
        np.random.seed(1)
        swap(model, sparsify=True, **options)
        modes = [x.training for x in model.modules()]
        return modes, model.state_dict(), random.random(), np.random.rand(), torch.rand(())

    torch.testing.assert_close(state(example=example), state(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda out: {"a": [None, 3, out], "b": torch.tensor([torch.nan, -torch.inf, 0])},
        lambda out: out.numpy(),
        lambda out: pd.DataFrame({"name": "x", "forecast": out.flatten().numpy()}),
    ],
)
def test_the_output_may_take_many_forms(wrap):
    expected = swap(encoder(), sparsify=True, example=lambda x: x(X)).change
    assert swap(encoder(), sparsify=True, example=lambda x: wrap(x(X))).change == expected


@pytest.mark.parametrize(
    ("example", "error", "message"),
    [
        (X, TypeError, "function that calls the model"),
        (lambda x: None, ValueError, "must return the model's output"),
        (lambda x: x(X) + 1 / ("informer_fast" not in repr(x)), ZeroDivisionError, "zero"),
    ],
    ids=["a tensor", "no output", "fails once swapped"],
)
def test_a_bad_example_is_an_error_and_changes_nothing(example, error, message):
    model = encoder()
    before = copy.deepcopy(model)
    with pytest.raises(error, match=message):
        swap(model, sparsify=True, example=example)
    assert [(type(x), x.training) for x in model.modules()] == [
        (type(x), x.training) for x in before.modules()
    ]
