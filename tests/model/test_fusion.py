"""The fused model among hooks, edits and torch's modes, and when it gives way to its modules."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from informer_fast import ProbAttention
from informer_fast.kernels.layers.backends import find_kernels
from informer_fast.kernels.layers.cpu import products
from informer_fast.model.encoder import EncoderLayer
from tests.kernels.cpu.targets import needs_module
from tests.model.small import small_inputs, small_model
from tests.model.steps import check_against_float64, fused_functions, step

pytestmark = [needs_module, pytest.mark.usefixtures("as_if_large")]


@pytest.mark.parametrize("frozen", ["weight", "bias", "enc", "query", "decoder"])
def test_frozen_weights_get_no_gradient_and_change_no_other(frozen):
    model = small_model()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(frozen not in name)
    check_against_float64(model)


@pytest.mark.parametrize(
    "register",
    [
        "register_forward_hook",
        "register_forward_pre_hook",
        "register_full_backward_hook",
        "register_full_backward_pre_hook",
    ],
)
def test_a_hook_on_any_module_is_called(register):
    model = small_model(e_layers=2, d_layers=1)
    inputs = [x.requires_grad_() for x in small_inputs()]
    for name, module in model.named_modules():
        if not list(module.children()):
            calls = []
            with getattr(module, register)(lambda *_, calls=calls: calls.append(None)):
                model(*inputs).sum().backward()
            assert calls, name


def test_a_global_hook_sees_every_module():
    model, called = small_model(), set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.add(module)):
        model(*small_inputs())
    assert called == {module for module in model.modules() if type(module) is not nn.ModuleList}


class Halved(nn.Linear):
    def forward(self, x):
        return nn.Linear.forward(self, x) / 2


def each_linear(change):
    return lambda model: [change(m) for m in list(model.modules()) if type(m) is nn.Linear]


def on_each(kind, **attributes):
    def change(model):
        for module in model.modules():
            for name, value in attributes.items() if isinstance(module, kind) else ():
                setattr(module, name, value)

    return change


def average_a_branch(model):
    branch = model.encoder.attn_layers[0].feed_forward
    branch.register_forward_hook(lambda _, __, out: out.mean(1, keepdim=True))


def make_weights_sparse(model):
    expand = model.encoder.attn_layers[0].feed_forward.expand
    expand.weight = nn.Parameter(expand.weight.detach().to_sparse(), requires_grad=False)


def tie_projections(model):
    attention = model.encoder.attn_layers[0].attention
    attention.value_projection = attention.query_projection


EDITS = {
    "subclass": each_linear(lambda m: setattr(m, "__class__", Halved)),
    "patched forward": each_linear(lambda m: setattr(m, "forward", partial(Halved.forward, m))),
    "parametrised": each_linear(weight_norm),
    "pruned": each_linear(lambda m: prune.l1_unstructured(m, "weight", 0.5)),
    "no bias": on_each(nn.Linear | nn.LayerNorm | nn.Conv1d, bias=None),
    "approximate GELU": on_each(nn.GELU, approximate="tanh"),
    "other epsilon": on_each(nn.LayerNorm | nn.BatchNorm1d, eps=0.1),
    "cumulative statistics": on_each(nn.BatchNorm1d, momentum=None),
    "frozen statistics": on_each(nn.BatchNorm1d, training=False),
    "untracked statistics": on_each(nn.BatchNorm1d, track_running_stats=False),
    "broadcast branch": average_a_branch,
    "sparse weights": make_weights_sparse,
    "running mean": on_each(ProbAttention, masked_fill="mean"),
    "another norm": on_each(EncoderLayer, norm1=nn.Dropout(0.0)),
    "transposed weights": each_linear(
        lambda m: setattr(m.weight, "data", m.weight.T.contiguous().T)
    ),
    "tied projections": tie_projections,
    "idle dropout": on_each(nn.Dropout, p=0.5, training=False),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_modules_keep_their_meaning(edit):
    model, twin = small_model(), small_model().double()
    for each in (model, twin):
        EDITS[edit](each)
    check_against_float64(model, twin)


def test_a_forward_patched_on_its_class_is_called(monkeypatch):
    monkeypatch.setattr(nn.Linear, "forward", lambda m, x: F.linear(x, m.weight / 2, m.bias))
    check_against_float64(small_model())


def test_a_function_mode_sees_the_modules_calls():
    class Halving(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return result / 2 if function is F.linear else result

    with Halving():
        check_against_float64(small_model())


def halve_in_place(_, __, outputs):
    outputs[0].mul_(0.5)


@pytest.mark.parametrize("saving", [nullcontext, torch.autograd.graph.save_on_cpu])
@pytest.mark.parametrize(
    "name", ["encoder", "decoder", "encoder.attn_layers.0", "decoder.layers.0"]
)
def test_a_hook_may_edit_a_layer_s_output_in_place(name, saving):
    model = small_model()
    model.get_submodule(name).register_forward_hook(halve_in_place)
    with saving():
        check_against_float64(model)


@pytest.mark.parametrize("call", [lambda f, x: f(x), partial(checkpoint, use_reentrant=False)])
@pytest.mark.parametrize("name", ["attn_layers.0", "attn_layers.0.feed_forward", "conv_layers.0"])
def test_a_part_called_alone_is_fused_and_its_output_may_be_edited(name, call):
    model, x = small_model().eval(), torch.randn(2, 40, 32, requires_grad=True)
    part, results = model.encoder.get_submodule(name), []

    def edited(x):
        return (part(x, False)[0] if name == "attn_layers.0" else part(x)).mul_(2).sin()

    for model.fused in (True, False):
        out = call(edited, x)
        assert bool(fused_functions(out)) == model.fused
        results.append((out, torch.autograd.grad(out.sum(), x)))
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("encoder", {}),
        ("encoder.attn_layers.0", {"AddNorm": 1}),  # the encoder's own last norm
        ("encoder.attn_layers.0.norm1", {"AddNorm": 3}),
        ("encoder.attn_layers.0.feed_forward.expand", {"AddNorm": 3, "FeedForward": 1}),
    ],
)
def test_a_hook_leaves_the_other_layers_fused(name, lost):
    model, inputs = small_model(), small_inputs()
    before = fused_functions(model(*inputs))
    model.get_submodule(name).register_forward_hook(lambda *_: None)
    assert before - fused_functions(model(*inputs)) == lost


def test_a_hook_gets_the_whole_gradient_of_what_it_sees():
    model, inputs, grads = small_model().eval(), small_inputs(), []
    seen = []
    model.encoder.conv_layers[0].register_forward_hook(
        lambda _, args, out: seen.extend((*args, out))
    )
    for model.fused in (True, False):
        seen.clear()
        grads.append(torch.autograd.grad(model(*inputs).sum(), seen))
    assert_close(*grads)


def test_the_caller_may_edit_its_inputs_or_make_them_in_inference_mode():
    model = small_model()
    expected = step(copy.deepcopy(model))[2]
    x_enc, enc_marks, x_dec, dec_marks = small_inputs()
    with torch.inference_mode():
        x_enc = x_enc.clone()
    torch.manual_seed(2)
    out = model(x_enc, enc_marks, x_dec, dec_marks)
    x_dec.zero_()
    out.square().mean().backward()
    assert_close({name: p.grad for name, p in model.named_parameters()}, expected)


def test_an_attention_module_that_is_asked_for_maps_gives_them():
    attention, x = small_model().encoder.attn_layers[0].attention, torch.randn(2, 40, 32)
    attention.inner_attention.output_attention = True
    assert attention(x, x)[1].shape == (2, attention.n_heads, 40, 40)


def test_forward_mode_agrees_with_the_gradient():
    model, (x, *others) = small_model(attn="full").eval(), small_inputs()
    (grad,) = torch.autograd.grad(model(x.requires_grad_(), *others).sum(), x)
    with forward_ad.dual_level(), sdpa_kernel(SDPBackend.MATH):
        out = model(forward_ad.make_dual(x.detach(), grad), *others)
        assert_close(
            forward_ad.unpack_dual(out).tangent.sum(), grad.square().sum(), atol=0, rtol=1e-4
        )


def test_dropout_has_the_distribution_of_the_modules():
    # Every sequence is the same, so the batch is a sample of the masks. All queries are selected.
    model = small_model(dropout=0.3, factor=64, e_layers=2, d_layers=1, d_model=8, d_ff=8)
    inputs = [x.expand(1500, -1, -1) for x in small_inputs(batch=1, seq_len=8, dec_len=12)]
    with torch.no_grad():
        fused, plain = model(*inputs), model.double()(*(x.double() for x in inputs))
    error = plain.std(0) * (2 / 1500) ** 0.5
    assert ((fused.mean(0) - plain.mean(0)).abs() < 4 * error).all()
    assert fused.std(0).mean().item() == pytest.approx(plain.std(0).mean().item(), rel=0.02)


def test_bits_repeat_and_a_second_backward_pass_agrees():
    model = small_model(dropout=0.1)
    first, second = (step(copy.deepcopy(model)) for _ in range(2))
    assert_close(first, second, atol=0, rtol=0)
    loss, weights = model(*small_inputs()).square().mean(), list(model.parameters())
    passes = [torch.autograd.grad(loss, weights, retain_graph=True) for _ in range(2)]
    assert_close(*passes, atol=0, rtol=0)


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_near_float32_with_or_without_its_products(dtype, native, monkeypatch):
    monkeypatch.setattr(products, "multiplies_natively", lambda _: native)
    monkeypatch.setattr("informer_fast.model.eligibility.find_kernels", find_kernels.__wrapped__)
    model = small_model(factor=64)
    expected = step(copy.deepcopy(model))
    with torch.autocast("cpu", dtype):
        got = step(model)
    assert got[0].dtype == dtype
    assert_close(got, expected, atol=8 * torch.finfo(dtype).eps, rtol=0, check_dtype=False)


@pytest.mark.parametrize(
    "name", ["x", "encoder.norm.weight", "encoder.attn_layers.1.attention.query_projection.weight"]
)
def test_a_second_derivative_is_refused_and_never_partial(name):
    model, inputs = small_model(attn="full"), small_inputs()
    x = inputs[0].requires_grad_()
    target = x if name == "x" else model.get_parameter(name)
    (grad,) = torch.autograd.grad(model(*inputs).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative; pass fused=False"):
        torch.autograd.grad(grad.square().sum() + target.sum(), target)
    model.fused = False
    (grad,) = torch.autograd.grad(model(*inputs).sum(), x, create_graph=True)
    assert torch.autograd.grad(grad.square().sum(), target)[0].any()


def test_the_last_layer_has_a_second_derivative():
    model = small_model().eval()
    out, bias = model(*small_inputs()), model.projection.bias
    (grad,) = torch.autograd.grad(out.square().sum(), bias, create_graph=True)
    assert_close(torch.autograd.grad(grad.sum(), bias)[0], 2 * torch.ones_like(out).sum((0, 1)))


def test_torch_s_default_device_and_dtype_do_not_matter():
    model, inputs = small_model().eval(), small_inputs()
    expected = model(*inputs)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            out = model(*inputs)
            out.sum().backward()
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(out, expected)
