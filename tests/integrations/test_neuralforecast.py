"""Against neuralforecast itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from informer_fast import swap
from tests.integrations.parity import assert_alike, needs, randn, seeded, swapped
from tests.integrations.stand_ins import LibraryProbAttention

pytestmark = needs("neuralforecast")

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
WINDOWS = {"insample_y": randn(3, 60, 1), "futr_exog": None}


def network(name="Informer", **options):
    from neuralforecast import models

    sizes = {"h": 30, "input_size": 60, "hidden_size": 16, "windows_batch_size": 8}
    sizes["num_lr_decays"] = 1  # torch 2.16 refuses the schedule that the default gives
    return getattr(models, name)(**sizes, max_steps=3, accelerator="cpu", **QUIET, **options)


def layer(*args, **kwargs):
    from neuralforecast.models.informer import ProbAttention

    return ProbAttention(*args, **kwargs)


@pytest.mark.parametrize("training", [False, True])
def test_a_seed_gives_the_hosts_outputs_and_gradients(training, kernel_calls):
    model = network(dropout=0.1).train(training)
    assert_alike(model, swapped(model), lambda x: x(WINDOWS))
    assert len(kernel_calls) == 4


@pytest.mark.parametrize(("masked", "k_len"), [(False, 40), (True, 40), (False, 70)])
def test_the_swapped_layer_and_the_stand_in_give_the_hosts_maps(masked, k_len):
    heads = randn(2, 40, 3, 8), randn(2, k_len, 3, 8, seed=1), randn(2, k_len, 3, 5, seed=2)
    host, stand_in = (x(masked, 2, output_attention=True) for x in (layer, LibraryProbAttention))
    for other in (swapped(host), stand_in):
        assert_close(seeded(other, *heads, None), seeded(host, *heads, None), check_stride=True)


def test_with_one_head_each_sequence_keeps_its_own_selection():
    host, heads = layer(False, 2), [randn(3, 40, 1, 8, seed=seed) for seed in range(3)]
    alone = torch.cat([seeded(host, *(x[[i]] for x in heads), None)[0] for i in range(3)])
    assert_close(seeded(swapped(host), *heads, None)[0], alone)
    assert not torch.allclose(seeded(host, *heads, None)[0], alone)


def test_fit_predict_save_and_load_give_the_hosts_forecast(kernel_calls):
    from neuralforecast import NeuralForecast

    steps = pd.date_range("2020-01-01", periods=200, freq="D")
    table = pd.DataFrame({"unique_id": "a", "ds": steps, "y": randn(200).numpy()})
    host, ours = (NeuralForecast([network()], freq="D") for _ in range(2))
    swap(ours)
    for each in (host, ours):
        each.fit(table, use_init_models=True)
    assert len(kernel_calls) == 3 * 4
    ours.save("saved")
    loaded = NeuralForecast.load("saved")
    assert swap(loaded).replaced
    for each in (ours, loaded):
        np.testing.assert_allclose(each.predict().Informer, host.predict().Informer, atol=1e-4)
    assert len(kernel_calls) == 5 * 4


def test_sparsify_takes_the_encoder_of_an_exact_transformer(kernel_calls):
    model = network("VanillaTransformer").eval()
    exact = model(WINDOWS)
    report = swap(model, sparsify=True)
    assert list(report.sparsified) == [f"encoder.attn_layers.{i}.attention" for i in range(2)]
    assert sorted(report.left.values()) == [
        "it is exact causal attention",
        "it is exact cross-attention",
    ]
    assert not torch.allclose(model(WINDOWS), exact, atol=1e-4)
    assert len(kernel_calls) == 2
