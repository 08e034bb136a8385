"""`sparsify=True`: which calls become ProbSparse, and which stay exact."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from informer_fast import ProbAttention, probsparse_attention, swap
from tests.integrations.parity import assert_alike, randn, seeded, swapped
from tests.integrations.stand_ins import AttentionLayer, FullAttention, published

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")

X, OTHER = randn(3, 60, 16), randn(3, 60, 16, seed=1)
PADDING = torch.arange(60) >= torch.tensor([[60], [45], [18]])
CAUSAL = nn.Transformer.generate_square_subsequent_mask(60)


def multihead(**options):
    torch.manual_seed(0)
    layer = nn.MultiheadAttention(16, 2, **{"batch_first": True} | options).eval()
    for weight in layer.parameters():
        nn.init.normal_(weight, std=0.3)  # the biases start at zero
    return layer


def encoder(**options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **options).eval()


def by_hand(layer, x):
    qkv = F.linear(x, layer.in_proj_weight, layer.in_proj_bias).unflatten(2, (3, 2, 8))
    out = probsparse_attention(*qkv.permute(2, 0, 3, 1, 4), seed=0)
    return layer.out_proj(out.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("layout", ["batch first", "length first", "unbatched"])
def test_self_attention_becomes_the_operator(layout, bias):
    layer = multihead(batch_first=layout == "batch first", bias=bias)
    arrange = {
        "batch first": lambda x: x,
        "length first": lambda x: x.transpose(0, 1),
        "unbatched": lambda x: x[1],
    }[layout]

    def run(model):
        if model is layer:
            return arrange(by_hand(layer, X))
        return model(arrange(X), arrange(X), arrange(X))[0]

    assert_alike(layer, swapped(layer, sparsify=True), run)


def test_the_report_says_that_outputs_change_and_what_stays_exact():
    model = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)
    with pytest.raises(ValueError, match="only sparsify=True"):
        swap(model)
    report = swap(model, sparsify=True)
    assert "Sparsified 2 layers; this changes the model's outputs" in str(report)
    assert report.left == {"decoder.layers.0.multihead_attn": "it is exact cross-attention"}
    assert not swap(model, sparsify=True).sparsified
    assert len(model.encoder.layers[0].self_attn._forward_pre_hooks) == 1


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (OTHER, {}),
        (X, {"attn_mask": CAUSAL}),
        (X, {"attn_mask": CAUSAL, "is_causal": True, "need_weights": False}),
        (X, {"attn_mask": randn(60, 60) > 1}),
        (X, {"key_padding_mask": randn(3, 60)}),
    ],
    ids=["cross", "causal mask", "is_causal", "arbitrary mask", "key biases"],
)
def test_other_calls_stay_exact(keys, options):
    layer = multihead()
    got, expected = (x(X, keys, keys, **options) for x in (swapped(layer, sparsify=True), layer))
    assert_close(got, expected, rtol=0, atol=0)


def test_is_causal_without_its_mask_is_still_refused():
    with pytest.raises(RuntimeError, match="attn_mask"):
        swapped(multihead(), sparsify=True)(X, X, X, is_causal=True)


@pytest.mark.parametrize("form", ["bool", "-inf", "-1e9"])
def test_padding_anywhere_is_cut_out_of_the_output_and_the_map(form):
    layer, padding = swapped(multihead(), sparsify=True), randn(3, 60) > randn(3, 1, seed=2)
    mask = padding if form == "bool" else torch.zeros(3, 60).masked_fill(padding, float(form))
    x = X.masked_fill(padding[..., None], torch.nan)
    for out, weights, rows, real in zip(*layer(x, x, x, mask), x, ~padding, strict=True):
        alone = rows[real]
        assert_close((out[real], weights[real][:, real]), layer(alone, alone, alone))
        assert not weights[~real].any()
        assert not weights[:, ~real].any()


@pytest.mark.parametrize("averaged", [False, True])
def test_short_sequences_select_every_query_and_so_match_the_host(averaged):
    layer, x, values = multihead(), X[:, :14], OTHER[:, :14]

    def run(model):
        out, weights = model(x, x, values, average_attn_weights=averaged)
        return torch.cat([out.flatten(), weights.flatten()])

    assert_alike(layer, swapped(layer, sparsify=True), run)


@pytest.mark.parametrize("detached", [(), (0,), (1,), (1, 2)], ids=str)
def test_aliases_of_one_tensor_keep_their_own_gradients(detached, kernel_calls):
    def gradients(layer):
        x, seen = X[:, :14].clone().requires_grad_(), []
        layer.register_full_backward_hook(lambda _, inputs, __: seen.extend(inputs))
        layer(*(x.detach() if i in detached else x for i in range(3)))[0].square().sum().backward()
        return x.grad, seen

    assert_close(gradients(swapped(multihead(), sparsify=True)), gradients(multihead()))
    assert len(kernel_calls) == 1


def test_cross_attention_stays_exact_under_vmap():
    layer = swapped(multihead(), sparsify=True)
    got = torch.vmap(lambda x, memory: layer(x, memory, memory)[0])(X, OTHER)
    assert_close(got, multihead()(X, OTHER, OTHER)[0])


def test_dropout_applies_in_training_only(kernel_calls):
    layer = swapped(multihead(dropout=0.25), sparsify=True)
    layer.train()(X, X, X)
    layer.eval()(X, X, X)
    assert [plan.dropout_p for plan in kernel_calls] == [0.25, 0]


@pytest.mark.parametrize("part", ["", "layers", "layers.1.self_attn"])
@pytest.mark.parametrize("padding", [None, PADDING], ids=["whole", "padded"])
def test_the_encoders_inference_fast_path_does_not_skip_the_kernels(padding, part, kernel_calls):
    model = encoder()
    layers = len(swap(model.get_submodule(part), sparsify=True).sparsified)
    model = pickle.loads(pickle.dumps(model))
    expected = model(X, src_key_padding_mask=padding)
    with torch.inference_mode():
        out = model(X, src_key_padding_mask=padding)
    assert len(kernel_calls) == 2 * layers
    assert_close(out[~PADDING], expected[~PADDING])
    assert not torch.allclose(out[0], encoder()(X)[0], atol=1e-2)


def test_a_causal_encoder_never_sees_the_future(kernel_calls):
    with torch.no_grad():
        assert_close(swapped(encoder(), sparsify=True)(X, CAUSAL), encoder()(X, CAUSAL))
    assert not kernel_calls


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_the_same_attention(reentrant):
    layer = swapped(multihead(dropout=0.2), sparsify=True).train()

    def gradient(run):
        x = X.clone().requires_grad_()
        out, weights = seeded(run, x, x, x)
        (out.square().sum() + weights.square().sum()).backward()
        return x.grad

    got = gradient(lambda *x: checkpoint(layer, *x, use_reentrant=reentrant))
    assert_close(got, gradient(layer))


def test_compiled_calls_are_sparse_where_eager_ones_are():
    model, layer = (swapped(x, sparsify=True) for x in (encoder(), multihead(batch_first=False)))

    def run(x, mask):
        x = model(x, src_key_padding_mask=mask)
        return layer(x.transpose(0, 1), x.transpose(0, 1), x.transpose(0, 1))

    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    mask = torch.zeros(3, 60).masked_fill(PADDING, -torch.inf)
    assert_close(compiled(X, mask), run(X, mask))
    with pytest.raises(RuntimeError, match="only padding"):
        compiled(X, mask + 0.5)


class Halved(nn.MultiheadAttention):
    def forward(self, query, key, value, **options):
        return super().forward(query / 2, key, value, **options)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (multihead(kdim=8), "another width"),
        (multihead(add_bias_kv=True), "add_bias_kv"),
        (multihead(add_zero_attn=True), "add_zero_attn"),
        (nn.MultiheadAttention(257, 1), "head size, 257"),
        (Halved(16, 2), "result differs"),
        (FullAttention(False), "cannot be told from cross-attention"),
        (AttentionLayer(FullAttention(True)), "causal"),
    ],
)
def test_exact_layers_that_we_do_not_reproduce_are_left_alone(layer, reason):
    with pytest.raises(ValueError, match=reason):
        swap(layer, sparsify=True)


def test_full_attention_is_sparsified_in_the_encoder_alone(kernel_calls):
    model = published(self_kind=FullAttention)
    report = swap(model, sparsify=True)
    assert list(report.sparsified) == ["attention"]
    assert list(report.left) == ["self_attention", "cross_attention"]
    model(X, OTHER)
    assert len(kernel_calls) == 1


@pytest.mark.parametrize("mix", [False, True])
def test_full_attention_tells_self_from_cross_attention_of_equal_length(mix):
    layer = AttentionLayer(FullAttention(False, scale=0.6, output_attention=True), mix=mix).eval()
    twin = pickle.loads(pickle.dumps(swapped(layer, sparsify=True)))
    for keys, extras in ((OTHER, {}), (X, {"tau": torch.ones(1)})):
        assert_close(twin(X, keys, keys, None, **extras), layer(X, keys, keys, None, **extras))
    layer.inner_attention = ProbAttention(False, 5, 0.6, 0, True).eval()
    assert_close(twin(X, X, X, None), layer(X, X, X, None))
    compiled = torch.compile(twin, fullgraph=True, backend="eager")
    assert_close(compiled(X, X, X, None), layer(X, X, X, None))


def test_full_attention_that_is_replaced_after_the_swap_gets_the_callers_mask():
    layer = AttentionLayer(FullAttention(False))
    twin = swapped(layer, sparsify=True)
    layer.inner_attention = twin.inner_attention = ProbAttention(False).eval()
    assert_close(twin(X, X, X, None), layer(X, X, X, None))


def test_full_attention_with_a_patched_forward_is_left_alone():
    layer = AttentionLayer(FullAttention(False))
    layer.inner_attention.forward = lambda q, k, v, mask: (v, None)
    with pytest.raises(ValueError, match="another tool has wrapped it"):
        swap(layer, sparsify=True)


def test_edited_full_attention_is_left_alone():
    class Local(FullAttention):
        def logits(self, q, k):
            return super().logits(q, k) - torch.ones(q.shape[2], k.shape[2]).triu(9) * 1e9

    class DropsTheMask(AttentionLayer):
        def forward(self, queries, keys, values, attn_mask):
            return super().forward(queries, keys, values, None)

    with pytest.raises(ValueError, match=r"(?s)0: .*result differs.*1: .*would stay exact"):
        swap([AttentionLayer(Local(False)), DropsTheMask(FullAttention(False))], sparsify=True)
