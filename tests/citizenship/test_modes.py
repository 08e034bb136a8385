"""Autocast, checkpointing, inference and deterministic modes, lazy tensors, the FLOP counter."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from informer_fast import probsparse_attention
from tests.citizenship.subjects import assert_same_bits, assert_steps_close, build, inputs, step


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_stays_within_its_rounding_of_float32(subject, dtype):
    # With every query selected, rounding cannot change the selection.
    model, tensors = build(subject, factor=40, d_model=32), inputs(subject, 40)
    out, gradients = step(model, tensors, torch.autocast("cpu", dtype)(model.forward))
    assert out.dtype == dtype
    tolerance = 8 * torch.finfo(dtype).eps
    assert_steps_close((out.float(), gradients), step(model, tensors), tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_trains_with_sparse_attention_and_dropout(subject, dtype):
    model, tensors = build(subject, dropout=0.1), inputs(subject)
    out, gradients = step(model, tensors, torch.autocast("cpu", dtype)(model.forward))
    assert out.dtype == dtype
    got, expected = (
        torch.cat([x.flatten() for x in each.values()])
        for each in (gradients, step(model, tensors)[1])
    )
    assert got.dtype == torch.float32
    assert torch.cosine_similarity(got, expected, dim=0) > 0.99


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_equal_gradients(subject, reentrant):
    model, tensors = build(subject, dropout=0.1), inputs(subject)
    got = step(model, tensors, lambda *x: checkpoint(model, *x, use_reentrant=reentrant))
    assert_same_bits(got, step(model, tensors))


def test_inference_mode_gives_the_same_bits_and_leaves_the_model_trainable(subject):
    model = build(subject).eval()
    expected = step(copy.deepcopy(model), inputs(subject))
    with torch.inference_mode():
        assert_same_bits(model(*inputs(subject)), expected[0])
    assert_same_bits(step(model, inputs(subject)), expected)


def test_deterministic_mode_gives_the_same_bits(subject):
    """The mode also fills new memory with NaN, so a cell that nothing wrote would show."""
    model, tensors = build(subject, dropout=0.1), inputs(subject)
    expected = step(model, tensors)
    torch.use_deterministic_algorithms(True)
    try:
        got = step(model, tensors)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same_bits(got, expected)


def test_a_retained_graph_gives_the_same_gradients_twice(subject):
    model = build(subject, dropout=0.1)
    loss, weights = model(*inputs(subject)).square().mean(), list(model.parameters())
    assert_same_bits(*(torch.autograd.grad(loss, weights, retain_graph=True) for _ in range(2)))


def negated_lazily(x):
    return torch._neg_view(-x)


@pytest.mark.parametrize("lazy", range(5), ids=["q", "k", "v", "gradient", "sample_index"])
def test_the_operator_reads_a_lazy_negation(lazy):
    def run(q, k, v, grad, index):
        out = probsparse_attention(*(x.requires_grad_() for x in (q, k, v)), sample_index=index)
        return out, *torch.autograd.grad(out, (q, k, v), grad)

    tensors = [*torch.randn(4, 1, 2, 64, 8), torch.arange(1, 9)]
    got = run(*(negated_lazily(x) if i == lazy else x.clone() for i, x in enumerate(tensors)))
    assert_same_bits(got, run(*tensors))


def test_a_fused_layer_reads_a_lazy_negation():
    layer, (x, grad) = build("Informer").encoder.attn_layers[0], torch.randn(2, 2, 30, 128)

    def run(x, grad):
        out, _ = layer.eval()(x.requires_grad_(), False)
        return out, *torch.autograd.grad(out, x, grad)

    assert_same_bits(run(negated_lazily(x), negated_lazily(grad)), run(x, grad))


def test_a_gradient_of_zeros_that_has_no_memory_is_zero(subject):
    """That is what `sgn` passes back."""
    model, (x, *others) = build(subject), inputs(subject, 40)
    last = (
        model.encoder(model.enc_embedding(x.requires_grad_(), others[0]), False)[0]
        if others
        else model(x.requires_grad_())
    )
    assert not torch.autograd.grad(last.sgn().sum(), x)[0].any()


@pytest.mark.parametrize("sample", [(9,), (64, 9)], ids=["shared", "per query"])
def test_the_flop_counter_sees_the_operator_s_products(sample):
    q, k, v = (x.requires_grad_() for x in torch.randn(3, 2, 3, 64, 8))
    with FlopCounterMode(display=False) as counter:
        out = probsparse_attention(q, k, v, n_top=5, sample_index=torch.randint(64, sample))
        forward = counter.get_total_flops()
        out.sum().backward()
    per_row = 2 * q.numel()
    assert forward == (9 + 2 * 5) * per_row
    assert counter.get_total_flops() - forward == 4 * 5 * per_row
