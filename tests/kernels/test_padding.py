"""What a padded call costs beside its kernels. test_parity.py checks what it computes."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.profiler import ProfilerActivity, profile

from informer_fast import probsparse_attention
from informer_fast.kernels import attention, backends, dispatch
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.padding import plan_padding
from tests.kernels.oracle import Case


@pytest.fixture
def calls(monkeypatch):
    """The arguments that reach a backend named "spy", which does nothing with them."""
    seen = []

    def record(*arguments):
        seen.append(arguments)

    spy = SimpleNamespace(forward=record, backward=record)
    monkeypatch.setitem(backends.BACKENDS, "spy", lambda plan: spy)
    yield seen
    dispatch.forget_plans()


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "op"])
def test_kernels_get_the_callers_tensors_and_nothing_else_touches_them(calls, monkeypatch, eager):
    monkeypatch.setattr(attention, "runs_eagerly", lambda *_: eager)
    q, k, v, grad_out = Case(40, batch=3, layout="by_position").tensors(torch.float32, "cpu")
    leaves, steps = [x.requires_grad_() for x in (q, k, v)], torch.arange(40)
    mask = torch.stack([steps < 9, steps > 30, steps % 3 == 1])
    masks = {"key_padding_mask": mask, "query_padding_mask": mask}

    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiled:
        out = probsparse_attention(*leaves, seed=0, backend="spy", **masks)
        grads = torch.autograd.grad(out, leaves, grad_out)

    (inputs, outputs), (inputs_again, _, filled) = calls
    given = *inputs[:3], *inputs_again[:3], outputs.out, *filled
    expected = *leaves, *leaves, out, grad_out, *grads
    assert [x.data_ptr() for x in given] == [x.data_ptr() for x in expected]
    events = [x for x in profiled.events() if x.name.startswith("aten::")]
    assert "aten::sort" in {x.name for x in events}
    on_rows = {x.name for x in events if q.numel() in map(math.prod, x.input_shapes)}
    assert on_rows <= {"aten::detach"}


def test_padding_is_planned_in_few_operations_that_read_no_value():
    """A meta tensor has no value to read."""
    q, mask = torch.empty(2, 1, 40, 8, device="meta"), torch.empty(2, 40, device="meta").bool()
    graph = make_fx(lambda q, mask: plan_padding(q, q, mask, mask, Options()))(q, mask).graph
    operations = [x.target for x in graph.nodes if isinstance(x.target, torch._ops.OpOverload)]
    assert sum(not x.is_view for x in operations) <= 14
