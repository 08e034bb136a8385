"""Which blocks and calls `layers=True` takes, and which it leaves to the host."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from informer_fast import adapt_factors, swap, unswap
from tests.integrations import block_stand_ins as hosts
from tests.integrations.block_stand_ins import FUTURE, HISTORY, WIDTH, call, fused
from tests.integrations.parity import assert_alike, randn, seeded, swapped
from tests.integrations.stand_ins import AttentionLayer, FullAttention
from tests.model.steps import fused_functions

pytestmark = pytest.mark.filterwarnings("ignore:a swapped .* has run the host's code")


@pytest.fixture(scope="module")
def _pair():
    host = hosts.published()
    return host, swapped(host, layers=True)


@pytest.fixture
def pair(_pair):
    """The published model, and its fused twin."""
    return copy.deepcopy(_pair)


def edited(module, **methods):
    module.__class__ = type("Edited", (type(module),), methods)


def test_the_weights_stay_and_unswap_gives_the_host_back():
    model = hosts.published()
    before, weights, expected = repr(model), list(model.parameters()), seeded(call, model)
    report = swap(model, layers=True, example=call)
    assert list(report.fused) == ["encoder", "distilling", "decoder"]
    assert list(report.kernel_calls.values()) == [1] * 5
    assert report.change < 1e-6
    assert list(map(id, model.parameters())) == list(map(id, weights))
    assert list(model.state_dict()) == list(hosts.published().state_dict())
    assert fused_functions(call(pickle.loads(pickle.dumps(model))))["FeedForward"] == 2
    unswap(model)
    assert repr(model) == before
    assert torch.equal(seeded(call, model), expected)


def _remember(self, x):
    self.last = x
    return hosts.Layer.feed_forward(self, x)


EDITS = {
    "pre-norm": {"join": lambda self, norm, x, branch: x + self.dropout(norm(branch))},
    "a dropped residual": {"join": lambda self, norm, x, branch: norm(self.dropout(x + branch))},
    "no hidden dropout": {"activate": lambda self, x: self.activation(x)},
    "early dropout": {"activate": lambda self, x: self.activation(self.dropout(x))},
    "another rate": {"activate": lambda self, x: self.spare(self.activation(x))},
    "dropout in eval": {"activate": lambda self, x: F.dropout(F.gelu(x), self.dropout.p)},
    "a clamp": {"join": lambda self, norm, x, y: norm(x.clamp(max=9) + self.dropout(y))},
    "a cut gradient": {"join": lambda self, norm, x, y: norm(x.detach() + self.dropout(y))},
    "state": {"feed_forward": _remember},
    "a lost mask": {"forward": lambda self, x, attn_mask=None: hosts.EncoderLayer.forward(self, x)},
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_probe_finds_an_edit(edit):
    layer = hosts.published().encoder
    layer.spare = nn.Dropout(0.0)
    edited(layer, **EDITS[edit])
    report = swap(layer, layers=True)
    assert not report.fused
    assert report.left[""].startswith("the probe failed")


def test_an_edited_block_leaves_the_others_fused():
    host = hosts.published()
    edited(host.distilling, forward=lambda self, x: hosts.ConvLayer.forward(self, x)[:, 1:])
    edited(host.encoder.attention, forward=lambda self, q, k, v, attn_mask: (q.cumsum(1), None))
    edited(host.decoder.cross_attention.inner_attention, logits=lambda self, q, k: q @ k.mT)
    twin = copy.deepcopy(host)
    assert list(swap(twin, layers=True).fused) == ["encoder", "decoder"]
    assert_alike(host, twin, call)


def test_a_window_in_exact_attention_is_honoured():
    def logits(self, q, k):
        scores = FullAttention.logits(self, q, k)
        return scores + torch.full_like(scores, -torch.inf).triu(100)

    host, x = hosts.vanilla().encoder, randn(1, 150, WIDTH)
    edited(host.attention.inner_attention, logits=logits)
    assert_alike(host, swapped(host, layers=True), lambda layer: layer(x)[0])


def _replace(path, name, value):
    return lambda model: setattr(model.get_submodule(path), name, copy.deepcopy(value))


def _hook(path):
    def double(module, inputs, out):
        return (out[0] * 2, None) if isinstance(out, tuple) else out * 2

    return lambda model: model.get_submodule(path).register_forward_hook(double)


class LoRA(nn.Linear):
    def forward(self, x):
        return super().forward(x) + x


CHANGES = {
    "a hook on a product": _hook("encoder.conv1"),
    "a hook on a norm": _hook("decoder.norm3"),
    "a hook on attention": _hook("encoder.attention"),
    "a hook on a projection": _hook("decoder.cross_attention.key_projection"),
    "a hook on ProbSparse": _hook("encoder.attention.inner_attention"),
    "a hook on pooling": _hook("distilling.maxPool"),
    "LoRA": _replace("encoder.attention", "value_projection", LoRA(WIDTH, WIDTH)),
    "weight norm": lambda model: parametrizations.weight_norm(model.decoder.conv2),
    "RMSNorm": _replace("encoder", "norm1", nn.RMSNorm(WIDTH)),
    "ReLU6": _replace("encoder", "activation", nn.ReLU6()),
    "tanh GELU": _replace("encoder", "activation", nn.GELU("tanh")),
    "kernel 3": _replace("encoder", "conv1", nn.Conv1d(WIDTH, hosts.HIDDEN, 3, padding=1)),
    "groups": _replace("encoder", "conv1", nn.Conv1d(WIDTH, hosts.HIDDEN, 1, groups=2)),
    "zero padding": _replace("distilling.downConv", "padding_mode", "zeros"),
    "another ELU": _replace("distilling.activation", "alpha", 2.0),
    "no bias": _replace("distilling.downConv", "bias", None),
    "a scale": _replace("decoder.cross_attention.inner_attention", "scale", 0.7),
    "other attention": _replace(
        "encoder", "attention", AttentionLayer(FullAttention(True, 5, 1, 0))
    ),
    "float64": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_part_changed_after_the_swap_is_honoured(change, pair):
    for model in pair:
        CHANGES[change](model)
    assert_alike(*pair, call)


def test_the_report_names_an_unusual_part():
    model = hosts.published()
    CHANGES["RMSNorm"](model)
    model.decoder.gain = nn.Parameter(torch.ones(1))
    left = swap(model, layers=True).left
    assert left["encoder"] == "its norm1 is hooked, wrapped or of another kind"
    assert left["decoder"] == "it has a tensor of its own, gain"


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantised_parts_run_as_they_are():
    host = hosts.torch_layer().eval()
    pair = host, swapped(host, layers=True)
    assert torch.equal(*(call(torch.ao.quantization.quantize_dynamic(x)) for x in pair))


def test_maps_masks_and_factors_reach_the_attention_layers():
    def forward(self, queries, keys, values, attn_mask, tau=None, delta=None):
        for extra in (attn_mask, tau, delta):
            queries = queries if extra is None else queries * extra
        return FullAttention.forward(self, queries, keys, values, None)

    host = hosts.library(type("Weighted", (FullAttention,), {"forward": forward}))
    host.encoder.attention.inner_attention.output_attention = True
    twin = swapped(host, layers=True)
    extras = {"x_mask": 0.5, "cross_mask": 1.5, "tau": 2.0, "delta": 0.7}
    assert_alike(host, twin, lambda x: x(HISTORY, FUTURE, **extras))
    assert_alike(host, twin, lambda x: x.encoder(HISTORY)[1])
    assert fused_functions(twin(HISTORY, FUTURE, **extras))["FeedForward"] == 2


@pytest.mark.parametrize(("batch", "length"), [(1, 2), (3, 5), (0, 9)])
def test_short_and_empty_inputs(batch, length):
    host = hosts.vanilla().encoder.eval()
    edited(host.attention, forward=lambda self, q, k, v, attn_mask: (q.cumsum(1), None))
    x = randn(length, batch, WIDTH).transpose(0, 1)
    assert_close(swapped(host, layers=True)(x), host(x))


def test_transforms_and_tracing_run_the_hosts_forward():
    host = hosts.vanilla().eval()
    twin = swapped(host, layers=True)

    def results(model):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(HISTORY, HISTORY), FUTURE))[
                1
            ]
        gradient = torch.func.grad(lambda x: model(x, FUTURE).sin().sum())(HISTORY)
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        return tangent, gradient, compiled(HISTORY, FUTURE)

    assert_close(results(twin), results(host))


def test_checkpointing_repeats_the_dropout():
    model = fused(hosts.published(dropout=0.3))
    twin = copy.deepcopy(model)

    def run(x):
        return checkpoint(call, x, use_reentrant=False) if x is twin else call(x)

    assert_alike(model, twin, run)


def test_the_output_may_be_edited_in_place(pair):
    assert_alike(*pair, lambda x: call(x).relu_())


@pytest.mark.parametrize("build", [hosts.vanilla, hosts.torch_layer])
@pytest.mark.parametrize("first", [True, False], ids=["sparsified_first", "fused_first"])
def test_sparsify_and_layers_combine(build, first):
    sparse = build(**{"batch_first": True} if build is hosts.torch_layer else {})
    twin = swapped(sparse, sparsify=first, factor=2, layers=True)
    for model in (sparse, twin):
        swap(model, sparsify=True, factor=2)
    assert_alike(sparse, twin, call)
    assert fused_functions(call(twin))["Linear"] >= 2


@pytest.mark.parametrize("build", [hosts.published, hosts.vanilla])
@pytest.mark.parametrize("max_error", [0.0, 0.3])
def test_adapted_factors_are_followed(build, max_error):
    pair = [swapped(build().eval(), sparsify=True, layers=layers) for layers in (False, True)]
    for model in pair:
        adapt_factors(model, call, max_error)
    assert_alike(*pair, call)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("training", [True, False])
def test_torchs_encoder_with_masks(training):
    host = nn.TransformerEncoder(hosts.torch_layer(batch_first=True), 2).train(training)
    twin, length = swapped(host, layers=True), HISTORY.shape[1]
    padding = torch.arange(length) >= torch.tensor([[length], [20]])
    causal = nn.Transformer.generate_square_subsequent_mask(length)
    for masks in ({}, {"src_key_padding_mask": padding}, {"mask": causal}):
        with torch.set_grad_enabled(training):
            assert_close(twin(HISTORY, **masks), host(HISTORY, **masks))
    assert_close(twin(HISTORY[0]), host(HISTORY[0]))
