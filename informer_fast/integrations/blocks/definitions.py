"""What the routes of model/fusion.py compute, in plain PyTorch and under the same signatures.

Only the probe runs these.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from informer_fast.kernels import probsparse_attention
from informer_fast.kernels.layers import Affine, Branch, Call, Context, Form, Rows
from informer_fast.model.attention import merge_heads
from informer_fast.model.fusion import Inner, Input, Projections


def begin() -> Context:
    cpu, dtype = torch.device("cpu"), torch.float64
    no_kernels: Any = SimpleNamespace(name="none", device=cpu, full_dtype=dtype, dtype=dtype)
    return Context(no_kernels)


def linear(context: Context, x: Tensor, affine: Affine) -> Tensor:
    return F.linear(x, *affine)


def add(context: Context, x: Input, branch: Branch, dropout_p: float) -> Tensor:
    return context.full(x) + F.dropout(branch.rows, dropout_p)


def add_norm(
    context: Context, x: Input, branch: Branch | None, norm: Any, dropout_p: float, form: Form
) -> Rows:
    out = norm(x if branch is None else add(context, x, branch, dropout_p))
    return Rows(out, out)


def feed_forward(
    context: Context, x: Input, expand: Affine, contract: Affine, activation: str, dropout_p: float
) -> Branch:
    hidden = getattr(F, activation)(F.linear(context.rounded(x), *expand))
    return Branch(F.linear(F.dropout(hidden, dropout_p), *contract))


def distil(context: Context, x: Tensor, conv: Any, norm: Any) -> Rows:
    return Rows(F.max_pool1d(F.elu(norm(conv(x.mT))), 3, 2, 1).mT, None)


def attention(
    context: Context, x: Tensor, source: Tensor, weights: Projections, inner: Inner
) -> tuple[Branch, None]:
    pairs = zip((x, source, source), weights[:3], strict=True)
    qkv = [F.linear(rows, *affine).unflatten(2, (weights.heads, -1)) for rows, affine in pairs]
    if isinstance(inner, Call):
        sample: Any = {"seed": inner.seed, "sample_index": inner.sample_index}
        options = inner.options._replace(backend="reference")._asdict()
        q, k, v = (each.transpose(1, 2) for each in qkv)
        out = probsparse_attention(q, k, v, **options, **sample).transpose(1, 2)
    else:
        out, _ = inner(*qkv)
    return Branch(F.linear(merge_heads(out, len(weights.v[1]), weights.mix), *weights.out)), None
