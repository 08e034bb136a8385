"""The fused model against the same model run module by module, and when each is chosen."""

import copy
from collections import Counter
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.parametrizations import weight_norm
from torch.testing import assert_close

from informer_fast import Informer, InformerStack
from informer_fast.kernels.layers import products
from tests.kernels.cpu.targets import needs_module
from tests.model.small import small_inputs, small_model

pytestmark = [needs_module, pytest.mark.usefixtures("as_if_large")]


def step(model, **sizes):
    dtype = next(model.parameters()).dtype
    inputs = [x.to(dtype) for x in small_inputs(**sizes)]
    inputs[0].requires_grad_()
    torch.manual_seed(2)
    out = model(*inputs)
    out.square().mean().backward()
    grads = {name: p.grad for name, p in model.named_parameters()}
    return out, inputs[0].grad, grads, dict(model.named_buffers())


def check_against_float64(model, twin=None, **sizes):
    exact = step((twin or copy.deepcopy(model)).double(), **sizes)
    assert_close(step(model, **sizes), exact, atol=1e-5, rtol=1e-5, check_dtype=False)


def recorded_functions(out):
    seen, pending = set(), [out.grad_fn]
    while pending:
        if (node := pending.pop()) and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return Counter(node.name().removesuffix("Backward") for node in seen)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("kind", "changes", "sizes"),
    [
        (Informer, {}, {}),
        (Informer, {"n_heads": 8, "d_layers": 1}, {"seq_len": 71, "dec_len": 45}),
        (Informer, {"n_heads": 4, "attn": "full", "activation": "relu"}, {}),
        (Informer, {"n_heads": 4, "sampling": "published", "mix": False, "embed": "fixed"}, {}),
        (Informer, {"d_model": 15, "n_heads": 4, "embed": "learned"}, {"dec_len": 12}),
        (InformerStack, {"backend": "reference"}, {"batch": 1}),
    ],
)
def test_a_step_matches_the_modules_in_float64(kind, changes, sizes, training):
    check_against_float64(small_model(kind, **changes).train(training), **sizes)


def test_every_layer_is_fused():
    out = small_model(e_layers=2, d_layers=1, dropout=0.1)(*small_inputs())
    functions = recorded_functions(out)
    assert {name: count for name, count in functions.items() if name.startswith("_")} == {
        "_AddDropout": 2,
        "_Winograd": 3,
        "_Attend": 3,
        "_ProjectCompact": 2,
        "_AddNorm": 9,
        "_FeedForward": 3,
        "_NormEluPool": 1,
        "_Linear": 8,
    }
    assert functions["ProbSparseAttentionFunction"] == 1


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
    "idle dropout": on_each(nn.Dropout, p=0.5, training=False),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_modules_keep_their_meaning(edit):
    model, twin = small_model(), small_model().double()
    for each in (model, twin):
        EDITS[edit](each)
    check_against_float64(model, twin)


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
    monkeypatch.setattr(products, "has_products", lambda _: native)
    model = small_model(factor=64)
    expected = step(copy.deepcopy(model))
    with torch.autocast("cpu", dtype):
        got = step(model)
    assert got[0].dtype == dtype
    assert_close(got, expected, atol=8 * torch.finfo(dtype).eps, rtol=0, check_dtype=False)


def test_a_second_derivative_is_refused_and_never_partial():
    model, inputs = small_model(attn="full"), small_inputs()
    x = inputs[0].requires_grad_()
    (grad,) = torch.autograd.grad(model(*inputs).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(grad.square().sum() + x.sum(), x)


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
