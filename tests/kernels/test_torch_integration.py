"""The operator among PyTorch's own machinery."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from informer_fast import ProbSparseAttentionFunction, probsparse_attention
from informer_fast.kernels import ops
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.sampler import draw_seed
from tests.kernels.oracle import Case

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def leaves(length=40, dtype=torch.float32, **fields):
    return [x.requires_grad_() for x in Case(length, **fields).tensors(dtype, DEVICE)[:3]]


def with_gradients(attend, tensors):
    torch.manual_seed(0)
    out = attend(*tensors)
    return out, *torch.autograd.grad(out.square().sum(), tensors)


def test_the_function_is_the_operator_with_its_defaults():
    got = with_gradients(ProbSparseAttentionFunction.apply, leaves())
    assert all(map(torch.equal, got, with_gradients(probsparse_attention, leaves())))


class AppliesTheFunction(torch.nn.Module):
    def forward(self, q, k, v):
        return ProbSparseAttentionFunction.apply(q, k, v)


RECORDERS = {
    "make_fx": lambda module, args: make_fx(module)(*args),
    "compile": lambda module, _: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "export": lambda module, args: torch.export.export(module, args).module(),
    "strict export": lambda module, args: torch.export.export(module, args, strict=True).module(),
}


@pytest.mark.parametrize("recorder", RECORDERS)
def test_the_function_is_recorded_as_the_operator(recorder):
    recorded = RECORDERS[recorder](AppliesTheFunction(), tuple(leaves()))
    others = [x.detach().flip(2).requires_grad_() for x in leaves()]
    torch.manual_seed(0)
    expected = probsparse_attention(*others, seed=draw_seed(torch.device(DEVICE)))
    expected = expected, *torch.autograd.grad(expected.square().sum(), others)
    assert all(map(torch.equal, with_gradients(recorded, others), expected))


def test_the_function_never_reads_the_address_of_a_tensor_subclass():
    pairs = [TwoTensor(x.detach(), x.detach().flip(2)) for x in leaves(7)]
    out = ProbSparseAttentionFunction.apply(*pairs)
    torch.testing.assert_close(out.a, probsparse_attention(*leaves(7)))
    torch.testing.assert_close(out.b, out.a.flip(2))


def test_each_call_draws_a_new_sample_from_torchs_generator():
    def selections(seed):
        torch.manual_seed(seed)
        calls = [probsparse_attention(*leaves(200), return_selected=True) for _ in range(2)]
        return [selected.tolist() for _, selected in calls]

    first, second = selections(1)
    assert first != second
    assert selections(1) == [first, second]
    assert selections(2)[0] not in (first, second)


@pytest.mark.parametrize("given", [{"seed": 1}, {"sample_index": torch.arange(3)}])
def test_nothing_is_drawn_unless_needed(given):
    state = torch.cuda.get_rng_state if DEVICE == "cuda" else torch.get_rng_state
    before = state()
    probsparse_attention(*leaves(), **given)
    assert torch.equal(before, state())


@pytest.mark.parametrize("layout", ["dense", "by_position", "gapped"])
def test_opcheck(layout):
    seed = torch.tensor(3, device=DEVICE)
    arguments = (*leaves(layout=layout, v_dim=8), None, None, seed, 0, *Options(dropout_p=0.1))
    assert set(torch.library.opcheck(ops.forward_op, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("padded", [False, True])
def test_one_compiled_graph_serves_every_length(padded):
    def attend(q, k, v):
        mask = (torch.arange(q.shape[2], device=DEVICE) % 7 == 0).expand(2, -1) if padded else None
        return probsparse_attention(q, k, v, seed=4, masked=True, key_padding_mask=mask)

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(recompile_limit=1):
        for length in (40, 200):
            tensors = leaves(length, batch=2, heads=3)
            got, expected = with_gradients(compiled, tensors), with_gradients(attend, tensors)
            assert all(map(torch.equal, got, expected))


@pytest.mark.parametrize("padded", [False, True])
def test_an_exported_program_keeps_its_gradient(padded):
    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            mask = k[:, 0, :, 0] > 0 if padded else None
            return probsparse_attention(q, k, v, seed=2, key_padding_mask=mask)

    length = torch.export.Dim("length", min=2, max=4096)
    program = torch.export.export(Attention(), tuple(leaves()), dynamic_shapes=[{2: length}] * 3)
    got = with_gradients(program.module(), leaves(200))
    assert all(map(torch.equal, got, with_gradients(Attention(), leaves(200))))


def test_checkpointing_repeats_the_draw():
    def attend(*qkv):
        return probsparse_attention(*qkv, dropout_p=0.2)

    got = with_gradients(lambda *qkv: checkpoint(attend, *qkv, use_reentrant=False), leaves())
    assert all(map(torch.equal, got, with_gradients(attend, leaves())))


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_autocast_casts_the_inputs_and_nothing_else(backend):
    q, k, v = leaves()
    with torch.autocast(DEVICE, torch.bfloat16):
        got = probsparse_attention(q, k.bfloat16(), v, seed=1, backend=backend)
    expected = probsparse_attention(*(x.bfloat16() for x in (q, k, v)), seed=1, backend=backend)
    assert torch.equal(got, expected)


def test_inference_mode_and_meta_tensors():
    with torch.inference_mode():
        got = probsparse_attention(*leaves(), seed=1)
    assert torch.equal(got, probsparse_attention(*leaves(), seed=1))
    assert probsparse_attention(*(x.to("meta") for x in leaves(v_dim=8))).shape == (1, 2, 40, 8)


def test_the_selection_and_the_seed_are_the_callers_to_change():
    def attend(*qkv, meddle=True):
        seed = torch.tensor(3, device=DEVICE)
        out, selected = probsparse_attention(*qkv, seed=seed, dropout_p=0.5, return_selected=True)
        selected += meddle
        seed += meddle
        return out

    expected = with_gradients(lambda *qkv: attend(*qkv, meddle=False), leaves())
    assert all(map(torch.equal, with_gradients(attend, leaves()), expected))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_trace_on_real_tensors_records_the_operator(pre_dispatch):
    def attend(q, k, v):
        return probsparse_attention(q, k, v, seed=1)

    graph = make_fx(attend, pre_dispatch=pre_dispatch)(*leaves())
    others = [x.flip(2) for x in leaves()]
    assert torch.equal(graph(*others), attend(*others))


@pytest.mark.parametrize("batch", [0, 2])
def test_only_real_queries_pass_a_gradient_to_v(batch):
    q, k, v = leaves(batch=batch)
    mask = (torch.arange(40, device=DEVICE) % 3 == 0).expand(batch, -1)
    out = probsparse_attention(q, k, v, query_padding_mask=mask, n_top=40)
    (grad,) = torch.autograd.grad(out.sum(), v)
    torch.testing.assert_close(grad.sum(2), torch.full_like(grad[:, :, 0], 26))
