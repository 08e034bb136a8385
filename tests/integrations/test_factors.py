"""`adapt_factors`, on our own model and on swapped ones."""

import copy
import pickle

import pytest
import torch
from torch import nn

from informer_fast import Informer, adapt_factors, swap, unswap
from tests.integrations.parity import randn, swapped
from tests.integrations.stand_ins import FullAttention, published

X = randn(2, 200, 16)
BATCH = X, randn(2, 200, 4), X[:, :100], randn(2, 100, 4)


def informer(**options):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "n_heads": 2, "e_layers": 2, "d_layers": 1, "d_ff": 16}
    return Informer(16, 16, 16, 200, 76, 24, embed="timeF", **sizes, **options).eval()


def encoder():
    """Its first layer attends evenly, which ProbSparse gets right, and its second sharply."""
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(16, 2, 16, batch_first=True) for _ in range(2)]
    for layer, size in zip(layers, (0.01, 5), strict=True):
        layer.self_attn.in_proj_weight.data[:32] *= size
    return nn.Sequential(*layers).eval()


def error(out, exact):
    return ((out - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("sampling", ["shared", "published"])
def test_an_informer_stays_within_the_error_of_exact_attention(sampling):
    model, exact = informer(sampling=sampling), informer(attn="full")
    factors, reached = adapt_factors(model, lambda x: x(*BATCH), max_error=0.05)
    torch.manual_seed(0)
    assert 0 < reached <= 0.05
    assert error(model(*BATCH), exact(*BATCH)) == pytest.approx(reached, rel=1e-3)
    assert len(factors) == 3
    assert factors["decoder.layers.0.self_attention.inner_attention"] is None


def test_each_layer_gets_its_own_and_an_exact_one_is_the_hosts(kernel_calls, recwarn):
    model = swapped(encoder(), sparsify=True)
    factors, reached = adapt_factors(model, lambda x: x(X), max_error=0.01)
    assert factors == {"0.self_attn": 1, "1.self_attn": None}
    assert not swap(model, sparsify=True).sparsified  # which keeps them
    model = pickle.loads(pickle.dumps(model))
    kernel_calls.clear()
    for _ in range(4):
        assert error(model(X), encoder()(X)) == pytest.approx(reached, rel=1e-2)
    assert len(kernel_calls) == 4
    assert not recwarn


def test_it_can_be_called_again_during_training():
    model = swapped(encoder(), sparsify=True).train()
    state = torch.get_rng_state()
    assert set(adapt_factors(model, lambda x: x(X), 0).factors.values()) == {None}
    assert set(adapt_factors(model, lambda x: x(X), 9).factors.values()) == {1}
    assert all(x.training for x in model.modules())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("options", [{}, {"self_kind": FullAttention}])
def test_the_factors_move_to_another_copy_and_unswap_drops_them(options):
    host = published(**options).eval()
    model, other = (swapped(host, sampling="shared", sparsify=True) for _ in range(2))
    adapted = adapt_factors(model, lambda x: x(X, X), 0.1)
    assert 1 in adapted.factors.values()
    adapted.apply_to(other)
    assert torch.equal(other(X, X), model(X, X))
    with pytest.raises(ValueError, match="swap it first"):
        adapted.apply_to(host)
    unswap(model)
    assert getattr(model.attention.inner_attention, "factor", 2) == 2


def test_a_layer_that_the_example_does_not_run_is_left_as_it_is():
    model = swapped(encoder(), sparsify=True, factor=3)
    expected = model[1](X)
    assert list(adapt_factors(model, lambda x: x[0](X)).factors) == ["0.self_attn"]
    assert torch.equal(model[1](X), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda x: x(*BATCH), -1), "max_error"),
        ((lambda x: x(*BATCH), torch.nan), "max_error"),
        ((lambda x: X,), "runs none"),
        ((lambda x: None,), "must return"),
    ],
)
def test_bad_input_is_an_error_and_changes_nothing(arguments, message):
    model = informer()
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        adapt_factors(model, *arguments)
    assert repr(model) == repr(before)


def test_a_model_that_was_not_swapped_is_an_error():
    with pytest.raises(ValueError, match="call swap first"):
        adapt_factors(encoder(), lambda x: x(X))
