"""`capture` gives what calling the step would, or says what to change.

Tests that take `device` run on a GPU, and on the CPU with a stand-in for torch.cuda's graphs.
"""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import StepLR
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

from informer_fast import capture, graphs, probsparse_attention
from informer_fast.kernels import sampler, torch_private
from tests.model.small import needs_cuda, small_inputs, small_model

GPU = torch.device("cuda", 0)


class StandInGraph(TorchDispatchMode):
    """Keeps operators with their Python values and their tensors' memory, but no tensor object."""

    def __init__(self):
        super().__init__()
        self.operators, self.contents, self.is_broken = [], {}, False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            self.is_broken = True
            raise RuntimeError("operation not permitted when stream is capturing")
        if operator.namespace == "profiler":
            return operator(*args)
        inputs = tree_map_only(torch.Tensor, lambda x: x.data, (args, kwargs or {}))
        self.remember(inputs, lambda memory: memory.clone())
        result = operator(*args, **kwargs or {})
        self.remember(result, lambda memory: memory.clone().fill_(255))  # NaN
        if not operator.is_view:
            outputs = tree_map_only(torch.Tensor, lambda x: x.data, result)
            self.operators.append((operator, inputs, outputs))
        return result

    def remember(self, nest, content):
        for x in filter(torch.is_tensor, tree_leaves(nest)):
            if (memory := x.untyped_storage()).data_ptr() not in self.contents:
                self.contents[memory.data_ptr()] = memory, content(memory)

    def undo(self):
        for memory, content in self.contents.values():
            memory.copy_(content)

    def replay(self):
        assert not torch.cuda.is_current_stream_capturing()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, (args, kwargs), outputs in self.operators:
                results = tree_leaves(operator(*args, **kwargs))
                for output, result in zip(tree_leaves(outputs), results, strict=True):
                    if output is not None:
                        output.copy_(result)


class StandInCuda:
    """As in torch 2.11, a broken recording leaves the stream, allocator and generator stuck."""

    def __init__(self):
        self.waits, self.open_pools = [], set()
        self.current = self.default = self.Stream(None)
        self.is_recording = self.generator_is_recording = False

    def Stream(self, device):
        stream = SimpleNamespace(device=device or torch.device("cpu"), identity=object())
        stream.wait_stream = lambda other: self.waits.append((stream, other))
        return stream

    def close_pool(self, device, pool):
        if pool not in self.open_pools:
            raise RuntimeError("not currently recording to mempool_id")
        self.open_pools.remove(pool)

    @contextmanager
    def stream(self, stream):
        previous, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = previous

    @contextmanager
    def graph(self, graph, pool=None, stream=None, capture_error_mode="global"):
        assert stream is not self.default
        assert not torch.is_inference_mode_enabled()
        previous, self.current, random_state = self.current, stream, torch.get_rng_state()
        self.is_recording = self.generator_is_recording = True
        self.open_pools.add(pool)
        try:
            with graph:
                yield
        finally:
            graph.undo()
            torch.set_rng_state(random_state)
            self.is_recording = False
            if graph.is_broken:
                raise RuntimeError("operation failed due to a previous error during capture")
            self.current, self.generator_is_recording = previous, False
            self.open_pools.remove(pool)


@pytest.fixture
def stand_in(monkeypatch):
    """Tensors seem to be on a GPU, but for those with an `on_host` attribute."""
    cuda = StandInCuda()
    for name, value in {
        "CUDAGraph": StandInGraph,
        "Stream": cuda.Stream,
        "stream": cuda.stream,
        "graph": cuda.graph,
        "graph_pool_handle": object,
        "current_stream": lambda device: cuda.current,
        "is_current_stream_capturing": lambda: cuda.is_recording,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch_private, "end_allocating_to_pool", cuda.close_pool)
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: not hasattr(x, "on_host")))
    return cuda


@pytest.fixture(params=["stand_in", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    if request.param == "cuda":
        return GPU
    request.getfixturevalue("stand_in")
    return torch.device("cpu")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(graphs, "_CALLS_BEFORE_REPLACING", 4)
    gc.freeze()  # each recording would go through all that earlier tests left
    yield
    gc.unfreeze()


def on_host(tensor):
    tensor.on_host = True
    return tensor


class Loop:
    """A user's model and optimiser."""

    def __init__(self, device, rate=None):
        torch.manual_seed(0)
        self.device = device
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 1))
        self.model.to(device)
        self.new_optimizer(torch.tensor(0.05, device=device) if rate is None else rate)

    def new_optimizer(self, rate):
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), rate, fused=True, capturable=True
        )

    def batch(self, rows=16):
        return torch.randn(rows, 4, device=self.device)

    def weights_and_gradients(self):
        return deepcopy([(x.detach(), x.grad) for x in self.model.parameters()])

    def backward(self, x):
        loss = (self.model(x) - 1).square().mean()
        loss.backward()
        return loss

    def step(self, x):
        self.optimizer.zero_grad()
        loss = self.backward(x)
        self.optimizer.step()
        return loss


def replays_matching_eager(device, step=Loop.step, between=None, rows=(16,) * 12):
    """Compares results, gradients and weights, and says which calls replayed, as "...RR."."""

    def run(wrap):
        loop, trace, replays = Loop(device), [], [0]
        wrapped = wrap(partial(step, loop))
        for i, count in enumerate(rows):
            if between:
                between(loop, i)
            result = wrapped(loop.batch(count))
            trace.append((result, loop.weights_and_gradients()))
            replays.append(getattr(wrapped, "replays", 0))
        return trace, "".join(".R"[gain] for gain in np.diff(replays))

    (found, pattern), (expected, _) = run(capture), run(lambda step: step)
    assert_close(found, expected)
    return pattern


@pytest.mark.parametrize(
    ("rows", "pattern"),
    [
        ([16] * 5 + [3] + [16] * 2, "...RR.RR"),
        ([3] + [16] * 5, "....RR"),
        ([3] * 4 + [16] * 6 + [3], "...R....RR."),
        ([3, 16] * 4, "........"),
    ],
)
def test_the_usual_shape_replays_and_others_run_eagerly(device, rows, pattern):
    assert replays_matching_eager(device, rows=rows) == pattern


def load_optimizer_state(loop):
    loop.optimizer.load_state_dict(deepcopy(loop.optimizer.state_dict()))


def move_weight(loop):
    loop.model[0].weight.data = loop.model[0].weight.data * 2


CHANGES = {
    "eval": lambda loop: loop.model.eval(),
    "dropout rate": lambda loop: setattr(loop.model[1], "p", 0.6),
    "frozen layer": lambda loop: loop.model[0].requires_grad_(False),
    "moved weight": move_weight,
    "number as rate": lambda loop: loop.optimizer.param_groups[0].update(lr=0.01),
    "betas": lambda loop: loop.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    "loaded optimiser": load_optimizer_state,
    "new optimiser": lambda loop: loop.new_optimizer(0.01),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_that_the_graph_froze_runs_eagerly_and_is_then_recorded(device, change):
    pattern = replays_matching_eager(device, between=lambda loop, i: i == 5 and change(loop))
    assert pattern == "...RR....RRR"


def test_a_change_that_is_undone_keeps_the_graph(device):
    pattern = replays_matching_eager(device, between=lambda loop, i: loop.model.train(i != 5))
    assert pattern == "...RR.RRRRRR"


def test_optimiser_state_that_the_recording_creates_is_not_reset_by_replays(device):
    def renew(loop, i):
        if i == 3:
            loop.new_optimizer(0.01)

    assert replays_matching_eager(device, between=renew) == "...R....RRRR"


def test_changes_in_place_and_reseeding_reach_the_replays(device):
    def change(loop, i):
        loop.optimizer.param_groups[0]["lr"].fill_(0.1 / (i + 1))
        loop.model.load_state_dict({k: 0.9 * x for k, x in loop.model.state_dict().items()})
        torch.manual_seed(i // 2)

    assert replays_matching_eager(device, between=change) == "...RRRRRRRRR"


@pytest.mark.parametrize("host_tensor", [False, True])
def test_a_rate_that_changes_on_the_host_is_obeyed_with_a_warning(device, host_tensor, monkeypatch):
    def change(loop, i):
        if i == 0:
            loop.new_optimizer(on_host(torch.tensor(0.05)) if host_tensor else 0.05)
        loop.optimizer.param_groups[0]["lr"] *= 0.9

    monkeypatch.setattr(graphs, "_EAGER_CALLS_BEFORE_WARNING", 8)
    with pytest.warns(RuntimeWarning, match="optimiser's settings.*learning rate"):
        assert replays_matching_eager(device, between=change) == "...R........"


def zeroing_last(loop, x):
    loop.backward(x)
    loop.optimizer.step()
    loop.optimizer.zero_grad()


def zeroing_in_place(loop, x):
    loop.optimizer.zero_grad(set_to_none=False)
    loop.backward(x)
    loop.optimizer.step()


def scaling_the_loss(loop, x):
    if not hasattr(loop, "scaler"):
        loop.scaler = torch.amp.GradScaler(x.device.type, growth_interval=2)
    loop.optimizer.zero_grad()
    loop.scaler.scale(loop.model(x).square().mean()).backward()
    loop.scaler.step(loop.optimizer)
    loop.scaler.update()
    return loop.scaler.scale(torch.ones((), device=x.device))


@pytest.mark.parametrize("step", [zeroing_last, zeroing_in_place, scaling_the_loss])
def test_other_ways_to_write_a_step(device, step):
    assert replays_matching_eager(device, step, rows=[16] * 5 + [3, 16, 16]) == "...RR.RR"


@pytest.mark.parametrize(("period", "pattern"), [(3, "...R..R..R.."), (4, "...R........")])
def test_gradients_accumulate_across_calls(device, period, pattern):
    def update(loop, i):
        if i % period == 0:
            loop.optimizer.step()
            loop.optimizer.zero_grad()

    assert replays_matching_eager(device, Loop.backward, update) == pattern


def test_inference_follows_a_model_in_training(device):
    loop = Loop(device)
    infer = capture(torch.no_grad()(loop.model.eval()))
    for _ in range(7):
        loop.step(loop.batch())
        x = loop.batch()
        assert_close(infer(x), loop.model(x))
    assert infer.replays == 4


def test_a_buffer_that_the_step_replaces_is_never_read_stale(device):
    module = nn.Module()
    module.register_buffer("total", torch.zeros((), device=device))

    @capture
    def add(x):
        module.total = module.total + x
        return module.total

    assert [int(add(torch.ones((), device=device))) for _ in range(12)] == list(range(1, 13))
    assert add.replays == 2


def test_each_call_runs_once_and_its_nest_is_the_caller_s(device):
    total = torch.zeros(2, device=device)

    @capture
    def step(batch, *, scale):
        return {"total": total.add_(batch["x"] * scale), "rest": (batch["x"], None)}

    scales = [1, 1, 1, 1, 1, 10, 1]
    results = [
        step({"x": torch.full((2,), float(i), device=device)}, scale=scale)
        for i, scale in enumerate(scales)
    ]
    assert [int(x["total"][0]) for x in results] == [0, 1, 3, 6, 10, 60, 66]
    assert [(int(x["rest"][0][0]), x["rest"][1]) for x in results] == [(i, None) for i in range(7)]
    assert (step.replays, step.eager_calls) == (3, 4)


@pytest.mark.parametrize(
    "vary",
    [
        lambda x: (x.double(), 2),
        lambda x: (x.T, 2),
        lambda x: (x, 2.0),
        lambda x: (x, on_host(torch.tensor(3))),
        lambda x: (x, np.float64(3)),
        lambda x: (x.requires_grad_(), 2),
        lambda x: (x.to_sparse(), 2),
    ],
    ids=["dtype", "strides", "number type", "host tensor", "object", "needs grad", "sparse"],
)
def test_other_arguments_run_eagerly(device, vary):
    step = capture(torch.mul)
    for _ in range(4):
        step(torch.randn(3, 3, device=device), 2)
    arguments = vary(torch.randn(3, 3, device=device))
    assert_close(step(*arguments), torch.mul(*arguments))
    assert (step.replays, step.eager_calls) == (1, 4)


def test_an_argument_gets_its_gradient(device):
    step = capture(lambda x: x.square().sum().backward())
    for _ in range(6):
        step(x := torch.randn(3, device=device, requires_grad=True))
        assert_close(x.grad, 2 * x)


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "autocast"])
@pytest.mark.parametrize("records_in_it", [False, True])
def test_a_graph_serves_only_the_mode_it_was_recorded_in(device, mode, records_in_it):
    enter = getattr(torch, mode)
    contexts = [nullcontext, partial(enter, device.type) if mode == "autocast" else enter]
    recorded, other = contexts[::-1] if records_in_it else contexts
    model = Loop(device).model.eval()

    def infer(x):
        return model(x) + torch.is_grad_enabled() + 2 * torch.is_inference_mode_enabled()

    step = capture(infer)
    for context in [recorded] * 5 + [other, recorded]:
        with context():
            x = torch.randn(2, 4, device=device)
            assert_close(step(x), infer(x))
    assert (step.replays, step.eager_calls) == (3, 4)


def test_two_streams_never_share_the_graph_s_buffers(device):
    step, x = capture(torch.sin), torch.ones(1, device=device)
    for _ in range(4):
        step(x)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        step(x)
    assert (step.replays, step.eager_calls) == (1, 4)


def test_an_enclosing_autocast_s_cached_weights_are_not_recorded(device):
    model = Loop(device).model.eval()
    step, x = capture(model), torch.randn(2, 4, device=device)
    for _ in range(6):
        model[0].weight.data.mul_(-2)
        with torch.autocast(device.type):
            expected = model(x)
            assert_close(step(x), expected)
    assert step.replays == 3


def count_on_host(loop, x):
    state = loop.optimizer.state[loop.model[0].weight]
    state["count"] = state.get("count", 0) + 1


MISTAKES = {
    r"\.item\(\)": lambda loop, x: x.sum().item(),
    "edit a clone": lambda loop, x: x[:2].zero_(),
    "steps a scheduler": lambda loop, x: loop.scheduler.step(),
    "counts on the host": count_on_host,
    "random numbers on the host": lambda loop, x: random.random(),
    "draw them on the GPU": lambda loop, x: np.random.beta(1, 1),
}


@pytest.mark.parametrize(("message", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_what_a_replay_cannot_repeat_is_refused_and_leaves_no_damage(device, message, mistake):
    loop, mistakes = Loop(device, rate=0.05), [mistake]
    loop.scheduler = StepLR(loop.optimizer, 100)

    @capture
    def step(x):
        loss = loop.step(x.clone())
        for one in mistakes:
            one(loop, x)
        return loss

    for _ in range(3):
        step(loop.batch())
    before, stream = loop.weights_and_gradients(), torch.cuda.current_stream(device)
    with pytest.raises(RuntimeError, match=message):
        step(loop.batch())
    assert_close(loop.weights_and_gradients(), before, rtol=0, atol=0)
    assert torch.cuda.current_stream(device) == stream
    mistakes.clear()
    assert step(loop.batch()).isfinite()
    assert step.replays == 1


def test_a_result_that_is_no_tensor_is_refused(device):
    step, x = capture(lambda x: SimpleNamespace(y=x + 1)), torch.ones(1, device=device)
    for _ in range(3):
        step(x)
    with pytest.raises(TypeError, match="could not renew its SimpleNamespace"):
        step(x)


def test_a_captured_step_can_be_part_of_another(device):
    inner = capture(torch.sin)
    outer = capture(lambda x: inner(x) + inner(2 * x))
    for x in torch.randn(6, 3, device=device):
        assert_close(outer(x), x.sin() + (2 * x).sin())
    assert outer.replays == 3


def test_objects_whose_constructor_failed_are_passed_over(device):
    held_by_a_traceback = [object.__new__(kind) for kind in (nn.Linear, torch.optim.Adam, StepLR)]
    assert replays_matching_eager(device, rows=[16] * 5) == "...RR"
    del held_by_a_traceback


def test_on_a_cpu_every_call_runs_the_step_s_code():
    calls, weight = [], nn.Parameter(torch.ones(2))
    step = capture(lambda x: (calls.append(x), weight))
    results = [step(torch.ones(1))[1] for _ in range(6)]
    assert len(calls) == 6
    assert not any(x.requires_grad or x.data_ptr() == weight.data_ptr() for x in results)


def test_a_broken_recording_frees_the_allocator_and_generator(stand_in):
    with pytest.raises(RuntimeError), graphs.recording(stand_in.Stream(None)):
        torch.ones(()).item()
    assert stand_in.current is stand_in.default
    assert not stand_in.open_pools
    assert not stand_in.generator_is_recording


def test_the_two_streams_wait_for_each_other_even_if_the_step_fails(stand_in):
    def step(x):
        assert stand_in.waits == [(stand_in.current, stand_in.default)]
        raise KeyError

    with pytest.raises(KeyError):
        capture(step)(torch.ones(1))
    assert stand_in.waits[1:] == [stand_in.waits[0][::-1]]


def test_seeds_are_the_same_in_warm_ups_replays_odd_shapes_and_other_threads(stand_in, monkeypatch):
    offsets, draw_seed = [0], sampler.draw_seed
    generator = SimpleNamespace(
        get_offset=lambda: offsets[-1], set_offset=offsets.append, initial_seed=lambda: 1
    )
    monkeypatch.setattr(torch.cuda, "default_generators", [generator])
    monkeypatch.setattr(sampler, "draw_seed", lambda device: draw_seed(torch.device("cpu")))

    @capture
    def step(x):
        if len(x) == 2:
            with ThreadPoolExecutor() as thread:  # as autograd's, which takes over the stream
                return thread.submit(sampler.draw_eager_seed, GPU).result()
        if len(x) == 3:
            with torch.cuda.stream(stand_in.default):
                sampler.draw_eager_seed(GPU)  # another stream's costs no launch
        return sampler.draw_eager_seed(GPU)

    torch.manual_seed(0)
    found = [step(torch.ones(rows)) for rows in (1, 1, 1, 1, 1, 3, 2, 1)]
    torch.manual_seed(0)
    assert found == [draw_seed(torch.device("cpu")) for _ in found]
    assert step.replays == 3
    assert offsets == [0, 4]
    assert not sampler._graph_seeded_streams


@needs_cuda
@pytest.mark.parametrize("checkpointed", [False, True])
def test_cuda_samples_and_dropout_depend_on_the_seed_alone(checkpointed):
    q, k, v = (x.requires_grad_() for x in torch.randn(3, 2, 2, 96, 16, device=GPU).unbind())
    attend = partial(probsparse_attention, dropout_p=0.2)
    run = partial(checkpoint, attend, use_reentrant=False) if checkpointed else attend

    @capture
    def step(unused):
        out = run(q, k, v)
        return out, torch.autograd.grad(out.square().sum(), (q, k, v))

    results = []
    for rows in (1, 1, 1, 1, 1, 2, 1):
        torch.manual_seed(0)
        results.append(step(torch.ones(rows, device=GPU)))
    assert step.replays == 3
    assert_close(results[1:], results[:-1], rtol=0, atol=0)
    assert not torch.equal(step(torch.ones(1, device=GPU))[0], results[0][0])


@needs_cuda
def test_cuda_informer_forecasts_as_it_does_eagerly():
    model = small_model().cuda().eval()
    forecast = capture(model)
    with torch.no_grad():
        for seed in range(6):
            inputs = small_inputs("cuda", seed=seed)
            assert_close(forecast(*inputs), model(*inputs))
    assert forecast.replays == 3


@needs_cuda
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_cuda_optimiser_that_is_not_capturable_is_refused(kind):
    loop = Loop(GPU)
    loop.optimizer = kind(loop.model.parameters())
    step = capture(loop.step)
    for _ in range(3):
        step(loop.batch())
    with pytest.raises(RuntimeError, match="capturable=True"):
        step(loop.batch())


@needs_cuda
def test_cuda_results_are_ready_on_the_caller_s_stream():
    @capture
    def slow(x):
        torch.cuda._sleep(10**7)
        return x + 1

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2**20, device=GPU)
        for _ in range(6):
            x = slow(x) * 2
        assert (x == 126).all()
    assert slow.replays == 3


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_cuda_device_that_is_not_the_current_one():
    assert replays_matching_eager(torch.device("cuda", 1)) == "...RRRRRRRRR"
    assert torch.cuda.current_device() == 0
