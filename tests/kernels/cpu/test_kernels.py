"""What is particular to the C++ kernels, on every instruction set."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from informer_fast import probsparse_attention
from informer_fast.kernels import ops
from informer_fast.kernels.arguments import Options
from tests.kernels import oracle
from tests.kernels.cpu.targets import targets
from tests.kernels.oracle import Case
from tests.kernels.targets import ALL_DTYPES
from tests.kernels.test_parity import check_saturated

pytestmark = pytest.mark.parametrize("target", targets(), ids=lambda t: t.name, indirect=True)

SUM, MEAN = {"masked": True}, {"masked": True, "masked_fill": "mean"}
# Long enough, and with few enough heads, to be cut into parts on three threads and on four.
SPLIT_CASES = {
    "plain": Case(2700, heads=1),
    "two_heads": Case(2100, qk_dim=10, v_dim=24, layout="by_position"),
    "masked": Case(2700, heads=1, options={"dropout_p": 0.2, **SUM}),
    "running_mean": Case(2700, options=MEAN),
    "per_query": Case(2700, heads=1, sample=(2700, 20)),
    "few_keys": Case(2700, 70, heads=1),
    "few_queries": Case(70, 2700, heads=1),
}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_on(count, target, tensors, **arguments):
    with threads(count):
        return oracle.run(target.name, *tensors, **arguments)


@pytest.mark.parametrize("name", SPLIT_CASES)
def test_thread_counts_agree_to_rounding(target, name):
    tensors, arguments = (
        SPLIT_CASES[name].tensors(torch.float32, "cpu"),
        SPLIT_CASES[name].arguments(),
    )
    selected, whole = run_on(1, target, tensors, **arguments)
    for count in (3, 4):
        also_selected, in_parts = run_on(count, target, tensors, **arguments)
        assert torch.equal(also_selected, selected)
        oracle.check_values(in_parts, selected, tensors, **arguments)
        assert all(map(torch.equal, in_parts, run_on(count, target, tensors, **arguments)[1]))
        # Parts add in another order, so equal bits would mean that no head was cut.
        assert not all(map(torch.equal, in_parts, whole))


@pytest.mark.parametrize("copies", [1, 3])
def test_a_saturated_softmax_may_be_cut_into_parts(target, copies):
    with threads(4):
        check_saturated(target, SPLIT_CASES["masked"], torch.float32, copies)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", ["plain", "few_keys"])
def test_what_the_keys_have_in_common_magnifies_no_rounding(target, name, count):
    case = SPLIT_CASES[name]
    # In quarters, every logit is exact.
    q, k, v, grad_out = ((4 * x).round() / 4 for x in case.tensors(torch.float32, "cpu"))
    tensors = q, k + 1024, v + 1024, grad_out
    selected, (_, grad_q, grad_k, _) = run_on(count, target, tensors, **case.arguments())
    exact = oracle.plain(torch.float64, selected, tensors, **case.arguments())[1]
    assert (grad_q - exact).abs().max() < 0.03 * exact.abs().max()
    assert grad_k.sum(2).abs().max() < 1e-5 * grad_k.abs().max()


@pytest.mark.parametrize("options", [{}, MEAN], ids=["plain", "masked"])
def test_padding_may_leave_parts_empty(target, options):
    tensors = Case(3300, batch=3, heads=1).tensors(torch.float32, "cpu")
    mask = torch.arange(3300) >= torch.tensor([[3000], [70], [0]])
    arguments = {"seed": 1, "key_padding_mask": mask, **options}
    whole, in_parts = (run_on(count, target, tensors, **arguments) for count in (1, 4))
    torch.testing.assert_close(in_parts, whole)


def test_python_threads_may_call_at_once(target):
    inputs = [Case(300).tensors(torch.float32, "cpu") for _ in range(4)]

    def run(seed):
        return oracle.run(target.name, *inputs[seed % 4], seed=seed)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(32)))
    torch.testing.assert_close(together, [run(seed) for seed in range(32)], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_many_heads_score_from_a_dense_copy_of_the_keys(target, dtype):
    with threads(1):
        case = Case(70, qk_dim=20, batch=3, heads=8, layout="by_position", sample=(70, 9))
        oracle.check_case(target, case, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shift", [0, 1, 2, 1025, 30000])
def test_every_half_value_converts_as_in_torch(target, dtype, shift):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(256, 1, 1, 256)
    v = torch.cat([values, values.roll(shift)], dim=2)
    q = v.new_zeros(256, 1, 2, 1)
    # Row 0 wins the tie, so row 1 holds the running sum or mean: every tie, overflow and subnormal.
    for fill, divisor in (("sum", 1), ("mean", 2)):
        out = probsparse_attention(
            q, q, v, n_top=1, masked=True, masked_fill=fill, backend=target.name
        )
        expected = (v.float().sum(2) / divisor).to(dtype)
        torch.testing.assert_close(out[:, :, 1], expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("options", [{}, SUM], ids=["mean", "running_sum"])
def test_long_sums_stay_accurate(target, options):
    q, k, v, _ = Case(20480, heads=1).tensors(torch.float32, "cpu")
    v += 1000
    out = probsparse_attention(q * 0, k, v, n_top=1, backend=target.name, **options)
    exact = v.double().sum(2) if options else v.double().mean(2)
    torch.testing.assert_close(out[:, :, -1].double(), exact, rtol=2e-6, atol=0)


@pytest.mark.parametrize("slope", [0.02, 0.5, -0.5])
def test_logits_that_drift_along_the_keys(target, slope):
    q, k, v, grad_out = Case(700).tensors(torch.float32, "cpu")
    q[..., 0], k[..., 0] = 4, slope * torch.arange(700)
    oracle.check(target, (q, k, v, grad_out), seed=0)


def test_weights_are_accurate_and_never_subnormal(target):
    # With logits 0 and x and values 0 and 1, the output is the second key's weight.
    x = torch.linspace(-120, 0, 4001)
    k = torch.tensor([0.0, 1.0]).view(1, 1, 2, 1)
    weights = probsparse_attention(x.view(1, 1, -1, 1), k, k, n_top=4001, backend=target.name)
    weights, exact = weights.flatten().double(), x.double().sigmoid()
    assert ((weights - exact).abs() <= (4e-7 - 1e-7 * x) * exact + 1e-26).all()
    assert (weights[weights > 0] > 1e-27).all()


@pytest.mark.parametrize("masked", [False, True])
def test_the_backward_op_survives_any_selection_and_extents(target, masked):
    q, k, v, grad_out = Case(200, batch=3).tensors(torch.float32, "cpu")
    options = Options(masked=masked, backend=target.name)
    extents = torch.tensor([[2**31 - 1] * 4, [70, 5, -3, -(2**31)], [-1, 9, 9, 9]]).int()
    out, selected, lse = ops.forward_op(q, k, v, None, extents, None, 0, *options)
    wild = torch.randint(-100, 300, selected.shape, generator=torch.Generator().manual_seed(0))
    wild[..., :2] = torch.tensor([2**63 - 1, -(2**63)])
    lse[:, 0] = -torch.inf  # as the logits past the last key are
    grads = ops.backward_op(grad_out, out, wild, lse, q, k, v, extents, None, 0, *options)
    assert all(not grad[1, :, 70:].any() and not grad[2].any() for grad in grads)
