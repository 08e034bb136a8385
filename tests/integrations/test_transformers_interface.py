"""`sparsify=True` on the models behind the attention interface of transformers 4 or 5."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

from informer_fast import swap, unswap
from informer_fast.kernels.arguments import MAX_LENGTH
from tests.integrations.parity import assert_alike, needs, randn, swapped

pytestmark = needs("transformers")

LENGTH = 64
TOKENS = torch.randint(5, 50, (3, LENGTH), generator=torch.Generator().manual_seed(0))
REAL = torch.arange(LENGTH) < torch.tensor([[64], [50], [29]])
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
SIZES |= {"intermediate_size": 16, "initializer_range": 0.3}
SEQ2SEQ = {"d_model": 16, "init_std": 0.3, "vocab_size": 50, "pad_token_id": 0}
for side in ("encoder", "decoder"):
    SEQ2SEQ |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
# Each has a config and inputs. Whisper's decoder is as long as its encoder.
MODELS = {
    "patchtst": (
        {"context_length": LENGTH, "d_model": 16, "num_attention_heads": 2, "ffn_dim": 16}
        | {"num_hidden_layers": 2, "init_std": 0.3},
        {"past_values": randn(3, LENGTH, 1)},
    ),
    "distilbert": (
        {"vocab_size": 50, "dim": 16, "n_heads": 2, "n_layers": 2, "hidden_dim": 16}
        | {"initializer_range": 0.3},
        {"input_ids": TOKENS},
    ),
    "bert": (SIZES | {"vocab_size": 50}, {"input_ids": TOKENS}),
    "bart": (SEQ2SEQ, {"input_ids": TOKENS, "decoder_input_ids": TOKENS}),
    "vit": (SIZES | {"image_size": 16, "patch_size": 2}, {"pixel_values": randn(3, 3, 16, 16)}),
    "whisper": (
        SEQ2SEQ | {"num_mel_bins": 4, "max_source_positions": LENGTH},
        {"input_features": randn(3, 4, 2 * LENGTH), "decoder_input_ids": TOKENS},
    ),
}


def build(name, implementation=None, **changes):
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **MODELS[name][0] | changes)
    return AutoModel.from_config(config, attn_implementation=implementation).eval()


@pytest.mark.parametrize(
    ("name", "implementation"), [(x, None) for x in MODELS] + [("vit", "eager"), ("bart", "eager")]
)
def test_encoders_alone_run_the_kernels_and_a_full_factor_is_exact(
    name, implementation, kernel_calls
):
    model, inputs = build(name, implementation), MODELS[name][1]
    twin = swapped(model, sparsify=True, factor=MAX_LENGTH)
    assert_alike(model, twin, lambda x: x(**inputs).last_hidden_state)
    assert len(kernel_calls) == 2
    report = swap(twin, sparsify=True, factor=2, example=lambda x: x(**inputs).last_hidden_state)
    assert list(report.kernel_calls.values()) == [1, 1]
    assert report.change > 0.01
    reasons = ["it is exact causal attention", "it is exact cross-attention"] * 2
    assert list(report.left.values()) == (reasons if "decoder_input_ids" in inputs else [])


@pytest.mark.parametrize(
    ("name", "implementation"), [("bert", None), ("distilbert", None), ("bart", "eager")]
)
def test_a_sequence_does_not_depend_on_its_batchs_padding(name, implementation, kernel_calls):
    model = swapped(build(name, implementation), sparsify=True, factor=2)
    encoder = getattr(model, "encoder", None) if name == "bart" else model
    batch = encoder(TOKENS, attention_mask=REAL.long()).last_hidden_state
    assert len(kernel_calls) == 2
    for rows, tokens, real in zip(batch, TOKENS, REAL, strict=True):
        assert_close(rows[real], encoder(tokens[None, real]).last_hidden_state[0])


def test_cross_attention_of_equal_length_stays_exact_under_any_name(kernel_calls):
    layer = build("bart").encoder.layers[0].self_attn
    twin, x, memory = swapped(layer, sparsify=True), randn(3, 60, 16), randn(3, 60, 16, seed=1)
    assert torch.equal(twin(x, memory)[0], layer(x, memory)[0])
    assert not kernel_calls


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_a_decoder_is_left_alone_whatever_mask_it_gets(implementation):
    with pytest.raises(ValueError, match="self_attn: it is exact causal attention"):
        swap(build("bart", implementation).decoder, sparsify=True)


@pytest.mark.parametrize("name", ["vit", "patchtst"])
def test_eager_layers_give_their_maps_and_asking_changes_no_output(name):
    model, inputs = build(name, "eager"), MODELS[name][1]
    asking = inputs | {"output_attentions": True}
    full, sparse = (swapped(model, sparsify=True, factor=x) for x in (MAX_LENGTH, 2))
    assert_close(full(**asking).attentions, model(**asking).attentions)
    assert torch.equal(sparse(**asking)[0], sparse(**inputs)[0])
    unswap(sparse)
    assert torch.equal(sparse(**inputs)[0], model(**inputs)[0])


def test_an_eager_layer_with_another_mask_is_the_hosts_map_and_all():
    layer = build("bart", "eager").encoder.layers[0].self_attn
    call = {"attention_mask": randn(3, 1, 60, 60), "output_attentions": True}
    twin, x = swapped(layer, sparsify=True), randn(3, 60, 16)
    assert_close(twin(x, **call), layer(x, **call), rtol=0, atol=0)


def test_a_model_that_shares_the_config_and_class_is_untouched(kernel_calls):
    model, inputs = build("patchtst", "eager"), MODELS["patchtst"][1]
    other, settings = type(model)(model.config).eval(), copy.deepcopy(vars(model.config))
    swap(model, sparsify=True, example=lambda x: x(**inputs))
    kernel_calls.clear()
    other(**inputs)
    assert not kernel_calls
    assert vars(model.config) == settings


def test_copies_and_saved_models_load(tmp_path):
    host = build("distilbert")
    model = swapped(host, sparsify=True)
    expected = model(TOKENS)[0]
    assert torch.equal(pickle.loads(pickle.dumps(model))(TOKENS)[0], expected)
    model.save_pretrained(tmp_path)
    loaded = type(host).from_pretrained(tmp_path)
    assert torch.equal(loaded(TOKENS)[0], host(TOKENS)[0])
    assert torch.equal(swapped(loaded, sparsify=True)(TOKENS)[0], expected)


def test_checkpointing_recomputes_the_same_attention():
    model = swapped(build("bert"), sparsify=True).train()
    twin = copy.deepcopy(model)
    twin.gradient_checkpointing_enable()
    assert_alike(model, twin, lambda x: x(TOKENS, attention_mask=REAL.long())[0])


def test_a_compiled_model_serves_a_padded_batch():
    model = swapped(build("bart", "eager", encoder_layers=1).encoder, sparsify=True)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    with torch.no_grad():
        assert_close(*(x(TOKENS, attention_mask=REAL.long())[0] for x in (compiled, model)))
