"""Registration, Inductor and export."""

import logging

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

from informer_fast.kernels import ops
from informer_fast.kernels.arguments import Options
from tests.citizenship.subjects import assert_steps_close, build, inputs, step

CALLS = {
    "masked": (None, None, Options(masked=True, dropout_p=0.2)),
    "per-query sample": (torch.arange(120).view(40, 3) % 40, None, Options(n_top=7)),
    "padded": (None, torch.tensor([[40, 40, 20, 20], [9, 9, 9, 9]]).int(), Options()),
}


@pytest.fixture(autouse=True)
def _no_trace_log(monkeypatch):
    """pytest listens to this logger, which makes the compiler print every graph it handles."""
    monkeypatch.setattr(torch._logging._internal, "trace_log", logging.Logger("unheard"))


@pytest.mark.parametrize("call", CALLS)
def test_opcheck_passes_on_both_ops(call):
    index, extents, options = CALLS[call]
    torch.manual_seed(0)
    qkv = [torch.randn(2, 40, 3, 8).transpose(1, 2) for _ in range(3)]
    shared = extents, None, 3, *options
    outputs = ops.forward_op(*qkv, index, *shared)
    leaves = [x.clone().requires_grad_() for x in qkv]
    for op, arguments in (
        (ops.forward_op, (*leaves, index, *shared)),
        (ops.backward_op, (torch.randn_like(outputs[0]), *outputs, *qkv, *shared)),
    ):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_one_inductor_graph_trains_at_every_length(subject):
    model = build(subject, d_model=16)
    torch.compiler.reset()
    options = {
        "fallback_random": True,  # draws the seeds that an eager call does
        "cpp.vec_isa_ok": False,  # scalar C++ builds sooner
    }
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options=options)
    with torch._dynamo.config.patch(recompile_limit=1, specialize_float=True):
        for length in (50, 150):  # either side of two powers of e, so that u changes too
            tensors = inputs(subject, length, batch=5)
            assert_steps_close(step(model, tensors, compiled), step(model, tensors))


def test_an_exported_program_is_saved_and_loaded_with_dynamic_sizes(subject, tmp_path):
    model, example = build(subject, d_model=16).eval(), inputs(subject, 50, batch=5)
    sizes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * len(example)
    program = torch.export.export(model, example, dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    tensors = inputs(subject, 150, batch=3)
    assert_close(loaded(*tensors), model(*tensors))
    assert_steps_close(step(loaded, tensors), step(model, tensors))
