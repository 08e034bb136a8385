"""The stand-in for `scaled_dot_product_attention`, and `sparsify=True` on layers that call it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from informer_fast import probsparse_attention, scaled_dot_product_attention, swap
from tests.integrations.parity import assert_alike, randn, swapped

Q, K, V = (randn(2, 4, 60, 8, seed=seed) for seed in range(3))
REAL = torch.arange(60) < torch.tensor([[60], [37]])
KEYS = REAL[:, None, None]
CAUSAL = torch.ones(2, 1, 60, 60, dtype=torch.bool).tril()
X = randn(2, 60, 16)


def additive(mask, value=-torch.inf):
    return torch.zeros(mask.shape).masked_fill(~mask, value)


@pytest.mark.parametrize("mask", [None, KEYS, additive(KEYS), additive(KEYS, -1e9), KEYS[1:]])
def test_no_mask_or_hidden_keys_give_the_operator(mask):
    padding = None if mask is None else ~REAL[-len(mask) :].expand(2, -1)
    options = {"scale": 0.3, "factor": 2, "seed": 7, "dropout_p": 0.1}
    expected = probsparse_attention(Q[:, :, :50], K, V, key_padding_mask=padding, **options)
    assert torch.equal(scaled_dot_product_attention(Q[:, :, :50], K, V, mask, **options), expected)


EXACT_CALLS = {
    "is_causal": (Q, K, V, None, 0.0, True),
    "causal mask": (Q, K, V, CAUSAL),
    "mask for each query": (Q, K, V, KEYS.expand(-1, -1, 60, -1)),
    "mask for each head": (Q, K, V, KEYS.expand(-1, 4, -1, -1)),
    "key biases": (Q, K, V, randn(2, 1, 1, 60)),
    "learned bias at zero": (Q, K, V, torch.zeros(2, 1, 1, 60, requires_grad=True)),
    "wide heads": [randn(1, 1, 60, 257)] * 3,
    "no queries": (Q[:, :, :0], K, V),
}


@pytest.mark.parametrize("call", EXACT_CALLS.values(), ids=EXACT_CALLS)
def test_other_calls_give_torchs_result(call):
    assert torch.equal(scaled_dot_product_attention(*call), F.scaled_dot_product_attention(*call))


def test_grouped_heads_equal_repeated_ones():
    k, v = (x[:, :2].clone().requires_grad_() for x in (K, V))
    grouped = scaled_dot_product_attention(Q, k, v, enable_gqa=True, seed=0)
    repeated = probsparse_attention(Q, *(x.repeat_interleave(2, 1) for x in (k, v)), seed=0)
    assert_close(*((x, *torch.autograd.grad(x, (k, v), Q)) for x in (grouped, repeated)))


@pytest.mark.parametrize(
    "qkv",
    [(Q[0, 0], K[0, 0], V[0, 0]), (Q[0], K[0], V[0]), (Q[None], K, V), (Q, K[:1, :1], V[:1, :1])],
)
def test_torchs_ranks_and_broadcasting_work(qkv, kernel_calls):
    got = scaled_dot_product_attention(*qkv, factor=60)
    assert_close(got, F.scaled_dot_product_attention(*qkv))
    assert len(kernel_calls) == 1


def test_a_wrong_call_is_an_error():
    with pytest.raises(ValueError, match="factor"):
        scaled_dot_product_attention(Q, K, V, is_causal=True, factor=0)
    with pytest.raises(RuntimeError, match="heads"):
        scaled_dot_product_attention(Q, K[:, :3], V[:, :3], enable_gqa=True)
    with pytest.raises(RuntimeError):
        scaled_dot_product_attention(Q, K[:, :2], V[:, :2])


def test_vmap_tells_hidden_keys_from_biases():
    def attend(mask):
        return scaled_dot_product_attention(Q, K, V, mask, seed=0)

    masks = torch.stack([additive(KEYS), randn(2, 1, 1, 60)])
    assert_close(torch.vmap(attend)(masks), torch.stack([attend(x) for x in masks]))


class Attention(nn.Module):
    """Laid out like timm's, and able to take its keys from elsewhere."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.qkv, self.proj, self.fused_attn = nn.Linear(16, 48), nn.Linear(16, 16), True

    def heads(self, x):
        return self.qkv(x).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind()

    def forward(self, x, attn_mask=None, is_causal=False, context=None):
        q, k, v = self.heads(x)
        if context is not None:
            _, k, v = self.heads(context)
        x = F.scaled_dot_product_attention(q, k, v, attn_mask=attn_mask, is_causal=is_causal)
        return self.proj(x.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("mask", [None, KEYS, additive(KEYS.repeat(1, 1, 60, 1))])
def test_a_layers_self_attention_becomes_the_operator(mask):
    layer, padding = Attention().eval(), None if mask is None else ~REAL

    def run(model):
        if model is not layer:
            return model(X, mask)
        masks = {"key_padding_mask": padding, "query_padding_mask": padding}
        out = probsparse_attention(*layer.heads(X), factor=3, seed=0, **masks)
        return layer.proj(out.transpose(1, 2).flatten(2))

    assert_alike(layer, swapped(layer, sparsify=True, factor=3), run)


@pytest.mark.parametrize(
    "call", [{"context": X.clone()}, {"is_causal": True}, {"attn_mask": CAUSAL}]
)
def test_a_layers_other_calls_stay_exact_and_are_counted_so(call):
    report = swap(Attention(), sparsify=True, example=lambda layer: layer(X, **call))
    assert (report.kernel_calls, report.host_calls, report.change) == ({"": 0}, {"": 1}, 0)


def test_one_compiled_graph_serves_padding_and_a_causal_mask():
    layer = swapped(Attention().eval(), sparsify=True)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for mask in (KEYS.repeat(1, 1, 60, 1), CAUSAL):
        x = X.clone().requires_grad_()
        outputs = compiled(x, mask), layer(x, mask)
        assert_close(*((out, *torch.autograd.grad(out, x, X)) for out in outputs))


class AlwaysCausal(Attention):
    def forward(self, x):
        return super().forward(x, is_causal=True)


class Unfused(Attention):
    def __init__(self):
        super().__init__()
        self.fused_attn = False


class Nested(Attention):
    def __init__(self):
        super().__init__()
        self.cross_attention = Attention()


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(AlwaysCausal, "cannot run it"), (Unfused, "fused_attn is off"), (Nested, "holds other")],
)
def test_a_layer_that_would_not_be_served_is_left_alone(kind, reason):
    with pytest.raises(ValueError, match=reason):
        swap(kind(), sparsify=True)
