"""The fused model against its plain modules, on each device's kernels."""

import copy
from itertools import count

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from informer_fast import Informer, InformerStack
from informer_fast.kernels import backends, sampler
from informer_fast.kernels.layers import Context
from informer_fast.model import eligibility
from tests.model.small import small_inputs, small_model
from tests.model.steps import check_against_float64, fused_functions, plain_in_float64, step

SHALLOW = {"e_layers": 2, "d_layers": 1}


def model_on(route, kind=Informer, **changes):
    device, backend = route
    return small_model(kind, backend=backend, **changes).to(device)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("kind", "changes", "sizes", "training"),
    [
        (Informer, {}, {"batch": 1}, True),
        (Informer, SHALLOW, {}, False),
        (
            Informer,
            {"n_heads": 8, "e_layers": 1, "d_layers": 1},
            {"batch": 1, "seq_len": 71, "dec_len": 45},
            True,
        ),
        (Informer, {"n_heads": 4, "attn": "full", "activation": "relu"}, {}, True),
        (Informer, {"sampling": "published", "mix": False, "embed": "fixed", **SHALLOW}, {}, True),
        (
            Informer,
            {"d_model": 15, "embed": "learned", "distil": False, **SHALLOW},
            {"dec_len": 12},
            False,
        ),
        (InformerStack, {"e_layers": (2, 1), "d_layers": 1}, {"batch": 1}, True),
    ],
)
def test_a_step_matches_the_modules_in_float64(route, kind, changes, sizes, training):
    check_against_float64(model_on(route, kind, **changes).train(training), **sizes)


@pytest.mark.usefixtures("as_if_large")
def test_every_layer_is_fused_unless_the_model_is_not(route):
    model, inputs = model_on(route, dropout=0.1, **SHALLOW), small_inputs(route[0], batch=1)
    shared = {"AddDropout": 2, "ProjectAndAttend": 3, "ProjectCompact": 2, "AddNorm": 8}
    shared |= {"FeedForward": 3, "NormEluPool": 1}
    own = (
        {"Winograd": 3, "Linear": 6, "Attend": 1}
        if route == ("cpu", "auto")
        else {"Convolve": 1, "Linear": 6}
    )
    assert fused_functions(model(*inputs)) == shared | own
    model.fused = False
    assert not fused_functions(model(*inputs))


def test_the_reference_backend_runs_the_modules():
    assert not fused_functions(small_model(backend="reference")(*small_inputs()))


def test_a_broken_triton_leaves_the_layers_to_the_modules(monkeypatch):
    def fail(name):
        raise OSError("libtriton is damaged")

    monkeypatch.setattr(backends, "import_module", fail)
    monkeypatch.setattr(eligibility, "find_kernels", eligibility.find_kernels.__wrapped__)
    backends.pass_over.cache_clear()
    with pytest.warns(RuntimeWarning, match="triton backend.*libtriton is damaged") as caught:
        out = small_model(attn="full", backend="triton")(*small_inputs())
    assert len(caught) == 1
    assert not fused_functions(out)


def test_dropout_falls_where_the_modules_put_it(route, monkeypatch):
    """The twin's dropout modules make the masks that the fused layers hash, in call order."""
    monkeypatch.setattr(Context, "draw_seed", lambda _: 7)
    model = model_on(route, dropout=0.3, factor=64, **SHALLOW)
    model.decoder.layers[0].cross_attention.inner_attention.dropout = 0.0
    twin, numbers = copy.deepcopy(model), count()

    def drop(module, inputs, _):
        (x,) = inputs
        rows = torch.arange(x[..., 0].numel(), device=x.device).view(1, 1, -1)
        keep = sampler.keep_mask(7, module.p, rows, x.shape[-1], next(numbers))
        return x * keep.view(x.shape) / (1 - module.p)

    for module in twin.modules():
        if isinstance(module, nn.Dropout):
            module.register_forward_hook(drop)
    check_against_float64(model, twin, batch=1, seq_len=20, dec_len=16)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("converted", [False, True], ids=["autocast", "converted"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_stays_near_float64(route, dtype, converted):
    if (converted and route == ("cpu", "auto")) or (
        dtype == torch.bfloat16 and route[1] == "triton"
    ):
        pytest.skip("these kernels do not take it")
    # With every query selected, rounding cannot change the selection.
    model = model_on(route, factor=64, **SHALLOW).to(dtype if converted else torch.float32)
    sizes = {"batch": 2, "seq_len": 30, "dec_len": 16}
    expected = step(plain_in_float64(copy.deepcopy(model)), **sizes)
    with torch.autocast(route[0], dtype, enabled=not converted):
        got = step(model, **sizes)
    assert got[0].dtype == dtype
    assert fused_functions(got[0])["AddNorm"] == (8 if converted else 9)
    assert_close(got, expected, atol=8 * torch.finfo(dtype).eps, rtol=0, check_dtype=False)


def test_inference_gives_the_bits_of_a_recorded_pass(route):
    model, inputs = model_on(route, **SHALLOW).eval(), small_inputs(route[0], batch=1)
    with torch.inference_mode():
        out = model(*inputs)
    assert torch.equal(out, model(*inputs))
