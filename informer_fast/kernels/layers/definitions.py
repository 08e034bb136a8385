"""Each fused layer beside its definition in plain PyTorch, with inputs for both.

The tests of both devices and the check on first use all run these. Where rounding could move a
selection, a pooled row or ReLU's kink, the inputs are exact in every precision.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.kernels import layers, probsparse_attention, sampler
from informer_fast.kernels.layers import Branch, Context, Form, Rows

SEED = 0x7EDCBA9876543210
Shape = tuple[int, int, int]


class Case(NamedTuple):
    """`fused` takes a context whose seed is `SEED`, and then the tensors."""

    fused: Callable[..., Sequence[Tensor]]
    plain: Callable[..., Sequence[Tensor]]
    tensors: list[Tensor]


def normal(*shapes: Sequence[int]) -> list[Tensor]:
    generator = torch.Generator("cpu").manual_seed(0)
    options: Any = {"generator": generator, "dtype": torch.float32, "device": "cpu"}
    return [torch.randn(shape, **options) for shape in shapes]


def affines(*shapes: Sequence[int]) -> list[Tensor]:
    """A weight and a bias for each shape."""
    tensors = iter(normal(*(each for shape in shapes for each in (shape, shape[:1]))))
    return [x for w in tensors for x in (w / w[0].numel() ** 0.5, next(tensors))]


def _in_steps(step: float, *tensors: Tensor) -> list[Tensor]:
    return [(x / step).round() * step for x in tensors]


def _drop(x: Tensor, p: float) -> Tensor:
    rows = torch.arange(x[..., 0].numel(), device=x.device).view(1, 1, -1)
    return x * sampler.keep_mask(SEED, p, rows, x.shape[-1]).view(x.shape) * sampler.keep_scale(p)


def _written(rows: Rows) -> list[Tensor]:
    return [x for x in rows if x is not None]


def _forms(x: Tensor, form: Form) -> list[Tensor]:
    return [x, x] if form is Form.BOTH else [x]


def _conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv1d(F.pad(x.mT, (1, 1), "circular"), weight, bias).mT


def linear(shape: Shape, count: int = 2, width: int = 115) -> Case:
    def fused(context: Context, x: Tensor, *rest: Tensor) -> list[Tensor]:
        context.round_weights([*rest[::2], *rest[1::2]])
        return [layers.linear(context, x, rest[::2], rest[1::2])]

    def plain(x: Tensor, *rest: Tensor) -> list[Tensor]:
        return [F.linear(x, torch.cat(rest[::2]), torch.cat(rest[1::2]))]

    return Case(fused, plain, [*normal(shape), *affines(*[(width, shape[2])] * count)])


def embedding(shape: Shape, p: float = 0.3, marks: bool = True, form: Form = Form.BOTH) -> Case:
    """With `marks` the times come from a linear layer, and otherwise they are given."""
    batch, length, width = shape
    x, features, times, positions = normal((batch, length, 3), (batch, length, 4), shape, shape[1:])
    conv_weight, conv_bias, *of_marks = affines((width, 3, 3), (width, 4))

    def fused(context: Context, x: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> Any:
        times = layers.Marks(*rest) if marks else rest[0]
        return _written(layers.embed(context, x, (weight, bias), positions.to(x), times, p, form))

    def plain(x: Tensor, weight: Tensor, bias: Tensor, *rest: Tensor) -> list[Tensor]:
        times = F.linear(*rest) if marks else rest[0]
        return _forms(_drop(_conv(x, weight, bias) + positions.to(x) + times, p), form)

    rest = [features, *of_marks] if marks else [times]
    return Case(fused, plain, [x, conv_weight, conv_bias, *rest])


def norm(shape: Shape, p: float = 0.3, addends: int = 2, form: Form = Form.BOTH) -> Case:
    """`addends` is 0 for no branch, 1 for a branch, and 2 for a branch and its bias."""
    x, branch, weight, bias, branch_bias = normal(shape, shape, *[shape[2:]] * 3)

    def fused(context: Context, x: Tensor, weight: Tensor, bias: Tensor, *added: Tensor) -> Any:
        branch = Branch(*added) if added else None
        return _written(layers.add_norm(context, x, branch, (weight, bias), 1e-5, p, form))

    def plain(x: Tensor, weight: Tensor, bias: Tensor, *added: Tensor) -> list[Tensor]:
        total = x + _drop(sum(added, torch.zeros_like(x)), p)
        return _forms(F.layer_norm(total, weight.shape, weight, bias), form)

    added = [*_in_steps(1 / 16, branch), branch_bias][:addends]
    return Case(fused, plain, [x + 3, weight.abs() + 0.5, bias, *added])


def feed_forward(shape: Shape, hidden: int, activation: str, p: float = 0.3) -> Case:
    def fused(context: Context, x: Tensor, *rest: Any) -> list[Tensor]:
        branch: Any = layers.feed_forward(context, x, rest[:2], rest[2:], activation, p)
        return [branch.rows + branch.bias]

    def plain(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> list[Tensor]:
        return [F.linear(_drop(getattr(F, activation)(F.linear(x, w1, b1)), p), w2, b2)]

    tensors = [*normal(shape), *affines((hidden, shape[2]), (shape[2], hidden))]
    if activation == "relu":
        tensors[:3] = tensors[0].round(), *_in_steps(1 / 8, *tensors[1:3])
    return Case(fused, plain, tensors)


def convolution(shape: Shape, width: int = 19) -> Case:
    return Case(
        lambda context, x, *affine: [layers.circular_conv(context, x, affine)],
        lambda *tensors: [_conv(*tensors)],
        [*normal(shape), *affines((width, shape[2], 3))],
    )


def pool(shape: Shape, training: bool, form: Form = Form.BOTH) -> Case:
    """The running statistics are results too."""
    x, weight, bias, mean, deviation = normal(shape, *[shape[2:]] * 4)
    statistics = _in_steps(1 / 16, mean, deviation**2 + 0.5)

    def fused(context: Context, x: Tensor, *affine: Any) -> list[Tensor]:
        running: Any = [each.to(x, copy=True) for each in statistics]
        momentum = 0.1 if training else None
        rows = layers.norm_elu_pool(context, x, affine, running, momentum, 1e-5, form)
        return [*_written(rows), *running]

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        mean, variance = (each.to(x, copy=True) for each in statistics)
        normed = F.batch_norm(x.mT, mean, variance, weight, bias, training)
        return [*_forms(F.max_pool1d(F.elu(normed), 3, 2, 1).mT, form), mean, variance]

    # No window holds a tie, which torch's own rounding could break either way.
    distinct = _in_steps(1 / 2, x)[0] + torch.arange(shape[1], device="cpu")[:, None] % 3 / 8
    return Case(fused, plain, [distinct, weight + weight.sign() / 4, bias])


def attention(shape: Shape, call: layers.Call, compact: bool, head_size: int = 8) -> Case:
    """Self-attention between its four projections."""
    heads, options, seed, index = call
    inner, width = heads * head_size, shape[2]

    def fused(context: Context, x: Tensor, *rest: Any) -> list[Tensor]:
        q, k, v, out = (rest[i : i + 2] for i in (0, 2, 4, 6))
        context.round_weights([*rest[::2], *rest[1::2]])
        if compact and not options.masked:
            return [layers.attend_and_project(context, x, q, k, v, out, call)]
        if compact:
            rows = layers.project_and_attend(context, x, q, k, v, call)
        else:
            packed = [layers.linear(context, x, rest[0:6:2], rest[1:6:2])]
            rows = layers.attend(context, packed, call, by_head=options.masked)
            rows = rows.transpose(1, 2) if options.masked else rows
        return [layers.linear(context, rows.flatten(2), out[:1], out[1:])]

    def plain(x: Tensor, *rest: Tensor) -> list[Tensor]:
        projected = (F.linear(x, *rest[i : i + 2]) for i in (0, 2, 4))
        q, k, v = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in projected)
        out = probsparse_attention(q, k, v, **options._asdict(), seed=seed, sample_index=index)
        return [F.linear(out.transpose(1, 2).flatten(2), *rest[6:])]

    tensors = [*normal(shape), *affines(*[(inner, width)] * 3, (width, inner))]
    tensors[:5] = tensors[0].round(), *_in_steps(1 / 8, *tensors[1:5])
    tensors[7] *= (inner / width) ** 0.5  # so that gradients do not grow with the width
    return Case(fused, plain, tensors)


def results(function: Callable[..., Sequence[Tensor]], tensors: list[Tensor]) -> list[Tensor]:
    """The outputs and the tensors' gradients, on the CPU in float64."""
    leaves = [x.detach().requires_grad_() for x in tensors]
    outputs = function(*leaves)
    learned = [x for x in outputs if x.requires_grad]
    # Transposed, since a gradient need not be contiguous.
    drawn = _in_steps(1 / 16, *normal(*(x.shape[::-1] for x in learned)))
    grads = [grad.to(x).permute(2, 1, 0) for grad, x in zip(drawn, learned, strict=True)]
    everything = *outputs, *torch.autograd.grad(learned, leaves, grads)
    return [x.detach().to("cpu", torch.float64) for x in everything]
