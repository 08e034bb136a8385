"""Cards with 101,376 bytes of shared memory a block: RTX 30 to 50, A10 and L4."""

from dataclasses import replace
from functools import partial
from itertools import product

import pytest
import torch

from informer_fast.kernels import backends, dispatch
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.cuda import Tuning
from informer_fast.kernels.problem import UnsupportedError
from tests.kernels import oracle, test_parity
from tests.kernels.cuda.host import HostKernels
from tests.kernels.cuda.targets import CAN_EMULATE, PATHS
from tests.kernels.oracle import Case
from tests.kernels.targets import Target
from tests.kernels.test_parity import MEAN, SUM

pytestmark = pytest.mark.skipif(not CAN_EMULATE, reason="the shim needs g++ on Linux")

small_card = partial(HostKernels, shared_bytes=101_376)
X = torch.empty(1, 1, 1, 1)
PLAN = dispatch.prepare(X, X, X, None, ()).plan


def refusal(plan, tuning=None):
    try:
        small_card(plan, tuning)
    except UnsupportedError as error:
        return error
    return None


@pytest.mark.parametrize(
    ("dtype", "head_size"),
    [(torch.float32, 32), (torch.float32, 64), (torch.float16, 64), (torch.bfloat16, 128)],
    ids=str,
)
def test_every_length_has_a_schedule(dtype, head_size):
    lengths = 1, 72, 96, 704, 705, 720, 2048, 2049, 8192, 100_000, 2**30
    flags = False, True
    for length, batch, masked, per_query, max_cluster in product(
        lengths, (1, 256), flags, flags, (0, 1)
    ):
        count = row_count(length, 5)
        plan = replace(PLAN, dtype=dtype, qk_dim=head_size, v_dim=head_size, batch=batch)
        plan = replace(plan, q_len=length, k_len=length, n_top=count, n_sample=count)
        plan = replace(plan, masked=masked, per_query=per_query)
        assert refusal(plan, Tuning(max_cluster=max_cluster)) is None, plan


def test_wider_float32_heads_are_refused_for_their_shape():
    error = refusal(replace(PLAN, qk_dim=65))
    assert type(error) is UnsupportedError
    assert "this GPU has 101376" in str(error)


@pytest.fixture(
    params=[("whole", "forward"), ("whole", "reverse"), ("split", "forward")], ids="-".join
)
def target(request, poisoned, monkeypatch):
    path, order = request.param
    build = partial(small_card, tuning=PATHS[path], order=order)
    monkeypatch.setitem(backends.BACKENDS, "small", build)
    return Target("small")


CASES = {
    "published_decoder": (torch.float32, Case(72, qk_dim=64, sample=(72, 25), options=SUM)),
    "many_selected": (
        torch.float32,
        Case(200, qk_dim=33, heads=1, options={"n_top": 70, "dropout_p": 0.2, **MEAN}),
    ),
    "wide_half": (torch.float16, Case(720, qk_dim=128, heads=1, sample=(720, 3), options=SUM)),
}


@pytest.mark.parametrize("name", CASES)
def test_masked_calls_are_right(target, name):
    dtype, case = CASES[name]
    oracle.check_case(target, case, dtype)


def test_a_padded_masked_call_is_right(target):
    test_parity.test_padding_equals_cutting_it_out(target, "masked", torch.float32)
