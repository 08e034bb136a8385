"""Fused blocks against their hosts, on each device's kernels."""

import copy
from functools import partial
from itertools import count

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from informer_fast.integrations.blocks.block import Block
from informer_fast.kernels import sampler
from informer_fast.kernels.layers import Context
from tests.integrations.block_stand_ins import call, fused, library, published, torch_layer, vanilla
from tests.integrations.parity import assert_alike, seeded, swapped
from tests.model.conftest import _without_tf32, as_if_large, route  # noqa: F401
from tests.model.steps import fused_functions

PRE_NORM = partial(torch_layer, norm_first=True, activation="gelu", batch_first=True)


@pytest.fixture
def device(route, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Block, "backend", route[1])
    return route[0]


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(
    ("build", "training", "functions"),
    [
        (published, True, {"AddNorm": 5, "FeedForward": 2, "NormEluPool": 1, "ProjectCompact": 1}),
        (library, False, {"AddNorm": 5, "FeedForward": 2, "NormEluPool": 1}),
        (vanilla, True, {"AddNorm": 5, "FeedForward": 2, "Linear": 7}),
        (partial(torch_layer, bias=False), True, {"AddNorm": 2, "FeedForward": 1, "Linear": 2}),
        (PRE_NORM, True, {"AddNorm": 2, "FeedForward": 1, "Linear": 2}),
    ],
    ids=["published", "library", "vanilla", "torch_without_biases", "pre_norm"],
)
def test_a_step_is_the_hosts(device, build, training, functions):
    host = build().to(device).train(training)
    twin = swapped(host, layers=True)
    assert_alike(host, twin, call)
    assert_close(twin.state_dict(), host.state_dict())
    assert functions.items() <= fused_functions(call(twin)).items()


@pytest.mark.parametrize("build", [published, PRE_NORM], ids=["published", "pre_norm"])
def test_dropout_falls_where_the_host_puts_it(device, build, monkeypatch):
    """The host's dropout modules make the masks that a layer hashes, in call order."""
    monkeypatch.setattr(Context, "draw_seed", lambda _: 7)
    host = build(dropout=0.3).to(device)
    if build is PRE_NORM:
        host.self_attn.dropout, host.dropout1.p, host.dropout2.p = 0.0, 0.1, 0.5
    twin = swapped(host, layers=True)

    def drop(numbers, module, inputs, _):
        (x,) = inputs
        rows = torch.arange(x[..., 0].numel(), device=x.device).view(1, 1, -1)
        keep = sampler.keep_mask(7, module.p, rows, x.shape[-1], next(numbers))
        return x * keep.view(x.shape) / (1 - module.p)

    for layer in [host] if build is PRE_NORM else [host.encoder, host.decoder]:
        hook = partial(drop, count())
        for module in layer.children():
            if isinstance(module, nn.Dropout):
                module.eval().register_forward_hook(hook)
    assert_alike(host, twin, call)


@pytest.mark.parametrize("build", [vanilla, PRE_NORM], ids=["vanilla", "pre_norm"])
def test_autocast_stays_near_float32(device, build):
    host = build().to(device)
    twin = fused(copy.deepcopy(host))
    with torch.autocast(device, torch.float16):
        out = seeded(call, twin)
    out.sum().backward()
    assert fused_functions(out)["FeedForward"]
    assert all(x.grad.dtype == torch.float32 for x in twin.parameters())
    assert_close(out, call(host), atol=16 * torch.finfo(torch.float16).eps, rtol=0)
