"""Edited copies of a host's layer are left alone, and probing leaves no trace."""

import math
import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from informer_fast import swap
from tests.integrations.parity import randn, seeded, swapped
from tests.integrations.stand_ins import ProbAttention, published

HEADS = [randn(2, 50, 3, 8, seed=seed) for seed in range(3)]


def edited(**methods):
    """A class that keeps the host's name."""
    return type("ProbAttention", (ProbAttention,), methods)


def counting(formula):
    return edited(count=lambda self, n: min(self.factor * formula(n), n))


def remember(self, logits):
    self.history.append(logits)
    return logits.softmax(-1)


def keep_scores(self, dots, k_len):
    self.scores = ProbAttention.score(self, dots, k_len)
    return self.scores


def draw_twice(self, *lengths):
    sample = ProbAttention.draw(self, *lengths)
    torch.rand(1)
    return sample


def draw_elsewhere(self, q_len, k_len):
    random.random()
    return torch.from_numpy(np.random.randint(k_len, size=(q_len, self.count(k_len))))


def with_gate(self, *args):
    ProbAttention.__init__(self, *args)
    self.gate = nn.Parameter(torch.zeros(()))


def with_history(self, *args):
    ProbAttention.__init__(self, *args)
    self.history = []


def without_factor(self, *args):
    ProbAttention.__init__(self, *args)
    self.c = vars(self).pop("factor")


EDITS = {
    "log2": (counting(lambda n: math.ceil(math.log2(n))), "result"),
    "log1p": (counting(lambda n: math.ceil(math.log1p(n))), "result"),
    "rounded log": (counting(lambda n: round(math.log(n))), "result"),
    "mean score": (edited(score=lambda self, x, n: x.amax(-1) - x.mean(-1)), "result"),
    "max score": (edited(score=lambda self, x, n: x.amax(-1)), "result"),
    "sum fill": (edited(fill=lambda self, v: v.sum(2, keepdim=True)), "result"),
    "own row as fill": (edited(fill=lambda self, v: v), "result"),
    "dropout": (edited(weights=lambda self, x: self.dropout(x.softmax(-1))), "in training mode"),
    "soft cap": (edited(weights=lambda self, x: x.clamp(max=30).softmax(-1)), "on large inputs"),
    "detached": (edited(weights=lambda self, x: x.detach().softmax(-1)), "gradient"),
    "one draw": (edited(draw=lambda self, q, k: ProbAttention.draw(self, 1, k)), "result"),
    "extra draw": (edited(draw=draw_twice), "random numbers"),
    "numpy draw": (edited(draw=draw_elsewhere), "result"),
    "stores scores": (edited(score=keep_scores), "keeps state"),
    "logs": (edited(__init__=with_history, weights=remember), "keeps state"),
    "idle gate": (edited(__init__=with_gate), "tensor of its own, gate"),
    "renamed factor": (edited(__init__=without_factor), "lacks the attributes"),
    "no map slot": (edited(forward=lambda self, q, k, v, m: self.attend(q, k, v)[:1]), "result"),
    "broken": (edited(fill=lambda self, v: 1 / 0), "ZeroDivisionError"),
}


@pytest.mark.parametrize(("masked", "factor"), [(False, 1), (True, 5), (False, 12)])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_left_alone_with_the_reason(edit, masked, factor):
    kind, reason = EDITS[edit]
    model = nn.ModuleList([kind(masked, factor), ProbAttention(masked, 1)]).eval()
    before = repr(vars(model[0]))
    report = swap(model)
    assert list(report.replaced) == ["1"]
    assert reason in report.left["0"]
    assert type(model[0]) is kind
    assert repr(vars(model[0])) == before


def test_a_faithful_copy_is_swapped_whatever_it_and_its_arguments_are_called(kernel_calls):
    class Sparse(ProbAttention):
        def forward(self, a, b, c, mask=None):
            return super().forward(a, b, c, mask)

    layer = Sparse(False, 2)
    expected = seeded(layer, *HEADS)
    swap(layer)
    torch.testing.assert_close(seeded(layer, HEADS[0], c=HEADS[2], b=HEADS[1]), expected)
    assert len(kernel_calls) == 1


@pytest.mark.parametrize(
    "weight",
    [
        lambda mask: 1 if mask is None else mask,
        lambda mask: 1 if mask is None else 2,
        lambda mask: mask if isinstance(mask, torch.Tensor) else 1,
        lambda mask: mask if torch.is_tensor(mask) else 1,
        lambda mask: 2 if hasattr(mask, "shape") else 1,
        lambda mask: 2 if mask else 1,
    ],
)
def test_a_copy_that_uses_its_mask_keeps_the_calls_that_give_one(weight, kernel_calls):
    def forward(self, q, k, v, mask):
        return ProbAttention.forward(self, q, k, v * weight(mask), None)

    layer = edited(forward=forward)(False, 2)
    twin = swapped(layer)
    for mask in (None, torch.tensor(3.0)):
        torch.testing.assert_close(seeded(twin, *HEADS, mask), seeded(layer, *HEADS, mask))
        assert len(kernel_calls) == 1


def test_a_forward_that_another_tool_has_wrapped_is_left_alone():
    layer = ProbAttention()
    layer.forward = layer.forward
    with pytest.raises(ValueError, match="another tool has wrapped it"):
        swap(layer)


def test_every_random_state_is_untouched():
    def draws(probe):
        model = nn.ModuleList([EDITS["numpy draw"][0](), published(), nn.MultiheadAttention(8, 2)])
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        if probe:
            swap(model, sparsify=True)
        return random.random(), np.random.rand(), torch.rand(()), torch.initial_seed()

    assert draws(probe=True) == draws(probe=False)


def test_a_half_precision_default_does_not_matter_and_is_kept():
    def fill(self, v):
        return ProbAttention.fill(self, v) * torch.tensor(0.1).double() * 10

    layer = edited(fill=fill)()
    torch.set_default_dtype(torch.float16)
    try:
        assert swap(layer).replaced
        assert torch.get_default_dtype() == torch.float16
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "meta": lambda: torch.device("meta"),
    "plain": nullcontext,
}


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_modes_and_the_models_dtype_do_not_matter(mode):
    with MODES[mode]():
        model = nn.ModuleList([published(), nn.MultiheadAttention(8, 2)]).half()
        report = swap(model, sparsify=True)
    assert (len(report.replaced), len(report.sparsified)) == (2, 1)
    assert {x.dtype for x in model.parameters()} == {torch.float16}
