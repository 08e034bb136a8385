"""Against transformers itself, version 4 or 5, whichever is installed."""

import copy
import pickle
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from informer_fast import swap
from informer_fast.kernels import layers
from tests.integrations.parity import assert_alike, needs, randn, seeded, swapped

pytestmark = needs("transformers")

# ln L and ln(1 + L) round up to different numbers at both lengths.
CONTEXT, HORIZON = 54, 20
PAST = {
    "past_values": randn(2, CONTEXT + 1),
    "past_time_features": randn(2, CONTEXT + 1, 1, seed=1),
    "past_observed_mask": torch.ones(2, CONTEXT + 1),
    "future_time_features": randn(2, HORIZON, 1, seed=2),
}
BATCH = PAST | {"future_values": randn(2, HORIZON, seed=3)}
X = randn(2, HORIZON, 16)
CAUSAL = nn.Transformer.generate_square_subsequent_mask(HORIZON).repeat(2, 1, 1, 1)


def informer(**changes):
    from transformers import InformerConfig, InformerForPrediction

    torch.manual_seed(0)
    sizes = {"context_length": CONTEXT, "prediction_length": HORIZON, "d_model": 16}
    options = {"lags_sequence": [1], "num_time_features": 1, "num_parallel_samples": 2}
    options |= {"sampling_factor": 2, "attention_dropout": 0.0, "init_std": 0.3}
    return InformerForPrediction(InformerConfig(**sizes | options | changes)).eval()


def decoder_layer():
    return informer().model.decoder.layers[0].self_attn


def with_fused_projections(layer):
    replace(layer._informer_fast, fuses_projections=True).install(layer)
    return layer


def cache_name(layer):
    return layer._informer_fast.parameters[2]


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_seed_gives_the_hosts_loss_and_gradients(training, checkpointing, kernel_calls):
    model = informer(encoder_layerdrop=0.0, decoder_layerdrop=0.0).train(training)
    twin = pickle.loads(pickle.dumps(swapped(model)))
    if checkpointing:
        twin.gradient_checkpointing_enable()
    assert_alike(model, twin, lambda x: x(**BATCH).loss[None])
    assert [plan.masked for plan in kernel_calls[:4]] == [False, False, True, True]


def test_generate_gives_the_hosts_samples(kernel_calls):
    model = informer()
    got, expected = (seeded(x.generate, **PAST).sequences for x in (swapped(model), model))
    assert_close(got, expected, rtol=1e-4, atol=1e-4)
    assert len(kernel_calls) >= 2 + 2 * HORIZON


def test_the_shared_sample_repeats_and_is_not_quadratic(kernel_calls):
    model = swapped(informer(), sampling="shared")
    assert torch.equal(model(**BATCH).loss, model(**BATCH, output_hidden_states=True).loss)
    assert (kernel_calls[0].n_top, kernel_calls[0].n_sample) == (2 * 5, 2 * 4)


def test_attention_dropout_applies_in_training_only(kernel_calls):
    layer = swapped(informer(attention_dropout=0.25)).model.encoder.layers[0].self_attn
    layer.train()(X)
    layer.eval()(X)
    assert [plan.dropout_p for plan in kernel_calls] == [0.25, 0]


@pytest.mark.parametrize("by", ["argument", "config"])
def test_a_request_for_maps_runs_the_hosts_forward(by):
    model = informer()
    twin, options = swapped(model), {"output_attentions": True} if by == "argument" else {}
    twin = pickle.loads(pickle.dumps(twin))
    model.config.output_attentions = twin.config.output_attentions = by == "config"
    got, expected = (seeded(x, **BATCH, **options) for x in (twin, model))
    assert len(got.encoder_attentions) == len(got.decoder_attentions) == 2
    assert_close(got.encoder_attentions, expected.encoder_attentions, rtol=0, atol=0)
    assert_close(got.decoder_attentions, expected.decoder_attentions, rtol=0, atol=0)


def changed(mask, *cell, to):
    mask = mask.clone()
    mask[cell] = to
    return mask


@pytest.mark.parametrize(
    ("decoder", "call"),
    [
        (True, {}),
        (True, {"attention_mask": torch.zeros_like(CAUSAL)}),
        (True, {"attention_mask": CAUSAL.clamp(min=-2)}),
        (True, {"attention_mask": changed(CAUSAL, 1, 0, 9, 4, to=-torch.inf)}),
        (True, {"attention_mask": changed(CAUSAL, 1, 0, -1, 0, to=-torch.inf)}),
        (True, {"attention_mask": changed(CAUSAL, 1, 0, 0, -1, to=0)}),
        (True, {"attention_mask": CAUSAL.clone().requires_grad_()}),
        (False, {"attention_mask": CAUSAL}),
        (False, {"key_value_states": randn(2, 30, 16)}),
    ],
)
def test_other_masks_and_cross_attention_run_the_hosts_forward(decoder, call, kernel_calls):
    layer = decoder_layer()
    layer.is_decoder = decoder
    assert torch.equal(seeded(swapped(layer), X, **call)[0], seeded(layer, X, **call)[0])
    assert not kernel_calls


def test_the_cache_is_filled_and_then_left_to_the_host(kernel_calls):
    from transformers import DynamicCache, EncoderDecoderCache

    layer = decoder_layer()
    twin = swapped(layer)

    def stored(each):
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        call = {"attention_mask": CAUSAL, cache_name(twin): cache}
        out = each(X, **call)[0]
        filled = cache.self_attention_cache.layers[0]
        result = out, filled.keys, filled.values
        with pytest.raises(ValueError, match="Attention mask should be of size"):
            each(X, **call)
        return result

    assert_close(seeded(stored, twin), seeded(stored, layer))
    assert len(kernel_calls) == 1


@pytest.mark.parametrize("projection", ["plain", "wrapped", "hooked", "without a bias"])
def test_a_large_layer_skips_products_only_of_plain_projections(projection, monkeypatch):
    layer = informer(d_model=128, init_std=0.1).model.encoder.layers[0].self_attn
    if projection == "wrapped":
        layer.q_proj = nn.Sequential(layer.q_proj, nn.Tanh())
    elif projection == "hooked":
        layer.out_proj.register_forward_hook(lambda _, args, out: out + args[0])
    elif projection == "without a bias":
        layer.v_proj.bias = None
    rows, twin, compact = randn(4, 403, 128), swapped(layer), Mock(wraps=layers.attend_and_project)
    monkeypatch.setattr(layers, "attend_and_project", compact)
    assert_alike(layer, with_fused_projections(twin), lambda x: x(rows)[0])
    assert compact.called == (projection in ("plain", "without a bias"))


@pytest.mark.parametrize("sampling", ["published", "shared"])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_skipping_products_changes_no_draw_in_training(sampling, dropout, monkeypatch):
    compact = Mock(wraps=layers.attend_and_project)
    monkeypatch.setattr(layers, "attend_and_project", compact)
    model = informer(d_model=128, init_std=0.1, attention_dropout=dropout)
    layer = swapped(model.model.encoder.layers[0].self_attn, sampling=sampling).train()
    with_fused_projections(layer)
    unskipped, rows = copy.deepcopy(layer), randn(4, 403, 128)
    unskipped.out_proj.register_forward_hook(lambda *_: None)
    assert_alike(unskipped, layer, lambda x: x(x(rows)[0] + rows)[0])
    assert compact.call_count == 2


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_the_report_says_when_dropout_will_differ_from_the_hosts(dropout):
    layer = informer(attention_dropout=dropout).model.encoder.layers[0].self_attn
    assert ("in distribution only" in str(swap(layer))) == bool(dropout)


def test_a_swapped_encoder_compiles_without_a_graph_break():
    layer = swapped(informer(), sampling="shared").model.encoder.layers[0].self_attn
    assert_close(torch.compile(layer, fullgraph=True, backend="eager")(X), layer(X))


def test_a_layer_that_returns_its_keys_and_values_as_older_versions_do(kernel_calls):
    layer = decoder_layer()

    class Older(type(layer)):
        def forward(self, hidden_states, past_key_value=None, attention_mask=None):
            pair = [self._shape(x(hidden_states), -1, 2) for x in (self.k_proj, self.v_proj)]
            out = super().forward(hidden_states, attention_mask=attention_mask)[0]
            return out, None, past_key_value or tuple(pair)

    layer.__class__ = Older
    vars(layer).pop("layer_idx", None)
    twin = swapped(layer)
    for past in (None, (X, X)):
        assert_close(seeded(twin, X, past, CAUSAL), seeded(layer, X, past, CAUSAL))
    assert len(kernel_calls) == 1


def test_an_edited_layer_and_exact_attention_are_left_alone():
    layer = decoder_layer()

    class Edited(type(layer)):
        def _shape(self, *args):
            return super()._shape(*args).tanh()

    layer.__class__ = Edited
    with pytest.raises(ValueError, match="result differs"):
        swap(layer)
    with pytest.raises(ValueError, match="nothing to swap"):
        swap(informer(attention_type="full"))
