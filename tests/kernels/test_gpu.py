"""What only a real GPU shows: full-size grids, streams, graphs, TF32 and 64-bit offsets."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

from informer_fast import probsparse_attention
from tests.kernels import oracle
from tests.kernels.oracle import Case
from tests.kernels.targets import ALL_DTYPES, Target

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("backend", ["triton", "cuda"]),
]

# A block for each head, and heads split among blocks.
SHAPES = {"whole": (32, 512), "split": (2, 2048)}
shapes = pytest.mark.parametrize("shape", SHAPES)


def full_size(shape, **fields):
    batch, length = SHAPES[shape]
    return Case(length, qk_dim=64, batch=batch, heads=8, layout="by_position", **fields)


@shapes
@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
@pytest.mark.parametrize("mode", ["plain", "masked", "per_query"])
@pytest.mark.usefixtures("poisoned")
def test_a_full_card_is_right_and_repeats(backend, shape, dtype, mode):
    case = full_size(
        shape,
        sample=(SHAPES[shape][1], 35) if mode == "per_query" else None,
        options={"masked": True, "dropout_p": 0.1} if mode == "masked" else {},
    )
    tensors, arguments = case.tensors(dtype, "cuda"), case.arguments()
    oracle.check(Target(backend, "cuda"), tensors, **arguments)
    _, first = oracle.run(backend, *tensors, **arguments)
    for _ in range(20):
        assert all(map(torch.equal, first, oracle.run(backend, *tensors, **arguments)[1]))


@shapes
def test_each_graph_replay_draws_a_fresh_sample(backend, shape):
    tensors = full_size(shape).tensors(torch.bfloat16, "cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        oracle.run(backend, *tensors)
    with torch.cuda.graph(graph, stream=stream):
        selected, results = oracle.run(backend, *tensors)
    selections = []
    for _ in range(2):
        graph.replay()
        oracle.check_values(results, selected, tensors)
        selections.append(selected.clone())
    assert not torch.equal(*selections)


def test_a_first_call_can_be_captured(backend):
    tensors = Case(777, qk_dim=32, heads=3).tensors(torch.float16, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        selected, results = oracle.run(backend, *tensors)
    graph.replay()
    oracle.check_values(results, selected, tensors)


@shapes
@pytest.mark.parametrize("mode", ["plain", "per_query", "padded"])
def test_the_host_never_waits(backend, shape, mode):
    batch, length = SHAPES[shape]
    tensors = full_size(shape).tensors(torch.bfloat16, "cuda")
    arguments = {
        "plain": {},
        "per_query": {"sample_index": torch.randint(length, (length, 9), device="cuda")},
        "padded": {"key_padding_mask": torch.rand(batch, length, device="cuda") < 0.2},
    }[mode]
    oracle.run(backend, *tensors, **arguments)
    torch.cuda._sleep(2 * 10**9)  # about a second
    slept = torch.cuda.current_stream().record_event()
    oracle.run(backend, *tensors, **arguments)
    assert not slept.query()


def test_one_launch_each_way(backend):
    q, k, v, grad_out = full_size("whole").tensors(torch.bfloat16, "cuda")
    leaves = [x.requires_grad_() for x in (q, k, v)]
    oracle.run(backend, q, k, v, grad_out)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.autograd.grad(probsparse_attention(*leaves, backend=backend), leaves, grad_out)
        torch.cuda.synchronize()
    on_device = [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]
    assert len(on_device) == 2


@shapes
def test_follows_the_current_stream(backend, shape):
    q, k, v, grad_out = full_size(shape).tensors(torch.bfloat16, "cuda")
    _, expected = oracle.run(backend, q, k, v, grad_out, seed=1)
    late_v = torch.zeros_like(v)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        _, results = oracle.run(backend, q, k, late_v.copy_(v), grad_out, seed=1)
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected))


def test_runs_from_a_thread_that_has_not_used_the_gpu(backend):
    q, k, v, _ = Case(97).tensors(torch.float32, "cuda")
    outs = []

    def attend():
        outs.append(probsparse_attention(q, k, v, seed=1, backend=backend))

    attend()
    thread = threading.Thread(target=attend)
    thread.start()
    thread.join()
    assert torch.equal(*outs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_follows_the_tensors_device(backend):
    oracle.check_case(Target(backend, "cuda:1"), Case(97), torch.float32)
    assert torch.cuda.current_device() == 0


def test_tf32_is_used_only_when_allowed(backend):
    tensors = Case(200, qk_dim=64, options={"masked": True}).tensors(torch.float32, "cuda")
    arguments = {"seed": 1, "masked": True}
    torch.set_float32_matmul_precision("high")
    try:
        selected, coarse = oracle.run(backend, *tensors, **arguments)
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = oracle.plain(torch.float64, selected, tensors, **arguments)
    for got, want in zip(coarse, exact, strict=True):
        assert 1e-5 < (got - want).abs().max() < 1e-2
    is_fill = torch.ones_like(coarse[0], dtype=torch.bool).scatter_(
        2, selected[..., None].expand(-1, -1, -1, 64), False
    )
    assert (coarse[0] - exact[0])[is_fill].abs().max() < 1e-4
    oracle.check(Target(backend, "cuda"), tensors, **arguments)


def test_offsets_past_32_bits(backend):
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB")
    tensors = Case(70, qk_dim=64, batch=2).tensors(torch.bfloat16, "cuda")
    buffer = torch.empty(2**32 + 2**20, dtype=torch.bfloat16, device="cuda")
    for strides in ((2**32, 8192, 64, 1), (128, 64, 2**32 // 69 // 64 * 64, 1)):
        spread = [
            buffer.as_strided(x.shape, strides, 16384 * i).copy_(x) for i, x in enumerate(tensors)
        ]
        oracle.check(Target(backend, "cuda"), spread, seed=1)


@pytest.mark.parametrize("index", [-1, 97])
def test_an_index_out_of_range_asserts_on_the_device(backend, index):
    program = (
        "import torch, informer_fast\n"
        "x = torch.randn(1, 2, 97, 16, device='cuda')\n"
        f"index = torch.tensor([3, {index}], device='cuda')\n"
        f"informer_fast.probsparse_attention(x, x, x, sample_index=index, backend='{backend}')\n"
        "torch.cuda.synchronize()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert "device-side assert" in result.stderr
