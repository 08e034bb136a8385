import math

import pytest
import torch
from torch.testing import assert_close

from informer_fast import ProbAttention, probsparse_attention
from informer_fast.model.attention import FullAttention


def heads(q_len=50, k_len=50):
    torch.manual_seed(0)
    return [torch.randn(2, length, 3, 8) for length in (q_len, k_len, k_len)]


def operator(inputs, **options):
    return probsparse_attention(*(x.transpose(1, 2) for x in inputs), **options).transpose(1, 2)


@pytest.mark.parametrize("masked", [False, True])
def test_alone_it_evaluates_with_seed_zero(masked):
    inputs = heads()
    out, weights = ProbAttention(masked, 2, 0.3).eval()(*inputs, None)
    assert weights is None
    assert out.is_contiguous()
    assert torch.equal(out, operator(inputs, masked=masked, factor=2, scale=0.3, seed=0))


@pytest.mark.parametrize("training", [False, True])
def test_published_sampling_makes_the_published_draw_and_no_other(training):
    inputs = heads(40, 70)
    layer = ProbAttention(False, 2, attention_dropout=0.9, sampling="published").train(training)
    torch.manual_seed(5)
    out, _ = layer(*inputs)
    state = torch.get_rng_state()
    torch.manual_seed(5)
    index = torch.randint(70, (40, 2 * math.ceil(math.log(70))))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(out, operator(inputs, factor=2, sample_index=index))


def test_the_map_gives_the_output():
    inputs = heads(40, 70)
    out, weights = ProbAttention(False, 2, 0.7, output_attention=True)(*inputs)
    assert_close(torch.einsum("bhqk,bkhd->bqhd", weights, inputs[2]), out)


def test_a_masked_map_is_causal_in_selected_rows_and_uniform_elsewhere():
    inputs = heads()
    out, weights = ProbAttention(True, 2, output_attention=True)(*inputs)
    selected = (weights != 1 / 50).any(-1)
    assert (selected.sum(-1) == 8).all()
    assert not weights.triu(1)[selected].any()
    assert_close((weights @ inputs[2].transpose(1, 2))[selected], out.transpose(1, 2)[selected])


@pytest.mark.parametrize("causal", [False, True])
def test_full_attention_is_the_same_with_and_without_its_map(causal):
    layer = FullAttention(causal, 0.5).eval()
    assert_close(layer(*heads(), need_map=True)[0], layer(*heads())[0])


@pytest.mark.parametrize("need_map", [False, True])
def test_full_attention_drops_weights_in_training(need_map):
    out, _ = FullAttention(False, 1.0)(*heads(), need_map=need_map)
    assert not out.any()


@pytest.mark.parametrize(
    "argument",
    [
        {"factor": 0},
        {"scale": "big"},
        {"mask_flag": "no"},
        {"attention_dropout": 2},
        {"sampling": "random"},
        {"backend": "tpu"},
    ],
)
def test_a_wrong_argument_is_named(argument):
    with pytest.raises((TypeError, ValueError), match=next(iter(argument))):
        ProbAttention(**argument)


def test_a_mask_or_a_wrong_rank_is_refused():
    q, k, v = heads()
    with pytest.raises(ValueError, match="attn_mask"):
        ProbAttention()(q, k, v, attn_mask=torch.zeros(50, 50, dtype=torch.bool))
    with pytest.raises(ValueError, match=r"keys must have shape \[B,L,H,D\]"):
        ProbAttention()(q, k[0], v)
