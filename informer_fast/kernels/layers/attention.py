"""The operator on q, k and v as their products leave them, side by side.

Its backward pass writes their gradients side by side too, so that each product has one to read.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import dispatch, problem
from informer_fast.kernels.arguments import Options, Seed
from informer_fast.kernels.layers.context import Context
from informer_fast.kernels.layers.derivatives import Gradients, Layer, first_order
from informer_fast.kernels.layers.interface import Kernels
from informer_fast.kernels.padding import UNPADDED, Padding, plan_padding
from informer_fast.kernels.prepared import Prepared, gather_inputs


class Call(NamedTuple):
    """What the operator is called with."""

    heads: int
    options: Options
    seed: Seed
    sample_index: Tensor | None

    def prepare(
        self, q: Tensor, k: Tensor, v: Tensor, padding: Padding = UNPADDED
    ) -> tuple[Prepared, problem.Inputs]:
        padded = padding is not UNPADDED
        index = None if padded else self.sample_index  # only `exact_call` has both
        shape = None if index is None else index.shape
        prepared = dispatch.prepare(q, k, v, shape, self.options, padded)
        return prepared, gather_inputs(q, k, v, self.seed, index, *padding)


def exact_call(context: Context, heads: int, q_len: int, causal: bool, dropout_p: float) -> Call:
    """Selects every query. torch's own CPU kernel builds all the weights whenever it drops some."""
    any_key = torch.zeros(1, dtype=torch.int64, device="cpu")  # scores decide nothing
    options = Options(masked=causal, n_top=q_len, dropout_p=dropout_p)
    return Call(heads, options, context.draw_seed() if dropout_p else 0, any_key)


def attend(
    context: Context,
    packed: Sequence[Tensor],
    call: Call,
    by_head: bool,
    mask: Tensor | None = None,
) -> Tensor:
    """`packed` is `[qkv]` or `[q, kv]`. The result is `[B,L,H,D]`, or `[B,H,L,D]` if `by_head`.

    `mask` marks the padded rows of the last of `packed`.
    """
    padding = UNPADDED
    if mask is not None:
        q, k, _ = _heads_first(packed, call.heads)
        for_queries = len(packed) == 1 and not call.options.masked
        padding = plan_padding(q, k, mask if for_queries else None, mask, call.options)
    return _Attend.run(context.kernels, (call, padding), by_head, *packed)


def split_heads(packed: Sequence[Tensor], heads: int) -> Sequence[Tensor]:
    """q, k and v as `[B,L,H,D]`."""
    *alone, joined = packed
    count = 3 - len(alone)
    together = joined.view(*joined.shape[:2], count, heads, -1).unbind(2)
    return *(x.view(*x.shape[:2], heads, -1) for x in alone), *together


def _heads_first(packed: Sequence[Tensor], heads: int) -> list[Tensor]:
    return [x.transpose(1, 2) for x in split_heads(packed, heads)]


class _Attend(Layer):
    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, settings: tuple[Call, Padding], by_head: bool, *packed: Tensor
    ) -> Tensor:
        call, padding = settings
        q, k, v = _heads_first(packed, call.heads)
        prepared, inputs = call.prepare(q, k, v, padding)
        batch, heads, length, width = q.shape
        out = kernels.empty(q.shape if by_head else (batch, length, heads, width), q.dtype)
        selected, lse = (kernels.empty(*layout[::2]) for layout in prepared.output_layouts[1:])
        outputs = problem.Outputs(out if by_head else out.transpose(1, 2), selected, lse)
        prepared.kernels.forward(inputs, outputs)
        ctx.settings = kernels, prepared, inputs.seed, padding, by_head
        ctx.save_for_backward(out, selected, lse, *packed)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, out: Tensor, *saved: Tensor) -> Gradients:
        kernels, prepared, seed, padding, by_head = ctx.settings
        selected, lse, *packed = saved
        grads = [kernels.empty(x.shape, x.dtype) for x in packed]
        if not by_head:
            grad, out = grad.transpose(1, 2), out.transpose(1, 2)
        q, k, v = _heads_first(packed, prepared.plan.heads)
        prepared.kernels.backward(
            gather_inputs(q, k, v, seed, None, *padding),
            problem.Outputs(out, selected, lse),
            problem.Gradients(grad, *_heads_first(grads, prepared.plan.heads)),
        )
        return None, None, None, *grads
