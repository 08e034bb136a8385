"""Autocast, checkpointing, inference mode, deterministic mode and second derivatives."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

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


def test_a_second_derivative_raises_rather_than_dropping_terms(subject):
    model, (x, *others) = build(subject), inputs(subject)
    loss = model(x.requires_grad_(), *others).square().mean()
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(gradient.square().sum(), x)
