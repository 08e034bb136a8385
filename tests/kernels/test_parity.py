"""The cases that every backend passes, written once."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from informer_fast import probsparse_attention
from informer_fast.kernels import dispatch, ops, selfcheck
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.problem import Inputs
from tests.kernels import oracle
from tests.kernels.oracle import LAYOUTS, Case
from tests.kernels.targets import ALL_DTYPES

GOLDEN = torch.load(Path(__file__).parents[1] / "golden" / "operator.pt", weights_only=True)
SUM, MEAN = {"masked": True}, {"masked": True, "masked_fill": "mean"}

CASES = {
    "usual": Case(96, qk_dim=64, batch=2, layout="by_position"),
    "usual_masked": Case(200, qk_dim=64, layout="by_position", options=SUM),
    "running_mean": Case(200, qk_dim=32, options=MEAN),
    "one_row": Case(1),
    "two_rows": Case(2, options=SUM),
    "three_rows": Case(3, options=MEAN),
    "one_key": Case(97, 1),
    "one_query": Case(1, 97),
    "one_head": Case(97, batch=3, heads=1),
    "long": Case(5001, heads=1),
    "long_masked": Case(5001, heads=1, options=SUM),
    "long_mean": Case(1100, heads=1, options=MEAN),
    "more_keys": Case(50, 700, qk_dim=10, v_dim=7),
    "more_queries": Case(700, 50, qk_dim=24, v_dim=40),
    "head_1": Case(97, qk_dim=1),
    "head_80": Case(97, qk_dim=80, heads=1, options=SUM),
    "head_128": Case(130, qk_dim=128, heads=1),
    "head_256": Case(97, qk_dim=256, heads=1),
    "wide_values": Case(97, qk_dim=8, v_dim=256, heads=1, options=SUM),
    "all_selected": Case(150, options={"factor": 100}),
    "all_selected_masked": Case(150, options={"factor": 100, "dropout_p": 0.2, **SUM}),
    "many_selected": Case(600, heads=1, options={"n_top": 70, **MEAN}),
    "one_selected": Case(97, options={"n_top": 0}),
    "scaled": Case(97, options={"scale": 1.5}),
    "negative_scale": Case(97, options={"scale": -0.3, **SUM}),
    "zero_scale": Case(97, options={"scale": 0.0, **SUM}),
    "dropout": Case(130, batch=2, options={"dropout_p": 0.3, "seed": -(2**40) - 5}),
    "dropout_of_all": Case(40, options={"dropout_p": 1.0}),
    "one_sampled_key": Case(97, sample=(1,)),
    "wide_sample": Case(97, sample=(150,)),
    "per_query": Case(97, qk_dim=64, sample=(97, 25), layout="by_position"),
    "per_query_long": Case(1100, qk_dim=32, heads=1, sample=(1100, 9), options=SUM),
    "per_query_odd": Case(33, 70, qk_dim=10, sample=(33, 71), options={"dropout_p": 0.1}),
    **{name: Case(70, batch=2, layout=name, options=SUM) for name in LAYOUTS},
}


@pytest.mark.parametrize("name", GOLDEN)
def test_published_numbers(target, name):
    case = GOLDEN[name]
    tensors = [case[key].to(target.device) for key in ("q", "k", "v", "grad_out")]
    _, results = oracle.run(target.name, *tensors, **case["kwargs"])
    for got, key in zip(results, ("out", "grad_q", "grad_k", "grad_v"), strict=True):
        atol = 2e-6 * case[key].abs().max().item()
        torch.testing.assert_close(got.cpu(), case[key], rtol=1e-5, atol=atol)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_named_case(target, name, dtype):
    oracle.check_case(target, CASES[name], dtype)


@st.composite
def cases(draw, max_head_size):
    lengths = st.sampled_from([1, 2, 3, 16, 63, 64, 65, 97, 128, 129]) | st.integers(1, 300)
    dims = st.sampled_from([d for d in (1, 10, 16, 32, 64, 80, 256) if d <= max_head_size])
    masked, q_len, n = draw(st.booleans()), draw(lengths), draw(st.integers(1, 70))
    options = {
        "masked": masked,
        "masked_fill": draw(st.sampled_from(["sum", "mean"])),
        "factor": draw(st.sampled_from([5, 1, 3, 20])),
        "dropout_p": draw(st.sampled_from([0.0, 0.0, 0.25])),
        "seed": draw(st.integers(-(2**63), 2**63 - 1)),
    }
    return Case(
        q_len,
        q_len if masked else draw(lengths),
        draw(dims),
        draw(dims),
        batch=draw(st.integers(1, 2)),
        heads=draw(st.integers(1, 3)),
        layout=draw(st.sampled_from(list(LAYOUTS))),
        sample=draw(st.sampled_from([None, (n,), (q_len, n)])),
        options=options,
    )


def test_random_cases(target):
    @settings(max_examples=target.examples)
    @given(cases(target.max_head_size), st.sampled_from(target.dtypes))
    def check(case, dtype):
        oracle.check_case(target, case, dtype)

    check()


@pytest.mark.parametrize("length", [97, 700, 4200])
def test_ties_go_to_the_lower_index(target, length):
    q, k, v, _ = Case(length).tensors(torch.float32, target.device)
    # Small integers keep every product exact, so equal rows get equal scores.
    q, k = torch.ones_like(q), k.round().abs() + 1
    q[:, :, [40, length - 1]] = 2
    _, selected = probsparse_attention(
        q, k, v, n_top=10, seed=0, return_selected=True, backend=target.name
    )
    assert selected.tolist() == [[[*range(8), 40, length - 1]] * 2]


def test_a_run_of_ties_is_cut_in_a_later_block(target):
    q, k, v, _ = Case(4200, heads=1).tensors(torch.float32, target.device)
    q, k = torch.ones_like(q), k.round().abs() + 1
    q[:, :, 2040:2060], q[:, :, [3, 4199]] = 2, 3
    _, selected = probsparse_attention(
        q, k, v, n_top=14, seed=0, return_selected=True, backend=target.name
    )
    assert selected.tolist() == [[[3, *range(2040, 2052), 4199]]]


def test_zeros_of_either_sign_tie(target):
    q, k, v, _ = Case(40, qk_dim=1).tensors(torch.float32, target.device)
    _, selected = probsparse_attention(
        q, k * 0, v, n_top=6, seed=0, return_selected=True, backend=target.name
    )
    assert selected.tolist() == [[list(range(6))] * 2]


@pytest.mark.parametrize("sample", [None, (97, 5)])
@pytest.mark.parametrize("nan", [torch.nan, -torch.nan], ids=["nan", "negative_nan"])
def test_nan_scores_rank_first(target, nan, sample):
    case = Case(97, sample=sample, options={"n_top": 3})
    q, k, v, _ = case.tensors(torch.float32, target.device)
    q[0, 0, [5, 50, 90, 96], 3] = nan
    q[0, 0, 7] *= 1e6
    out, selected = probsparse_attention(
        q, k, v, return_selected=True, backend=target.name, **case.arguments()
    )
    assert selected[0, 0].tolist() == [5, 50, 90]
    assert out[0, 0, [5, 50, 90]].isnan().all()
    assert out[0, 1].isfinite().all()


def test_large_logits_do_not_overflow(target):
    q, k, v, grad_out = Case(200).tensors(torch.float32, target.device)
    # Every logit is near -200 or +200: exp overflows or vanishes unless the maximum is removed.
    q[..., 0], k[..., 0] = 25 * q[..., 0].sign(), 32
    oracle.check(target, (q, k, v, grad_out), seed=0)


SATURATED = {
    "plain": Case(130),
    "masked": Case(130, heads=1, options={"dropout_p": 0.3, "n_top": 70, **SUM}),
    "padded": Case(70, options={"key_padding_mask": torch.arange(70)[None] % 3 == 1}),
}


def check_saturated(target, case, dtype, copies=1):
    """Logits near 1e7 give all of a row's weight to one key, or to its `copies` in equal shares."""
    oracle.skip_unless_served(target, dtype)
    q, k, v, grad_out = case.tensors(dtype, target.device)
    if copies > 1:  # quarters keep every product exact, so equal keys get equal logits
        q, k = (4 * q).round() / 4, (4 * k[:, :, : k.shape[2] // copies]).round() / 4
    tensors = 1024 * q, 2048 * k.repeat(1, 1, copies, 1), v, grad_out / 4
    arguments = {
        name: x.to(target.device) if torch.is_tensor(x) else x
        for name, x in case.arguments().items()
    }
    _, (_, grad_q, *grads) = oracle.run(target.name, *tensors, **arguments)
    _, (_, _, *exact) = oracle.run("reference", *(x.double() for x in tensors), **arguments)
    assert copies > 1 or not (grad_q.any() or grads[0].any())
    for got, want in zip(grads, exact, strict=True):
        roundings = 16 if dtype == torch.float32 else 2
        atol = roundings * torch.finfo(dtype).eps * want.abs().max().item()
        torch.testing.assert_close(got, want.to(dtype), rtol=0, atol=atol)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("name", SATURATED)
def test_a_saturated_softmax_passes_nothing_to_q_and_k(target, name, dtype):
    check_saturated(target, SATURATED[name], dtype)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_tied_keys_share_their_weight_at_any_logit(target, dtype):
    check_saturated(target, Case(150, heads=1), dtype, copies=3)


@pytest.mark.parametrize("dtype", ALL_DTYPES[1:], ids=str)
def test_a_weight_that_rounds_to_one_in_a_half_type_is_saturated(target, dtype):
    oracle.skip_unless_served(target, dtype)
    *_, v, grad_out = Case(16).tensors(dtype, target.device)
    # Each query's own key leads by 14, and large keys magnify any error in dS.
    own = torch.eye(16, dtype=dtype, device=target.device).expand_as(v)
    tensors = own * 14 / 1024, own * 1024, v, grad_out
    oracle.check(target, tensors, "cpu", seed=0, scale=1.0, n_top=16, dropout_p=0.3)


def test_both_passes_round_a_logit_alike(target):
    q, k, v, grad_out = Case(64, 1).tensors(torch.float32, target.device)
    # Neighbouring terms nearly cancel, so the order in which their low bits are added shows.
    q[..., 1::2], k[..., 1::2] = q[..., ::2] * 1.0001, k[..., ::2] * -1.0001
    _, results = oracle.run(target.name, q, k, v, grad_out, n_top=64, scale=1e12)
    torch.testing.assert_close(results[3], grad_out.sum(2, keepdim=True), rtol=0, atol=1e-4)


@pytest.mark.parametrize("padded", [False, True])
def test_the_self_check_finds_no_fault_at_large_logits(target, padded):
    device = torch.device(target.device)
    assert selfcheck.find_saturated_mismatch(target.name, device, torch.float32, padded) is None


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize(
    "mode", ["self", "masked", "mean", "cross", "keys", "queries", "dropout", "at_the_ends"]
)
def test_padding_equals_cutting_it_out(target, mode, dtype):
    oracle.skip_unless_served(target, dtype)
    q_len, k_len = (70, 150) if mode in ("cross", "keys", "queries") else (150, 150)
    head_sizes = {"masked": (64, 64), "cross": (10, 80)}.get(mode, (16, 16))
    case = Case(q_len, k_len, *head_sizes, batch=5, layout="by_position")
    tensors = case.tensors(dtype, target.device)
    generator = torch.Generator().manual_seed(0)
    shares = torch.tensor([[0.0], [0.3], [0.9], [1.0], [0.5]])
    key_mask = (torch.rand(5, k_len, generator=generator) < shares).to(target.device)
    query_mask = (torch.rand(5, q_len, generator=generator) < shares.roll(1)).to(target.device)
    if mode == "at_the_ends":
        trailing = key_mask.int().sort().values.bool()
        key_mask = torch.stack(
            [*trailing[:2], trailing[2].flip(0), trailing[3], trailing[4].roll(9)]
        )
    query_mask = key_mask if q_len == k_len else query_mask
    options = {"masked": SUM, "mean": MEAN, "dropout": {"dropout_p": 0.2}}.get(mode, {})
    masks = {"key_padding_mask": key_mask, "query_padding_mask": query_mask}
    if mode in ("masked", "mean", "keys"):
        del masks["query_padding_mask"]
    if mode == "keys":
        query_mask.fill_(False)
    if mode == "queries":
        masks.pop("key_padding_mask").fill_(False)
    for x, mask in zip(tensors, (query_mask, key_mask, key_mask, query_mask), strict=True):
        x.masked_fill_(mask[:, None, :, None], torch.nan)

    selected, results = oracle.run(target.name, *tensors, seed=3, **options, **masks)

    assert selected.shape[2] == oracle.count(q_len)
    for b in range(5):
        served = not (query_mask[b].all() or key_mask[b].all())
        queries, keys = ~query_mask[b] & served, ~key_mask[b] & served
        real_results = list(zip(results, (queries, queries, keys, keys), strict=True))
        assert all((x[b][:, ~real] == 0).all() for x, real in real_results)
        n_top = oracle.count(int(queries.sum())) if served else 0
        assert (selected[b, :, n_top:] == -1).all()
        if served:
            assert queries[selected[b, :, :n_top]].all()
            own = (queries.cumsum(0) - 1)[selected[b : b + 1, :, :n_top]]
            real_inputs = zip(tensors, (queries, keys, keys, queries), strict=True)
            alone = [x[b : b + 1, :, real] for x, real in real_inputs]
            got = [x[b : b + 1, :, real] for x, real in real_results]
            oracle.check_selection(own, *alone[:2], seed=3)
            oracle.check_values(got, own, alone, seed=3, first_head=2 * b, **options)


@pytest.mark.parametrize("options", [{}, {"dropout_p": 0.1, **SUM}], ids=["plain", "masked"])
def test_a_repeated_call_gives_the_same_bits(target, options):
    tensors = Case(600, qk_dim=32).tensors(torch.float32, target.device)
    _, first = oracle.run(target.name, *tensors, seed=5, **options)
    seed = torch.tensor(5, device=target.device)
    _, second = oracle.run(target.name, *tensors, seed=seed, **options)
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("shape", [(3,), (40, 3)])
def test_kernels_clamp_sample_indices(target, shape):
    """On a GPU a bad index is reported only after the kernel has run with it."""
    if target.name == "reference":
        pytest.skip("torch checks the reference's indices")
    q, k, v, _ = Case(40).tensors(torch.float32, target.device)
    prepared = dispatch.prepare(q, k, v, shape, Options(backend=target.name))

    def forward(*index):
        index = torch.tensor(index, device=q.device).expand(shape).contiguous()
        return prepared.forward(Inputs(q, k, v, 0, index, None))

    assert all(map(torch.equal, forward(-(2**40), 7, 2**40), forward(0, 7, 39)))


def test_kernels_clamp_extents_and_orders(target):
    """Anyone can call the registered ops, with any values."""
    if target.name == "reference":
        pytest.skip("torch checks the reference's indices")
    q, k, v, grad_out = Case(40, batch=2).tensors(torch.float32, target.device)

    def run(whole, first, last):
        extents = torch.tensor([whole, [39, 39, 20, 20]], dtype=torch.int32, device=q.device)
        orders = [[first, *range(1, 39), last], [first, *range(2, 39), last, 1]]
        order = torch.tensor(orders, device=q.device)
        shared = extents, None, 0, *Options(backend=target.name), order, order
        outputs = ops.forward_op(q, k, v, None, *shared)
        return *outputs, *ops.backward_op(grad_out, *outputs, q, k, v, *shared)

    wild = run([2**30] * 4, -(2**40) + 7, 2**40 + 7)
    assert all(map(torch.equal, wild, run([40, 40, 20, 20], 0, 39)))


@pytest.mark.parametrize("layout", ["dense", "by_position"])
def test_results_are_laid_out_like_the_inputs(target, layout):
    q, k, v, grad_out = Case(20, 30, v_dim=8, layout=layout).tensors(torch.float32, target.device)
    _, results = oracle.run(target.name, q, k, v, grad_out)
    assert [x.stride() for x in results] == [x.stride() for x in (grad_out, q, k, v)]


@pytest.mark.parametrize(("batch", "heads"), [(0, 2), (2, 0)])
def test_empty_batches(target, batch, heads):
    tensors = Case(20, batch=batch, heads=heads).tensors(torch.float32, target.device)
    selected, results = oracle.run(target.name, *tensors)
    assert selected.shape == (batch, heads, 15)
    assert [x.shape for x in results] == [x.shape for x in tensors]
