"""Each fused layer against its definition in float64, on every instruction set."""

import sys
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from informer_fast import probsparse_attention
from informer_fast.kernels import cpu, layers, native, sampler
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.layers import launch, products
from tests.kernels.cpu.targets import needs_module

pytestmark = needs_module
# The package's functions hide the modules of the same name.
CONVOLUTION, FEED_FORWARD = (
    sys.modules[f"{layers.__name__}.{name}"] for name in ("convolution", "feed_forward")
)
SHAPES = [(1, 1, 1), (2, 2, 5), (3, 37, 16), (2, 135, 41)]


@pytest.fixture(autouse=True, params=cpu.instruction_sets() if layers.available() else [])
def instruction_set(request, monkeypatch):
    kernels = native.load("_cpu").Layers(request.param, cpu.parallel_for_address())
    monkeypatch.setattr(launch, "kernels", lambda: kernels)
    # This mode fills every new tensor with NaN, so that a cell nothing wrote shows.
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture(params=["blas", "onednn", "thin", "bfloat16"])
def precision(request, monkeypatch):
    """Each way to multiply, whatever this processor would choose."""
    if request.param == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("torch has no oneDNN")
    monkeypatch.setattr(products, "onednn_is_wider", lambda: request.param == "onednn")
    monkeypatch.setattr(products, "blas_is_untuned", lambda: request.param == "thin")
    monkeypatch.setattr(products, "_FEWEST_THIN_WEIGHTS", 0)
    monkeypatch.setattr(products, "_FEWEST_ONEDNN_MULTIPLIES", 0)
    monkeypatch.setattr(products, "multiplies_natively", lambda dtype: True)
    return torch.bfloat16 if request.param == "bfloat16" else torch.float32


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def weights(*shapes):
    """A weight and a bias for each shape."""
    tensors = iter(normal(*(each for shape in shapes for each in (shape, shape[:1]))))
    return [x for w in tensors for x in (w / w[0].numel() ** 0.5, next(tensors))]


def drop(x, p):
    if not p:
        return x
    rows = torch.arange(x[..., 0].numel()).view(1, 1, -1)
    keep = sampler.keep_mask(sampler.draw_seed(x.device), p, rows, x.shape[-1])
    return x * keep.view(x.shape) * sampler.keep_scale(p)


def results(function, tensors, autocast=torch.float32):
    leaves = [x.detach().requires_grad_() for x in tensors]
    torch.manual_seed(1)
    with torch.autocast("cpu", autocast, enabled=autocast != torch.float32):
        out = function(*leaves)
    # Transposed, since a gradient need not be contiguous.
    grad = normal(out.shape[::-1])[0].bfloat16().permute(*reversed(range(out.dim())))
    return out, *torch.autograd.grad(out, leaves, grad.to(out.dtype))


def check(fused, plain, tensors, autocast=torch.float32):
    """Allows twice the error of plain PyTorch in the same precision, plus a rounding floor."""
    exact = results(plain, [x.double() for x in tensors])
    peers = results(plain, tensors, autocast)
    eps = max(torch.finfo(dtype).eps for dtype in (autocast, *(x.dtype for x in tensors)))
    roundings = 16 if eps < 1e-6 else 1
    for i, got in enumerate(results(fused, tensors, autocast)):
        assert got.shape == exact[i].shape
        floor = roundings * eps * max(exact[i].abs().max().item(), 1)
        allowed = 2 * (peers[i] - exact[i]).abs().max().item() + floor
        assert (got - exact[i]).abs().max().item() <= allowed, f"result {i}"


@pytest.mark.parametrize("shape", [*SHAPES, (1, 70, 1100)])
def test_linear(shape, precision):
    check(layers.linear, F.linear, [*normal(shape), *weights((115, shape[2]))], precision)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_add_dropout(shape, p, dtype):
    x, other, positions = normal(shape, shape, shape[1:])
    check(
        lambda x, other: layers.add_dropout(x, positions, other, p),
        lambda x, other: drop(x + positions + other, p),
        [x.to(dtype), other],
    )


def test_dropout_keeps_its_share_in_every_row_and_column():
    ones, zeros = torch.ones(1, 2000, 2000), torch.zeros(2000, 2000)
    torch.manual_seed(0)
    first, second = (layers.add_dropout(ones, zeros, zeros[None], 0.25)[0] > 0 for _ in range(2))
    pairs = first & second, first[1:] & first[:-1], first[:, 1:] & first[:, :-1]
    for kept, share in (first, 0.75), *((pair, 0.75**2) for pair in pairs):
        deviation = (share * (1 - share) / 2000) ** 0.5
        assert abs(kept.float().mean() - share) < 5 * deviation / 2000**0.5
        assert all((kept.float().mean(dim) - share).abs().max() < 5 * deviation for dim in (0, 1))


def plain_add_norm(x, weight, bias, branch, p):
    return F.layer_norm(x + drop(branch, p), weight.shape, weight, bias)


def fused_add_norm(x, weight, bias, branch, p):
    return layers.add_norm(x, branch, weight, bias, 1e-5, p)


@pytest.mark.parametrize(
    ("dtype", "p"), [(torch.float32, 0), (torch.float32, 0.3), (torch.bfloat16, 0.3)]
)
@pytest.mark.parametrize("first_weight", [-1, 1e-4, 0])
@pytest.mark.parametrize("shape", SHAPES[1:])
def test_add_norm(shape, first_weight, dtype, p):
    x, branch, weight, bias = normal(shape, shape, shape[2:], shape[2:])
    weight = weight.abs() + 0.5
    weight[0] = first_weight
    tensors = [x + 3, weight, bias, branch.to(dtype)]
    check(partial(fused_add_norm, p=p), partial(plain_add_norm, p=p), tensors)


@pytest.mark.parametrize(("activation", "p"), [("gelu", 0), ("gelu", 0.3), ("relu", 0.3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_feed_forward(shape, activation, p, precision, monkeypatch):
    # Several chunks, of which the later ones are computed again.
    monkeypatch.setattr(FEED_FORWARD, "CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(FEED_FORWARD, "FEWEST_CHUNK_ROWS", 50)
    monkeypatch.setattr(FEED_FORWARD, "MOST_KEPT_BYTES", 20_000)

    def plain(x, w1, b1, w2, b2):
        return F.linear(drop(getattr(F, activation)(F.linear(x, w1, b1)), p), w2, b2)

    def fused(x, *rest):
        return layers.feed_forward(x, rest[:2], rest[2:], activation, p)

    tensors = [*normal(shape), *weights((75, shape[2]), (shape[2], 75))]
    if activation == "relu":
        # Eighths, so that no rounding moves a hidden value across the kink.
        tensors[:3] = tensors[0].round(), *((x * 8).round() / 8 for x in tensors[1:3])
    check(fused, plain, tensors, precision)


def test_gelu_is_exact_over_its_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, -1e5, 1e5, 1e30])])
    one = torch.ones(1, 1), torch.zeros(1)
    got = results(lambda x: layers.feed_forward(x, one, one, "gelu", 0), [x[:, None]])
    want = results(F.gelu, [x[:, None].double()])
    torch.testing.assert_close([x.double() for x in got], want, atol=1e-6, rtol=3e-7)


@pytest.mark.parametrize("winograd", [False, True])
@pytest.mark.parametrize("shape", [*SHAPES, (2, 3, 8), (2, 4, 8), (1, 130, 8)])
def test_circular_conv(shape, winograd, precision, monkeypatch):
    monkeypatch.setattr(CONVOLUTION, "FEWEST_ROWS", 0 if winograd else 10**6)
    monkeypatch.setattr(CONVOLUTION, "FEWEST_CHANNELS", 0)

    def plain(x, weight, bias):
        return F.conv1d(F.pad(x.mT, (1, 1), "circular"), weight, bias).mT

    check(layers.circular_conv, plain, [*normal(shape), *weights((19, shape[2], 3))], precision)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(4, 1, 3), *SHAPES[1:], (1, 128, 8), (1, 129, 8), (1, 130, 8)])
def test_norm_elu_pool(shape, training, dtype):
    x, weight, bias, mean, deviation = normal(shape, *[shape[2:]] * 4)
    updated = []

    def running(like):
        updated.append([mean.to(like, copy=True), deviation.to(like) ** 2 + 0.5])
        return updated[-1]

    def plain(x, weight, bias):
        normed = F.batch_norm(x.mT.to(weight), *running(weight), weight, bias, training)
        return F.max_pool1d(F.elu(normed), 3, 2, 1).mT

    def fused(x, weight, bias):
        momentum = 0.1 if training else None
        return layers.norm_elu_pool(x, weight, bias, running(weight), momentum, 1e-5)

    # Halves, so that windows hold ties.
    check(fused, plain, [((x * 2).round() / 2).to(dtype), weight, bias])
    torch.testing.assert_close(updated[-1], updated[-2])


def test_nan_is_never_pooled_or_activated_away():
    x, (weight, bias) = normal((1, 9, 4))[0], weights((4, 4))
    x[0, 3, 1] = torch.nan
    pooled = layers.norm_elu_pool(x, bias, bias, (bias, bias.abs()), None, 1e-5)
    assert pooled.isnan().nonzero().tolist() == [[0, 1, 1], [0, 2, 1]]
    for activation in ("gelu", "relu"):
        out = layers.feed_forward(x, (weight, bias), (weight, bias), activation, 0.5)
        assert torch.equal(out.isnan(), x.isnan().any(2, keepdim=True).expand_as(x))


@pytest.mark.parametrize(("backend", "per_query"), [("cpu", 0), ("cpu", 1), ("reference", 0)])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("shape", "heads"), [((1, 9, 1), 1), ((3, 70, 13), 3), ((2, 33, 32), 2)])
def test_self_attention(shape, heads, masked, backend, per_query, precision):
    _, length, width = shape
    inner = width // heads * heads
    index = torch.arange(length * 4).view(length, 4) * 7 % length if per_query else None
    call = layers.Call(heads, Options(factor=2, masked=masked, backend=backend), 5, index)

    def plain(x, *rest):
        projected = (F.linear(x, *rest[i : i + 2]) for i in (0, 2, 4))
        qkv = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in projected)
        out = probsparse_attention(*qkv, factor=2, masked=masked, seed=5, sample_index=index)
        return F.linear(out.transpose(1, 2).flatten(2), *rest[6:])

    def fused(x, *rest):
        q, k, v, out = (rest[i : i + 2] for i in (0, 2, 4, 6))
        if masked:
            return F.linear(layers.project_and_attend(x, q, k, v, call).flatten(2), *out)
        return layers.attend_and_project(x, q, k, v, out, call)

    tensors = [*normal(shape), *weights(*[(inner, width)] * 3, (width, inner))]
    # Eighths, so that q and k are exact in every precision and select the same rows.
    tensors[:5] = tensors[0].round(), *((x * 8).round() / 8 for x in tensors[1:5])
    check(fused, plain, tensors, precision)


def test_weights_of_another_shape_are_refused():
    x, short = normal((2, 6, 8), (7,))
    with pytest.raises(ValueError, match="differ in shape"):
        layers.add_norm(x, x, short, short, 1e-5, 0)
    with pytest.raises(ValueError, match="differ in shape"):
        layers.add_norm(x, x[:1], x[0, 0], x[0, 0], 1e-5, 0)
    with pytest.raises(ValueError, match="differ in shape"):
        layers.feed_forward(x, (x[0], short), (x[0].T, x[0, 0]), "gelu", 0)
    with pytest.raises(ValueError, match="differ in shape"):
        layers.norm_elu_pool(x, short, short, (short, short), None, 1e-5)
