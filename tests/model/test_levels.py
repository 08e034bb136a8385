"""On unscaled series, whose softmaxes saturate, the gradient is as good as the published code's."""

import pytest
import torch

from benchmarks.model import published as published_model
from benchmarks.model.published import Published
from informer_fast.kernels import cpu
from tests.kernels.cpu.targets import needs_module
from tests.model.conftest import needs_interpreter
from tests.model.small import small_inputs, small_model

LEVELS = [10.0**power for power in range(7)]
SERIES = {"offset": torch.add, "scaled": torch.mul}
FLOOR = 8 * torch.finfo(torch.float32).eps


def gradient(model, inputs):
    dtype = next(model.parameters()).dtype
    inputs = [x.to(dtype) for x in inputs]
    forecast = model(*inputs)
    (forecast - inputs[2][:, -forecast.shape[1] :, :2]).square().mean().backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()]).double()


def attention_given(selections):
    """The published attention, but for its choice of queries."""
    remaining = iter(selections)

    def attend(q, k, v, _, masked):
        rows = next(remaining)[..., None]
        # The fused route may leave out the first heads, if nothing reads them.
        rows = torch.cat([rows[:, :1]] * (q.shape[1] - rows.shape[1]) + [rows], dim=1)
        logits = q.take_along_dim(rows, 2) @ k.mT * q.shape[3] ** -0.5
        logits = logits.masked_fill((torch.arange(k.shape[2]) > rows) & masked, -torch.inf)
        fill = v.cumsum(2) if masked else v.mean(2, keepdim=True).expand_as(v)
        return fill.scatter(2, rows.expand(-1, -1, -1, v.shape[3]), logits.softmax(-1) @ v)

    return attend


def errors(kernels, inputs, **options):
    """Ours and the published code's, relative to float64. All three attend to the queries that we
    selected, since rounding decides the selection at high levels."""
    model = small_model(e_layers=2, d_layers=1, **options)
    peers, selections, forward = (Published(model), Published(model).double()), [], kernels.forward

    def record(self, inputs, outputs):
        forward(self, inputs, outputs)
        if outputs.selected.shape[2] < inputs.q.shape[2]:
            selections.append(outputs.selected)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "forward", record)
        grads = [gradient(model, inputs)]
        for peer in peers:
            patch.setattr(published_model, "published_attention", attention_given(selections))
            grads.append(gradient(peer, inputs))
    return [((grad - grads[2]).norm() / grads[2].norm()).item() for grad in grads[:2]]


def check(kernels, series, level, wanted, **options):
    """Rounding may change which key leads a row, and so spoil either's gradient on any one input.
    A fault spoils nearly all, so ours must hold on `wanted` inputs of 12."""
    ratios = []
    for seed in range(12):
        inputs = small_inputs(seed=seed)
        inputs[::2] = [SERIES[series](x, level) for x in inputs[::2]]
        ours, published = errors(kernels, inputs, **options)
        ratios.append(ours / (2 * published + FLOOR))
        if sum(ratio <= 1 for ratio in ratios) == wanted:
            return
    pytest.fail(f"at level {level:g}, the errors over those allowed are {ratios}")


@needs_module
@pytest.mark.parametrize("series", SERIES)
@pytest.mark.parametrize("attn", ["prob", "full"])
def test_cpu(attn, series, any_size):
    for level in LEVELS:
        check(cpu.Kernels, series, level, 3, attn=attn)


@needs_interpreter
@pytest.mark.parametrize("series", SERIES)
def test_triton(series):
    from informer_fast.kernels.triton.launch import Kernels

    for level in LEVELS[3::2]:
        check(Kernels, series, level, 1, backend="triton")
