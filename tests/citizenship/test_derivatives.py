"""Each transform gives the right value, or an error that names the way out; never a silent zero."""

from functools import cache

import pytest
import torch
from torch.testing import assert_close

from informer_fast import InformerStack, probsparse_attention, swap
from tests.citizenship.transforms import OF_A_RECORDED_PASS, TRANSFORMS, dual_numbers
from tests.integrations import stand_ins
from tests.model.small import small_inputs, small_model

# torch warns when vmap falls back on a loop.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")

PADDING = torch.tensor([[0, 1, 0, 0, 1, 0, 0], [1] * 7, [1, 1, 1, 1, 0, 1, 0]]).bool()
CALLS = {
    "plain": {},
    "running sum": {"masked": True, "dropout_p": 0.3},
    "running mean": {"masked": True, "masked_fill": "mean", "key_padding_mask": PADDING},
    "padded": {
        "key_padding_mask": PADDING,
        "query_padding_mask": PADDING.flip(0),
        "dropout_p": 0.3,
    },
    "per query": {"sample_index": torch.arange(21).view(7, 3) % 5},
}


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def operator(call, backend="auto"):
    return lambda qkv: probsparse_attention(*qkv, seed=1, n_top=3, backend=backend, **CALLS[call])


@pytest.mark.parametrize("call", CALLS)
def test_the_reference_passes_gradcheck_and_gradgradcheck(call):
    check = operator(call, "reference"), random(3, 3, 1, 7, 2).requires_grad_()
    batched = {"check_batched_grad": True}
    forward = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(*check, **batched, **forward)
    assert torch.autograd.gradgradcheck(*check, **batched, check_fwd_over_rev=True, fast_mode=True)


def model(padded=False, **options):
    def build(dtype):
        network = small_model(**{"e_layers": 2, "d_layers": 1} | options).to(dtype).eval()
        x, *others = (x.to(dtype) for x in small_inputs(seq_len=20, dec_len=16))
        mask = torch.arange(20) % torch.tensor([[3], [7]]) == 1 if padded else None
        return lambda x: network(x, *others, mask), x

    return build


def swapped(dtype):
    host = stand_ins.library(output_attention=True).to(dtype).eval()
    swap(host, sampling="shared")
    return lambda x: host(*x), random(2, 2, 20, 16).to(dtype)


def swapped_transformers(dtype):
    pytest.importorskip("transformers")
    from tests.integrations.test_transformers import informer

    host = informer().model.encoder.layers[0].to(dtype)
    swap(host, sampling="shared")
    return lambda x: host.self_attn(x)[0], random(2, 20, 16).to(dtype)


SUBJECTS = {
    **{x: lambda dtype, x=x: (operator(x), random(3, 3, 2, 7, 4).to(dtype)) for x in CALLS},
    "swapped": swapped,
    "swapped transformers": swapped_transformers,
    "fused": model(),
    "unfused": model(fused=False),
    "unfused exact": model(fused=False, attn="full"),
    "unfused padded stack": model(True, kind=InformerStack, e_layers=(2, 1), fused=False),
}


@cache
def subject_in(dtype, name):
    return SUBJECTS[name](dtype)


@cache
def answer(name, plain_way):
    return plain_way(*subject_in(torch.float64, name)).detach()


def assert_right(got, expected):
    assert expected.any()
    assert_close(got.cpu().double(), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_transform_is_right_or_names_the_way_out(name, transform):
    run, plain_way = TRANSFORMS[transform]
    if name == "fused" and transform in OF_A_RECORDED_PASS:
        with pytest.raises(RuntimeError, match="pass fused=False"):
            run(*subject_in(torch.float32, name))
    else:
        assert_right(run(*subject_in(torch.float32, name)), answer(name, plain_way))


@pytest.mark.parametrize("call", ["running sum", "padded"])
def test_every_backend_s_transforms_agree(target, call):
    x = random(3, 3, 2, 7, 4).float().to(target.device)
    options = {k: v.to(x.device) if torch.is_tensor(v) else v for k, v in CALLS[call].items()}
    for run, plain_way in TRANSFORMS.values():
        got = run(
            lambda qkv: probsparse_attention(*qkv, seed=1, n_top=3, backend=target.name, **options),
            x,
        )
        assert_right(got, answer(call, plain_way))


def test_the_tangent_of_a_constant_shift_in_v_is_that_shift():
    q, k, v = random(3, 1, 2, 64, 8).float()
    ones = torch.ones_like(v)
    _, tangent = torch.func.jvp(lambda v: probsparse_attention(q, k, v, seed=0), (v,), (ones,))
    assert_close(tangent, ones)


@pytest.mark.parametrize("sampling", ["shared", "published"])
def test_per_sample_gradients_of_the_weights_draw_their_own_randomness(sampling):
    network = small_model(dropout=0.1, distil=False, e_layers=1, d_layers=1, sampling=sampling)
    twice = [x.expand(2, *x.shape) for x in small_inputs(batch=1)]

    def loss(weights, *inputs):
        return torch.func.functional_call(network, weights, inputs).square().mean()

    per_sample = torch.vmap(torch.func.grad(loss), (None, 0, 0, 0, 0), randomness="different")
    first, second = per_sample(dict(network.named_parameters()), *twice)["projection.weight"]
    assert not torch.equal(first, second)
    assert torch.cosine_similarity(first.flatten(), second.flatten(), dim=0) > 0.5


def test_a_recorded_program_has_a_second_derivative_and_refuses_forward_mode():
    class Attention(torch.nn.Module):
        def forward(self, qkv):
            return operator("running sum")(qkv)

    _, x = subject_in(torch.float32, "running sum")
    program = torch.export.export(Attention(), (x,)).module()
    run, plain_way = TRANSFORMS["vectorized hessian"]
    assert_right(run(program, x), answer("running sum", plain_way))
    for forward_mode in (dual_numbers, TRANSFORMS["jvp"][0]):
        with pytest.raises(RuntimeError, match="no forward-mode derivative in a traced"):
            forward_mode(program, x)


@pytest.mark.parametrize("transform", ["jvp", "per-sample gradients"])
def test_a_transform_compiles(transform):
    (run, plain_way), (f, x) = TRANSFORMS[transform], subject_in(torch.float32, "plain")
    compiled = torch.compile(lambda x: run(f, x), fullgraph=True, backend="aot_eager")
    assert_right(compiled(x), answer("plain", plain_way))
