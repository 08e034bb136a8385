"""Other ways to compute attention, each `[B,H,L,D]` in and out, with Lq = Lk."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def has_neuralforecast() -> bool:
    return find_spec("neuralforecast") is not None


def neuralforecast_attention(factor: int) -> Attend:
    """neuralforecast's copy of the published layer, which takes `[B,L,H,D]`."""
    layer = import_module("neuralforecast.models.informer").ProbAttention(False, factor)
    return lambda q, k, v: layer(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), None)[0]


def published_attention(
    q: Tensor, k: Tensor, v: Tensor, n_top: int, masked: bool = False
) -> Tensor:
    """The published formulation: a sample for each query, gathered into `[B,H,L,U,D]`.

    Its indices are made on the host whatever the device, as they are there.
    `python -m benchmarks rendering` compares its numbers and time with neuralforecast's.
    """
    batch, heads, length, size = q.shape
    sampled_keys = k[:, :, torch.randint(length, (length, n_top))]
    dots = (q[..., None, :] @ sampled_keys.mT)[..., 0, :]
    scores = dots.max(-1).values - dots.sum(-1) / length
    selected = scores.topk(n_top, sorted=False).indices
    del sampled_keys, dots, scores  # the published code frees them before it attends

    rows = torch.arange(batch).view(-1, 1, 1), torch.arange(heads).view(1, -1, 1), selected
    logits = q[rows] @ k.mT * size**-0.5
    if masked:
        logits.masked_fill_(torch.arange(length, device=q.device) > selected[..., None], -torch.inf)
    out = v.cumsum(2) if masked else v.mean(2, keepdim=True).expand_as(v).clone()
    out[rows] = (logits.softmax(-1) @ v).type_as(out)
    return out


def plain_autograd(q: Tensor, k: Tensor, v: Tensor, sample: Tensor) -> Tensor:
    """One sample for all queries, with torch's fused attention on the selected rows."""
    rows = _selected_rows(q.detach(), k.detach(), sample)
    exact = F.scaled_dot_product_attention(q.gather(2, rows), k, v)
    # The gradients of `sum` and `scatter_add` are views; `mean` and `scatter` each cost a pass.
    mean = v.sum(2, keepdim=True) / v.shape[2]
    return mean.expand_as(v).scatter_add(2, rows, exact - mean)


def plain_by_hand(q: Tensor, k: Tensor, v: Tensor, sample: Tensor) -> Tensor:
    return PlainByHand.apply(q, k, v, sample)


class PlainByHand(torch.autograd.Function):
    """One sample for all queries, with a backward pass that makes as few passes as torch allows."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, sample: Tensor) -> Tensor:
        rows = _selected_rows(q, k, sample)
        if not _loops_over_batch(q):
            k, v = k.contiguous(), v.contiguous()  # once, not in every product
        q_top = q.gather(2, rows) * q.shape[3] ** -0.5
        weights = _product(q_top, k.mT).softmax(-1)
        exact = _product(weights, v)
        ctx.save_for_backward(rows, q_top, k, v, weights, exact)
        return torch.empty_like(v).copy_(v.mean(2, keepdim=True)).scatter_(2, rows, exact)

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        rows, q_top, k, v, weights, exact = ctx.saved_tensors
        grad_top = grad_out.gather(2, rows)
        expected = (grad_top * exact).sum(-1, keepdim=True)
        grad_logits = _product(grad_top, v.mT).sub_(expected).mul_(weights)
        grad_fill = (grad_out.sum(2, keepdim=True) - grad_top.sum(2, keepdim=True)) / v.shape[2]
        grad_q_top = _product(grad_logits, k).mul_(k.shape[3] ** -0.5)
        grad_q = torch.zeros_like(grad_out).scatter_(2, rows, grad_q_top)
        return grad_q, grad_logits.mT @ q_top, (weights.mT @ grad_top).add_(grad_fill), None


def full_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Exact attention through its L x L matrix."""
    return ((q * q.shape[3] ** -0.5) @ k.mT).softmax(-1) @ v


def _selected_rows(q: Tensor, k: Tensor, sample: Tensor) -> Tensor:
    dots = _product(k.index_select(2, sample), q.mT)
    scores = dots.amax(2) - dots.sum(2) / k.shape[2]
    return scores.topk(len(sample), sorted=False).indices[..., None].expand(-1, -1, -1, q.shape[3])


def _loops_over_batch(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, which would copy a transposed `[B,L,H,D]` buffer; one sequence needs no copy."""
    if not _loops_over_batch(a):
        return a @ b
    out = a.new_empty(*a.shape[:3], b.shape[3])
    for left, right, result in zip(a, b, out, strict=True):
        torch.bmm(left, right, out=result)
    return out
