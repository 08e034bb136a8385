"""`enc_padding_mask`: series of different lengths in one batch."""

import copy

import pytest
import torch
from torch.testing import assert_close

from informer_fast import Informer, InformerStack
from tests.model.small import small_inputs, small_model
from tests.model.steps import check_against_float64, fused_functions, step

LENGTH = 40
KINDS = {
    "prob": (Informer, {}),
    "full": (Informer, {"attn": "full", "embed": "learned", "distil": False, "e_layers": 2}),
    "stack": (InformerStack, {"e_layers": (3, 2, 1)}),
}


def build(name, **changes):
    kind, options = KINDS[name]
    return small_model(kind, d_layers=1, **options | changes)


def scattered_padding(*lengths):
    generator = torch.Generator().manual_seed(0)
    return torch.stack([torch.randperm(LENGTH, generator=generator) >= n for n in lengths])


def padded_inputs(mask):
    inputs = small_inputs(batch=len(mask), seq_len=LENGTH)
    return [*(x.masked_fill(mask[..., None], torch.nan) for x in inputs[:2]), *inputs[2:], mask]


def alone(inputs, i):
    real = ~inputs[4][i]
    return [*(x[i, real][None] for x in inputs[:2]), *(x[i, None] for x in inputs[2:4])]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", KINDS)
def test_each_series_is_forecast_as_if_alone(name, fused):
    shortest = (4, 5) if name == "stack" else (1, 2, 3)
    inputs = padded_inputs(scattered_padding(*shortest, 7, 21, 22, LENGTH - 1, LENGTH))
    model = build(name, fused=fused).eval()
    expected = torch.cat([model(*alone(inputs, i)) for i in range(len(inputs[0]))])
    assert_close(model(*inputs), expected)


@pytest.mark.parametrize("name", KINDS)
def test_training_counts_real_rows_only(name):
    """Series of one length, padded in different places, train as they do with no padding."""
    inputs = padded_inputs(scattered_padding(27, 27, 27))
    cut = [torch.cat(x) for x in zip(*(alone(inputs, i) for i in range(3)), strict=True)]

    def train(x, *others):
        model, x = build(name).double(), x.double().requires_grad_()
        out = model(x, others[0], others[1].double(), *others[2:])
        out.square().mean().backward()
        return x.grad, out, [p.grad for p in model.parameters()], list(model.buffers())

    (grad, *got), (expected_grad, *expected) = train(*inputs), train(*cut)
    assert_close(got, expected)
    assert_close(grad[~inputs[4]], expected_grad.flatten(0, 1))
    assert not grad[inputs[4]].any()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(("name", "training"), [("prob", True), ("full", True), ("stack", False)])
def test_the_fused_layers_match_the_modules(route, name, training):
    depth = (2, 1) if name == "stack" else 2
    model = build(name, backend=route[1], e_layers=depth).to(route[0]).train(training)
    sizes = {"padding": scattered_padding(21, LENGTH), "seq_len": LENGTH, "dec_len": 16}
    check_against_float64(model, **sizes)


@pytest.mark.usefixtures("as_if_large")
def test_a_padded_step_is_fused_under_autocast_with_dropout():
    model = build("prob", dropout=0.1)
    with torch.autocast("cpu", torch.bfloat16):
        out, *grads, _ = step(model, scattered_padding(5, 30), seq_len=LENGTH)
    assert fused_functions(out)["NormEluPool"] == 2
    assert fused_functions(out)["Move"] == 14
    assert all(x.isfinite().all() for x in (grads[0], *grads[1].values()))


def test_maps_count_real_rows():
    model, inputs = (
        build("prob", output_attention=True).eval(),
        padded_inputs(scattered_padding(21)),
    )

    def maps(*inputs):
        return *model(*inputs)[1], *model.cross_attention_maps(*inputs)

    for got, expected in zip(maps(*inputs), maps(*alone(inputs, 0)), strict=True):
        spare_rows, spare_columns = (got.shape[i] - expected.shape[i] for i in (2, 3))
        assert_close(got, torch.nn.functional.pad(expected, (0, spare_columns, 0, spare_rows)))


@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_as_one_graph(training):
    model = build("prob", e_layers=2, factor=LENGTH).train(training)
    inputs = padded_inputs(scattered_padding(9, 30))
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs), model(*inputs))


@pytest.mark.parametrize(("name", "rows"), [("prob", 0), ("stack", 3)])
def test_too_few_real_rows_raise_or_else_give_nan(name, rows):
    model, inputs = build(name).eval(), padded_inputs(scattered_padding(30, rows))
    with pytest.raises(ValueError, match="enc_padding_mask, True for padding, leaves series 1"):
        model(*inputs)
    # Under vmap, as on a GPU, the host does not read the mask.
    out = torch.vmap(model)(*(x[:, None] for x in inputs))
    assert_close(out[0], model(*alone(inputs, 0)))
    assert out[1].isnan().all()


def test_a_wrong_mask_is_named():
    *inputs, mask = padded_inputs(scattered_padding(9, 30))
    with pytest.raises(TypeError, match="enc_padding_mask must be bool"):
        build("prob")(*inputs, enc_padding_mask=mask.float())
    with pytest.raises(ValueError, match=r"enc_padding_mask must have shape \(2, 40\)"):
        build("prob")(*inputs, enc_padding_mask=mask[:1])
    with pytest.raises(ValueError, match="a mask needs sampling='shared'"):
        build("prob", sampling="published")(*inputs, enc_padding_mask=mask)
