"""What only a GPU can show: a step never waits for the host, and can be captured."""

import copy

import pytest
import torch
from torch.testing import assert_close

from tests.model.small import needs_cuda, small_inputs, small_model

pytestmark = needs_cuda


def warmed_up(step):
    """Kernels compile and libraries allocate on first use, which capture does not allow."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    return stream


def captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=warmed_up(step)):
        result = step()
    return graph, result


def sgd_step(model, inputs, lr):
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)

    def step():
        optimizer.zero_grad()
        out = model(*inputs)
        out.square().mean().backward()
        optimizer.step()
        return out.detach()

    return step


@pytest.mark.parametrize("embed", ["timeF", "fixed"])
def test_cuda_step_does_not_synchronise(embed):
    step = sgd_step(small_model(dropout=0.1, embed=embed).cuda(), small_inputs("cuda"), lr=0.01)
    warmed_up(step)
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert out.isfinite().all()


def test_cuda_graph_of_a_training_step_matches_eager_mode():
    # With every query selected, the two runs agree whatever they sample.
    model, inputs = small_model(factor=64).cuda(), small_inputs("cuda")
    graph, out = captured(sgd_step(model, inputs, lr=0.1))
    twin, new_inputs = copy.deepcopy(model), small_inputs("cuda", seed=1)
    for static, new in zip(inputs, new_inputs, strict=True):
        static.copy_(new)
    graph.replay()
    assert_close(out, sgd_step(twin, new_inputs, lr=0.1)())
    assert_close(model.state_dict(), twin.state_dict())


def test_cuda_graph_samples_anew_on_each_replay():
    step = sgd_step(small_model().cuda(), small_inputs("cuda"), lr=0.0)
    graph, out = captured(step)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert out.isfinite().all()
    assert not torch.allclose(out, first, atol=1e-3)


def test_cuda_graph_of_evaluation_gives_the_eager_forecast():
    model, inputs = small_model().cuda().eval(), small_inputs("cuda")
    with torch.no_grad():
        graph, out = captured(lambda: model(*inputs))
        graph.replay()
        assert_close(out, model(*inputs))


def test_cuda_graph_capture_is_refused_by_published_sampling():
    model, inputs = small_model(sampling="published").cuda(), small_inputs("cuda")
    with torch.no_grad(), pytest.raises(RuntimeError, match="draws on the host"):
        captured(lambda: model(*inputs))
