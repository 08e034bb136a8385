"""Each fused layer against its definition in float64, on both devices' kernels."""

import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from informer_fast.kernels import layers
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.layers import Branch, Context, Form, convolution, definitions
from informer_fast.kernels.layers.definitions import SEED, affines, normal, results

# The package's function hides the module of the same name.
FEED_FORWARD = sys.modules[f"{layers.__name__}.feed_forward"]
SHAPES = [(1, 1, 1), (2, 2, 5), (3, 37, 16), (2, 135, 41)]
WIDE = (1, 5, 520)  # more than one tile across


def on(kernels, *tensors):
    return [x.to(kernels.device, kernels.full_dtype) for x in tensors]


def check(kernels, case, seed=SEED):
    """Allows twice the error of plain PyTorch in the same precision, plus a rounding floor."""
    tensors, casts = on(kernels, *case.tensors), kernels.dtype != kernels.full_dtype
    exact = results(case.plain, [x.cpu().double() for x in tensors])
    peers = results(torch.autocast(kernels.device.type, kernels.dtype, casts)(case.plain), tensors)
    found = results(partial(case.fused, Context(kernels, seed)), tensors)
    eps = torch.finfo(kernels.dtype).eps
    roundings = 16 if eps < 1e-6 else 1
    for i, (got, peer, want) in enumerate(zip(found, peers, exact, strict=True)):
        assert got.shape == want.shape
        floor = roundings * eps * max(want.abs().max().item(), 1)
        allowed = 2 * (peer - want).abs().max().item() + floor
        assert (got - want).abs().max().item() <= allowed, f"result {i}"


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 70, 1100)])
def test_linear(multiplying, shape, count):
    check(multiplying, definitions.linear(shape, count))


def test_weights_are_stacked_in_any_order(kernels):
    context, weights = Context(kernels), on(kernels, *normal(*[(3, 8)] * 3))
    context.round_weights(weights[:2])
    for order in ([0, 1], [1, 0], [0, 0], [1], [1, 2]):
        chosen = [weights[i] for i in order]
        assert torch.equal(context.stacked(*chosen), torch.cat(chosen).to(kernels.dtype))


@pytest.mark.parametrize(
    ("p", "marks", "form"), [(0, True, Form.FULL), (0.3, False, Form.BOTH), (1, True, Form.ROUNDED)]
)
@pytest.mark.parametrize("shape", [*SHAPES, WIDE])
def test_embedding(kernels, shape, p, marks, form):
    check(kernels, definitions.embedding(shape, p, marks, form))


def test_a_seed_on_the_device_gives_the_same_mask(kernels):
    seed = torch.tensor(SEED, device=kernels.device) if kernels.name == "triton" else SEED
    check(kernels, definitions.embedding(SHAPES[2]), seed)


def test_dropout_keeps_its_share_in_every_row_and_column(kernels):
    context, size = Context(kernels, SEED), 2000 if kernels.name == "cpu" else 256
    x, ones, weight, bias = on(
        kernels, torch.ones(1, size, 1), torch.ones(size, size), *affines((size, 1, 3))
    )
    first, second = (
        layers.embed(context, x, (weight * 0, bias * 0), ones, ones[None], 0.25, Form.FULL)[0][0]
        > 0
        for _ in range(2)
    )
    pairs = first & second, first[::2] & first[1::2], first[:, ::2] & first[:, 1::2]
    for kept, share in (first, 0.75), *((pair, 0.75**2) for pair in pairs):
        errors, deviation = kept.float() - share, (share * (1 - share)) ** 0.5
        assert errors.mean().abs() < 5 * deviation / kept.numel() ** 0.5
        for dim in (0, 1):
            assert errors.mean(dim).abs().max() < 5 * deviation / kept.shape[dim] ** 0.5


@pytest.mark.parametrize(
    ("p", "addends", "form"), [(0, 0, Form.FULL), (0.3, 1, Form.ROUNDED), (0.3, 2, Form.BOTH)]
)
@pytest.mark.parametrize("shape", [*SHAPES[1:], WIDE])
def test_add_norm(kernels, shape, p, addends, form):
    check(kernels, definitions.norm(shape, p, addends, form))


@pytest.mark.parametrize("first_weight", [-1, 1e-4, 0])
def test_add_norm_with_a_weight_that_cannot_be_undone(kernels, first_weight):
    case = definitions.norm(SHAPES[2])
    case.tensors[1][0] = first_weight
    check(kernels, case)


@pytest.mark.parametrize(("activation", "p"), [("gelu", 0), ("gelu", 0.3), ("relu", 0.3)])
@pytest.mark.parametrize(("shape", "hidden"), [*((x, 75) for x in SHAPES), ((1, 5, 8), 520)])
def test_feed_forward(multiplying, shape, hidden, activation, p, monkeypatch):
    # Several chunks, of which the later ones are computed again.
    monkeypatch.setattr(FEED_FORWARD, "FEWEST_CHUNK_ROWS", 50)
    multiplying.chunk_elements, multiplying.most_kept_bytes = 1, 20_000
    check(multiplying, definitions.feed_forward(shape, hidden, activation, p))


def test_gelu_is_exact_over_its_whole_range(kernels):
    if kernels.dtype != torch.float32:
        pytest.skip("rounding would hide the formula's error")
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, -1e5, 1e5, 1e30])])
    context, one = Context(kernels), on(kernels, torch.ones(1, 1), torch.zeros(1))
    got = results(
        lambda x: layers.feed_forward(context, x, one, one, "gelu", 0)[:1],
        on(kernels, x.view(1, -1, 1)),
    )
    want = results(lambda x: [F.gelu(x)], [x.view(1, -1, 1).double()])
    torch.testing.assert_close(got, want, atol=1e-6, rtol=3e-7)


@pytest.mark.parametrize("shape", [*SHAPES, (2, 3, 8), (2, 4, 8), (1, 130, 8), WIDE])
def test_circular_conv(multiplying, shape, monkeypatch):
    check(multiplying, definitions.convolution(shape))
    monkeypatch.setattr(convolution, "FEWEST_ROWS", 0)
    monkeypatch.setattr(convolution, "FEWEST_CHANNELS", 0)
    if multiplying.name == "cpu":  # now by Winograd's method
        check(multiplying, definitions.convolution(shape))


@pytest.mark.parametrize(("training", "form"), [(False, Form.FULL), (True, Form.BOTH)])
@pytest.mark.parametrize(
    "shape", [(4, 1, 3), *SHAPES[1:], (1, 128, 8), (1, 129, 8), (1, 130, 8), WIDE]
)
def test_norm_elu_pool(kernels, shape, training, form):
    check(kernels, definitions.pool(shape, training, form))


def test_the_first_of_equal_rows_gets_the_gradient(kernels):
    x, one = on(kernels, torch.full((1, 70, 3), 2.0), torch.ones(3))
    settings = (one, one), (one, one * 0.75), None, 0.25, Form.FULL
    layers.norm_elu_pool(Context(kernels), x.requires_grad_(), *settings).full.sum().backward()
    assert x.grad[0].T.tolist() == [[1] + [1, 0] * 34 + [0]] * 3


def test_nan_is_never_pooled_or_activated_away(kernels):
    context, (x, weight, bias) = Context(kernels), on(kernels, *normal((1, 9, 4)), *affines((4, 4)))
    x[0, 3, 1] = torch.nan
    pooled = layers.norm_elu_pool(context, x, (bias, bias), (bias, bias.abs()), None, 1, Form.FULL)
    assert pooled.full.isnan().nonzero().tolist() == [[0, 1, 1], [0, 2, 1]]
    for activation in ("gelu", "relu"):
        out, _ = layers.feed_forward(context, x, (weight, bias), (weight, bias), activation, 0.5)
        assert torch.equal(out.isnan(), x.isnan().any(2, keepdim=True).expand_as(x))


@pytest.mark.parametrize(("compact", "per_query"), [(False, 0), (True, 0), (True, 1)])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("shape", "heads"), [((1, 9, 1), 1), ((3, 70, 13), 3), ((2, 33, 32), 2)])
def test_self_attention(multiplying, shape, heads, masked, compact, per_query):
    _, length, width = shape
    index = torch.arange(length * 4).view(length, 4) * 7 % length if per_query else None
    # The operator's own tests cover its Triton kernels, which the interpreter is slow to run.
    backend = (
        "reference" if multiplying.name == "triton" and multiplying.device.type == "cpu" else "auto"
    )
    call = layers.Call(heads, Options(factor=2, masked=masked, backend=backend), 5, index)
    check(multiplying, definitions.attention(shape, call, compact, width // heads))


def test_compact_rows_with_dropout_and_many_selected(kernels):
    call = layers.Call(2, Options(n_top=70, dropout_p=0.3, backend="reference"), 5, None)
    check(kernels, definitions.attention((2, 128, 16), call, compact=True))


def test_a_view_at_any_address_is_read(kernels):
    case = definitions.norm(SHAPES[2])

    def shifted(context, *tensors):
        return case.fused(context, *(F.pad(x.flatten(), (1, 0))[1:].view(x.shape) for x in tensors))

    check(kernels, case._replace(fused=shifted))


def test_weights_of_another_shape_are_refused(kernels):
    context, (x, short) = Context(kernels), on(kernels, *normal((2, 6, 8), (7,)))
    row, form = x[0, 0], Form.FULL
    for call in (
        lambda: layers.add_norm(context, x, Branch(x), (short, short), 1e-5, 0, form),
        lambda: layers.add_norm(context, x, Branch(x[:1]), (row, row), 1e-5, 0, form),
        lambda: layers.add_norm(context, x, Branch(x, short), (row, row), 1e-5, 0, form),
        lambda: layers.feed_forward(context, x, (x[0], short), (x[0].T, row), "gelu", 0),
        lambda: layers.norm_elu_pool(context, x, (short, short), (short, short), None, 1e-5, form),
        lambda: layers.embed(
            context, x[..., :2], (x.view(16, 2, 3), short.new_ones(16)), x[0], x, 0, form
        ),
    ):
        with pytest.raises(ValueError, match="differ in shape"):
            call()
