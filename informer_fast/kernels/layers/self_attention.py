"""ProbSparse self-attention with its projections, using how few of its rows are distinct.

Only a head's u selected queries have a gradient. Without the mask, its output also has just u + 1
distinct rows: the selected ones and the mean. So five of the layer's twelve products run on
*compact* rows, `[H,B,u+1,width]`: a head's selected rows, then one that stands for all the others.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import dispatch
from informer_fast.kernels.arguments import Options, Seed
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.launch import empty, run
from informer_fast.kernels.layers.linear import Affine, as_matrix, column_sums
from informer_fast.kernels.layers.products import (
    add_product,
    batched_product,
    product,
    product_dtype,
)
from informer_fast.kernels.problem import Outputs

FEWEST_SKIPPED_MULTIPLIES = 2**24


class Call(NamedTuple):
    """What the operator is called with. It must leave some queries unselected."""

    heads: int
    options: Options
    seed: Seed
    sample_index: Tensor | None


_cached_row_count = lru_cache(row_count)


def compact_rows_pay(x: Tensor, factor: int) -> bool:
    """Whether enough of the queries of `x` `[B,L,C]` go unselected to pay for moving the others."""
    batch, length, width = x.shape
    skipped = length - 2 * _cached_row_count(length, factor)
    return batch * skipped * width**2 >= FEWEST_SKIPPED_MULTIPLIES


def project_and_attend(x: Tensor, q: Affine, k: Affine, v: Affine, call: Call) -> Tensor:
    """Masked attention between the projections of `x` `[B,L,C]`, as `[B,L,H,D]`."""
    return _Attend.run(x, *q, *k, *v, call)[0]


def attend_and_project(
    x: Tensor, q: Affine, k: Affine, v: Affine, out: Affine, call: Call
) -> Tensor:
    """Unmasked attention between the projections of `x` `[B,L,C]`, projected by `out`."""
    rows, positions = _Attend.run(x, *q, *k, *v, call)
    return _ProjectCompact.run(rows, *out, positions, x.shape[1])


def _compact_positions(selected: Tensor) -> Tensor:
    """`[H,B,u+1]`. The selection ascends, so its first gap is where it stops counting from 0."""
    gap = (selected == torch.arange(selected.shape[2], device="cpu")).sum(2, keepdim=True)
    return torch.cat([selected, gap], dim=2).transpose(0, 1).contiguous()


def _gather(x: Tensor, positions: Tensor) -> Tensor:
    """The compact rows of dense `[B,L,H,D]` heads, or of `[B,L,C]` rows that the heads share."""
    heads, batch, _ = positions.shape
    index = positions + torch.arange(batch, device="cpu")[:, None] * x.shape[1]
    if x.dim() == 4:
        index = index * heads + torch.arange(heads, device="cpu")[:, None, None]
    out = empty(index.numel(), x.shape[-1], dtype=x.dtype)
    torch.index_select(x.reshape(-1, x.shape[-1]), 0, index.view(-1), out=out)
    return out.view(*positions.shape, -1)


def _scatter(rows: Tensor, positions: Tensor, shape: torch.Size) -> Tensor:
    """`[B,L,H,D]` heads that are zero but for the compact rows."""
    out = empty(*shape, dtype=rows.dtype).zero_()
    out.permute(2, 0, 1, 3).scatter_(2, positions[..., None].expand_as(rows), rows)
    return out


def _spread(parts: Tensor, positions: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """`[B,L,C]`: each head adds its last row everywhere, and the others at their positions."""
    out = empty(positions.shape[1], length, parts.shape[-1], dtype=dtype)
    run("spread", out, parts, (positions.data_ptr(), *positions.shape))
    return out


class _Attend(Layer):
    """Returns `[B,L,H,D]` if masked and compact rows if not, and the compact positions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        *affines, call = arguments
        weights, biases, dtype = affines[::2], affines[1::2], product_dtype()
        rows = as_matrix(x, dtype)
        q, k, v = (
            product(rows, as_matrix(weight, dtype).T, bias.contiguous())
            .view(*x.shape[:2], call.heads, -1)
            .transpose(1, 2)
            for weight, bias in zip(weights, biases, strict=True)
        )
        index = call.sample_index
        prepared = dispatch.prepare(q, k, v, None if index is None else index.shape, call.options)
        inputs = dispatch.gather_inputs(q, k, v, call.seed, index, None)
        out, selected, lse = prepared.forward(inputs)
        positions = _compact_positions(selected)
        q, out = q.transpose(1, 2), out.transpose(1, 2)
        result = out if call.options.masked else _gather(out, positions)
        if _differentiates_compactly(call.options):
            q, out = _gather(q, positions), result
        ctx.seed = inputs.seed
        ctx.options = call.options._replace(n_top=selected.shape[2], backend=prepared.backend)
        ctx.save_for_backward(x, *weights, positions, q, k, v, out, selected, lse)
        return result, positions

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, x: Tensor, *saved: Tensor) -> Gradients:
        w_q, w_k, w_v, positions, *attended = saved
        grad_q, grad_k, grad_v = _differentiate(ctx.options, ctx.seed, grad, positions, *attended)
        dtype, heads, needs = grad.dtype, len(positions), ctx.needs_input_grad
        rows, grad_x = as_matrix(x, dtype), None
        if needs[0]:
            by_head = as_matrix(w_q, dtype).unflatten(0, (heads, -1))
            grad_x = _spread(batched_product(grad_q, by_head), positions, x.shape[1], x.dtype)
            add_product(grad_x.view(rows.shape), grad_k, as_matrix(w_k, dtype))
            add_product(grad_x.view(rows.shape), grad_v, as_matrix(w_v, dtype))
        grad_w_q = None
        if needs[1]:
            chosen = _gather(rows.view(x.shape), positions).flatten(1, 2)
            grad_w_q = batched_product(grad_q.mT, chosen).flatten(0, 1)
        return (
            *(grad_x, grad_w_q, grad_q.sum(1).flatten()),
            *(product(grad_k.T, rows) if needs[3] else None, column_sums(grad_k)),
            *(product(grad_v.T, rows) if needs[5] else None, column_sums(grad_v)),
        )


def _differentiates_compactly(options: Options) -> bool:
    """The mask and the dropout draws both depend on where a row stands."""
    return not (options.masked or options.dropout_p)


def _differentiate(
    options: Options, seed: Seed, grad: Tensor, positions: Tensor, *attended: Tensor
) -> tuple[Tensor, ...]:
    """The operator's backward pass: q's gradient `[H,B*(u+1),D]`, and k's and v's as matrices."""
    q, k, v, out, selected, lse = attended
    compact = _differentiates_compactly(options)
    if compact:
        # The compact rows are a call of their own, in which the first u queries were selected.
        q, out, grad = (each.transpose(0, 1) for each in (q, out, grad))
        selected = torch.arange(selected.shape[2], device="cpu").expand_as(selected).contiguous()
    else:
        grad = grad if options.masked else _scatter(grad, positions, out.shape)
        q, out, grad = (each.transpose(1, 2) for each in (q, out, grad))
    prepared = dispatch.prepare(q, k, v, None, options)
    inputs = dispatch.gather_inputs(q, k, v, seed, None, None)
    grad_q, *others = prepared.backward(inputs, Outputs(out, selected, lse), grad)
    grad_q = grad_q.transpose(0, 1) if compact else _gather(grad_q.transpose(1, 2), positions)
    matrices = (as_matrix(each.transpose(1, 2).flatten(2), grad.dtype) for each in others)
    return grad_q.flatten(1, 2), *matrices


def _from_the_mean(rows: Tensor) -> Tensor:
    """Every row of the sequence gets the mean, so a selected one adds only its difference."""
    differences = rows - rows[:, :, -1:]
    differences[:, :, -1] = rows[:, :, -1]
    return differences.flatten(1, 2)


def _by_head(weight: Tensor, rows: Tensor) -> Tensor:
    """`[H,C,D]`."""
    return as_matrix(weight, rows.dtype).unflatten(1, (len(rows), -1)).transpose(0, 1)


class _ProjectCompact(Layer):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, positions: Tensor, length: int
    ) -> Tensor:
        parts = batched_product(_from_the_mean(rows), _by_head(weight, rows).mT)
        parts.view(*positions.shape, -1)[0, :, -1] += bias
        ctx.save_for_backward(rows, weight, positions)
        return _spread(parts, positions, length, rows.dtype)

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad: Tensor, rows: Tensor, weight: Tensor, positions: Tensor
    ) -> Gradients:
        grad_parts, totals = _gather(grad, positions), grad.sum(1)
        grad_parts[:, :, -1] = totals
        grad_parts = grad_parts.flatten(1, 2)
        grad_rows = batched_product(grad_parts, _by_head(weight, rows)).view(rows.shape)
        grad_rows[:, :, -1] -= grad_rows[:, :, :-1].sum(2)
        grad_weight = None
        if ctx.needs_input_grad[1]:
            by_head = batched_product(grad_parts.mT, _from_the_mean(rows))
            grad_weight = by_head.transpose(0, 1).flatten(1)
        return grad_rows, grad_weight, column_sums(totals)
