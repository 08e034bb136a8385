"""ProbSparse self-attention with its projections, using how few of its rows are distinct.

Only a head's u selected queries have a gradient. Without the mask, its output also has just u + 1
distinct rows: the selected ones and the mean. So five of the layer's twelve products run on
*compact* rows, `[H,B,u+1,width]`: a head's selected rows, then one that stands for all the others.
A call must leave some queries unselected.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import problem
from informer_fast.kernels.arguments import Options
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.layers.attention import Call, split_heads
from informer_fast.kernels.layers.context import Affine, Context
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.layers.linear import as_matrix, parts

_cached_row_count = lru_cache(row_count)


def compact_rows_pay(context: Context, x: Tensor, options: Options) -> bool:
    """Whether enough of the queries of `x` `[B,L,C]` go unselected to pay for moving the others."""
    batch, length, width = x.shape
    skipped = length - 2 * _cached_row_count(length, options.factor, options.n_top)
    return context.kernels.pays_to_skip(batch * skipped * width**2)


def project_and_attend(
    context: Context, x: Tensor, q: Affine, k: Affine, v: Affine, call: Call
) -> Tensor:
    """Attention between the projections of `x` `[B,L,C]`, as `[B,L,H,D]`."""
    rows, positions = _ProjectAndAttend.run(context.rounded(x), *q, *k, *v, context, call)
    if call.options.masked:
        return rows
    # Laid out by head, since only a layer with `mix` cannot project the compact rows themselves.
    top, mean = rows.transpose(0, 1).split([rows.shape[2] - 1, 1], dim=2)
    index = positions.transpose(0, 1)[:, :, :-1, None].expand_as(top)
    return mean.expand(-1, -1, x.shape[1], -1).scatter(2, index, top).transpose(1, 2)


def attend_and_project(
    context: Context, x: Tensor, q: Affine, k: Affine, v: Affine, out: Affine, call: Call
) -> Tensor:
    """Unmasked attention between the projections of `x` `[B,L,C]`, projected by `out`."""
    rows, positions = _ProjectAndAttend.run(context.rounded(x), *q, *k, *v, context, call)
    return _ProjectCompact.run(rows, *out, positions, context, x.shape[1])


def _counting(like: Tensor, dim: int) -> Tensor:
    return torch.arange(like.shape[dim], device=like.device)


def _compact_positions(selected: Tensor) -> Tensor:
    """`[H,B,u+1]`. The selection ascends, so its first gap is where it stops counting from 0."""
    gap = (selected == _counting(selected, 2)).sum(2, keepdim=True)
    return torch.cat([selected, gap], dim=2).transpose(0, 1).contiguous()


def _gather(kernels: Kernels, x: Tensor, positions: Tensor) -> Tensor:
    """The compact rows of dense `[B,L,H,D]` heads, or of `[B,L,C]` rows that the heads share."""
    index = positions.add(_counting(positions, 1)[:, None], alpha=x.shape[1])
    if x.dim() == 4:
        index = _counting(positions, 0)[:, None, None].add(index, alpha=x.shape[2])
    out = kernels.empty((index.numel(), x.shape[-1]), x.dtype)
    torch.index_select(x.reshape(-1, x.shape[-1]), 0, index.view(-1), out=out)
    return out.view(*positions.shape, -1)


def _scatter(kernels: Kernels, rows: Tensor, positions: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`[B,L,H,D]` heads that are zero but for the compact rows."""
    out = kernels.empty(shape, rows.dtype).zero_()
    out.permute(2, 0, 1, 3).scatter_(2, positions[..., None].expand_as(rows), rows)
    return out


def _spread(kernels: Kernels, rows: Tensor, positions: Tensor, length: int) -> Tensor:
    """`[B,L,C]`: each head adds its last row everywhere, and the others at their positions."""
    out = kernels.empty((positions.shape[1], length, rows.shape[-1]), rows.dtype)
    kernels.run("spread", out, rows, positions, *positions.shape)
    return out


def _batched_product(kernels: Kernels, a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b, out=kernels.empty((*a.shape[:2], b.shape[2]), a.dtype))


class _ProjectAndAttend(Layer):
    """Returns `[B,L,H,D]` if masked and compact rows if not, and the compact positions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        w_q, b_q, w_k, b_k, w_v, b_v, context, call = arguments
        kernels, rows = context.kernels, as_matrix(x)
        # q has a product of its own, so that all but its compact rows can be freed.
        weights = context.stacked(w_q), context.stacked(w_k, w_v)
        biases = context.stacked(b_q), context.stacked(b_k, b_v)
        packed = [
            kernels.product(rows, weight.T, bias).view(*x.shape[:2], -1)
            for weight, bias in zip(weights, biases, strict=True)
        ]
        q, k, v = split_heads(packed, call.heads)
        prepared, inputs = call.prepare(*(each.transpose(1, 2) for each in (q, k, v)))
        out, selected, lse = prepared.forward(inputs)
        positions, out = _compact_positions(selected), out.transpose(1, 2)
        result = out if call.options.masked else _gather(kernels, out, positions)
        if not call.options.masked:
            q, out = _gather(kernels, q, positions), result
        options = call.options._replace(n_top=selected.shape[2], backend=prepared.backend)
        ctx.set_materialize_grads(False)
        ctx.kernels, ctx.call = kernels, Call(call.heads, options, inputs.seed, None)
        ctx.save_for_backward(x, *weights, positions, q, packed[1], out, selected, lse, result)
        return result, positions

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, _: Any, x: Tensor, *saved: Tensor) -> Gradients:
        w_q, w_kv, positions, *attended, _ = saved
        kernels, needs, rows = ctx.kernels, ctx.needs_input_grad, as_matrix(x)
        grad_q, grad_kv = _differentiate(kernels, ctx.call, grad, positions, *attended)
        grad_x = grad_w_q = grad_w_kv = None
        if needs[0]:
            by_head = _batched_product(kernels, grad_q, w_q.unflatten(0, (ctx.call.heads, -1)))
            grad_x = _spread(kernels, by_head, positions, x.shape[1])
            kernels.add_product(as_matrix(grad_x), grad_kv, w_kv)
        if needs[1]:
            chosen = _gather(kernels, x, positions).flatten(1, 2)
            grad_w_q = _batched_product(kernels, grad_q.mT, chosen).flatten(0, 1)
        if needs[3] or needs[5]:
            grad_w_kv = kernels.weight_gradient(grad_kv, rows)
        (w_k, w_v), (b_k, b_v) = parts(grad_w_kv, 2), parts(kernels.column_sums(grad_kv), 2)
        return grad_x, grad_w_q, grad_q.sum(1).flatten(), w_k, b_k, w_v, b_v


def _differentiates_compactly(options: Options) -> bool:
    """The mask and the dropout draws both depend on where a row stands."""
    return not (options.masked or options.dropout_p)


def _differentiate(
    kernels: Kernels, call: Call, grad: Tensor, positions: Tensor, *attended: Tensor
) -> tuple[Tensor, Tensor]:
    """The operator's backward pass: q's gradient `[H,B*(u+1),D]`, and k's and v's as one matrix."""
    q, kv, out, selected, lse = attended
    compact = _differentiates_compactly(call.options)
    if compact:
        # The compact rows are a call of their own, in which the first u queries were selected.
        selected = _counting(selected, 2).expand_as(selected).contiguous()
    elif not call.options.masked:
        shape = *kv.shape[:2], call.heads, q.shape[3]
        grad, q, out = (_scatter(kernels, rows, positions, shape) for rows in (grad, q, out))
    grad_q, grad_kv = kernels.empty(q.shape, q.dtype), kernels.empty(kv.shape, kv.dtype)
    order = (1, 0, 2, 3) if compact else (0, 2, 1, 3)  # to [B,H,L,D]
    k, v = kv.unflatten(2, (2, call.heads, -1)).permute(2, 0, 3, 1, 4)
    grad_k, grad_v = grad_kv.unflatten(2, (2, call.heads, -1)).permute(2, 0, 3, 1, 4)
    prepared, inputs = call.prepare(q.permute(order), k, v)
    grads = problem.Gradients(grad.permute(order), grad_q.permute(order), grad_k, grad_v)
    prepared.kernels.backward(inputs, problem.Outputs(out.permute(order), selected, lse), grads)
    grad_q = grad_q if compact else _gather(kernels, grad_q, positions)
    return grad_q.flatten(1, 2), as_matrix(grad_kv)


def _from_the_mean(rows: Tensor) -> Tensor:
    """Every row of the sequence gets the mean, so a selected one adds only its difference."""
    differences = rows - rows[:, :, -1:]
    differences[:, :, -1] = rows[:, :, -1]
    return differences.flatten(1, 2)


class _ProjectCompact(Layer):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, *arguments: Any) -> Tensor:
        positions, context, length = arguments
        kernels = ctx.kernels = context.kernels
        by_head = context.stacked(weight).unflatten(1, (len(rows), -1)).transpose(0, 1)  # [H,C,D]
        projected = _batched_product(kernels, _from_the_mean(rows), by_head.mT)
        projected.view(*positions.shape, -1)[0, :, -1] += bias
        ctx.save_for_backward(rows, by_head, positions, weight)
        return _spread(kernels, projected, positions, length)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, *saved: Tensor) -> Gradients:
        rows, by_head, positions, _ = saved
        kernels, totals = ctx.kernels, grad.sum(1)
        grads = _gather(kernels, grad, positions)
        grads[:, :, -1] = totals
        grads = grads.flatten(1, 2)
        grad_rows = _batched_product(kernels, grads, by_head).view(rows.shape)
        grad_rows[:, :, -1] -= grad_rows[:, :, :-1].sum(2)
        grad_weight = None
        if ctx.needs_input_grad[1]:
            of_heads = _batched_product(kernels, grads.mT, _from_the_mean(rows))
            grad_weight = of_heads.transpose(0, 1).flatten(1)
        return grad_rows, grad_weight, kernels.column_sums(totals)
