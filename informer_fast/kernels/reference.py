"""ProbSparse attention in plain PyTorch: the readable definition, and the path for any device."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import sampler
from informer_fast.kernels.problem import Gradients, Inputs, Outputs, Plan


class Kernels:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def forward(self, inputs: Inputs, outputs: Outputs) -> None:
        with torch.autocast(self.plan.device.type, enabled=False):
            if inputs.extents is None:
                return _forward(self.plan, 0, inputs, outputs)
            for result, blank in zip(outputs, (0, -1, 0), strict=True):
                result.fill_(blank)
            for plan, first_head, cut, results, queries, _ in _sequences(
                self.plan, inputs, outputs
            ):
                _forward(plan, first_head, cut, results)
                outputs.out[queries] = results.out

    def backward(self, inputs: Inputs, outputs: Outputs, grads: Gradients) -> None:
        with torch.autocast(self.plan.device.type, enabled=False):
            if inputs.extents is None:
                return _backward(self.plan, 0, inputs, outputs, grads)
            for grad in grads[1:]:
                grad.zero_()
            for plan, first_head, cut, results, queries, keys in _sequences(
                self.plan, inputs, outputs
            ):
                own = Gradients(grads.out[queries], grads.q[queries], grads.k[keys], grads.v[keys])
                _backward(plan, first_head, cut, results, own)
                grads.q[queries], grads.k[keys], grads.v[keys] = own[1:]


def _forward(plan: Plan, first_head: int, inputs: Inputs, outputs: Outputs) -> None:
    q, k, v = (x.to(outputs.lse.dtype) for x in inputs[:3])
    out, selected, lse = outputs

    sample = inputs.sample_index
    if sample is None:
        sample = sampler.draw_keys(plan.k_len, plan.n_sample, inputs.seed, plan.device)
    if plan.per_query:
        dots = torch.stack([(q * k[:, :, keys]).sum(-1) for keys in sample.unbind(1)], dim=2)
    else:
        dots = k[:, :, sample] @ q.mT
    scores = dots.amax(2) - dots.sum(2) / plan.k_len

    # Unlike topk, a stable sort gives ties to the lower index. It ranks NaN first.
    ranking = scores.argsort(dim=-1, descending=True, stable=True)
    selected.copy_(ranking[..., : plan.n_top].sort(-1).values)

    logits = _logits(plan, q.gather(2, _across(selected, q)), k, selected)
    lse.zero_()  # the backward pass has no use for it
    weights = logits.softmax(-1)
    if plan.dropout_p:
        weights *= _dropout_factors(plan, first_head, inputs, outputs)

    if not plan.masked:
        out.copy_(v.mean(2, keepdim=True))
    else:
        out.copy_(v.cumsum(2) / _row_numbers(v) if plan.mean_fill else v.cumsum(2))
    out.scatter_(2, _across(selected, v), (weights @ v).to(out.dtype))


def _backward(
    plan: Plan, first_head: int, inputs: Inputs, outputs: Outputs, grads: Gradients
) -> None:
    q, k, v, grad_out = (x.to(outputs.lse.dtype) for x in (*inputs[:3], grads.out))
    q_rows, out_rows = _across(outputs.selected, q), _across(outputs.selected, v)
    q_top, grad_top = q.gather(2, q_rows), grad_out.gather(2, out_rows)

    softmax = weights = _logits(plan, q_top, k, outputs.selected).softmax(-1)
    grad_weights = grad_top @ v.mT
    if plan.dropout_p:
        factors = _dropout_factors(plan, first_head, inputs, outputs)
        weights, grad_weights = softmax * factors, grad_weights * factors
    grad_weights -= (softmax * grad_weights).sum(-1, keepdim=True)
    grad_logits = grad_weights.mul_(softmax).mul_(plan.scale)

    grad_fill = grad_out.scatter(2, out_rows, 0)
    if not plan.masked:
        grad_fill = grad_fill.sum(2, keepdim=True) / plan.k_len
    else:
        grad_fill = grad_fill / _row_numbers(v) if plan.mean_fill else grad_fill
        grad_fill = grad_fill.flip(2).cumsum(2).flip(2)

    grads.q.zero_().scatter_(2, q_rows, (grad_logits @ k).to(plan.dtype))
    grads.k.copy_(grad_logits.mT @ q_top)
    torch.add(weights.mT @ grad_top, grad_fill, out=grads.v)


def _logits(plan: Plan, q_top: Tensor, k: Tensor, selected: Tensor) -> Tensor:
    logits = (q_top * plan.scale) @ k.mT
    if plan.masked:
        later = torch.arange(plan.k_len, device=plan.device) > selected[..., None]
        logits.masked_fill_(later, -torch.inf)
    return logits


def _dropout_factors(plan: Plan, first_head: int, inputs: Inputs, outputs: Outputs) -> Tensor:
    keep = sampler.keep_mask(inputs.seed, plan.dropout_p, outputs.selected, plan.k_len, first_head)
    return keep.to(outputs.lse.dtype) * sampler.keep_scale(plan.dropout_p)


def _across(selected: Tensor, like: Tensor) -> Tensor:
    return selected[..., None].expand(-1, -1, -1, like.shape[3])


def _row_numbers(v: Tensor) -> Tensor:
    return torch.arange(1, v.shape[2] + 1, device=v.device, dtype=v.dtype)[:, None]


def _sequences(plan: Plan, inputs: Inputs, outputs: Outputs) -> Iterator[tuple[Any, ...]]:
    """For each sequence with its padding cut out: `_forward`'s arguments, and the indices of its
    real queries and keys. Those take copies, which the caller writes back."""
    q, k, v, seed, _, extents, query_order, key_order = inputs
    assert extents is not None
    for b, (q_len, k_len, n_top, n_sample) in enumerate(extents.tolist()):
        if q_len and k_len:
            queries, keys = _real_rows(b, q_len, query_order), _real_rows(b, k_len, key_order)
            selected, lse = (x[b : b + 1, :, :n_top] for x in outputs[1:])
            own = replace(plan, q_len=q_len, k_len=k_len, n_top=n_top, n_sample=n_sample)
            cut = Inputs(q[queries], k[keys], v[keys], seed, None, None)
            results = Outputs(outputs.out[queries], selected, lse)
            yield own, b * plan.heads, cut, results, queries, keys


def _real_rows(b: int, length: int, order: Tensor | None) -> tuple[Any, ...]:
    rows = torch.arange(length) if order is None else order[b, :length]
    return slice(b, b + 1), slice(None), rows
