"""A call's plan and kernels, and its inputs in the form that kernels take."""

from collections.abc import Callable

import torch
from torch import Tensor

from informer_fast.kernels import allocation, arguments
from informer_fast.kernels.arguments import MAX_LENGTH, Options, Seed, Signature
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.modes import is_lazy, materialized
from informer_fast.kernels.problem import Gradients, Inputs, Kernels, Outputs, Plan


class Prepared:
    """All that calls with one signature have in common."""

    def __init__(
        self,
        q: Signature,
        k: Signature,
        v: Signature,
        index: torch.Size | None,
        options: Options,
        padded: bool,
        choose: Callable[[Plan, str], tuple[str, Kernels]],
    ) -> None:
        self.options = options
        self.plan = _plan(q, k, v, index, options, padded)
        self.backend, self.kernels = choose(self.plan, options.backend)
        self._empty = allocation.allocator(q.device)
        self.output_layouts = allocation.output_layouts(q, v, self.plan.n_top)
        self._grad_layouts = allocation.gradient_layouts(q, k, v)
        self._has_heads = self.plan.batch * self.plan.heads > 0

    def forward(self, inputs: Inputs) -> Outputs:
        empty, (out, selected, lse) = self._empty, self.output_layouts
        outputs = Outputs(empty(*out), empty(*selected), empty(*lse))
        if self._has_heads:
            self.kernels.forward(inputs, outputs)
        return outputs

    def backward(self, inputs: Inputs, outputs: Outputs, grad_out: Tensor) -> tuple[Tensor, ...]:
        empty, (q, k, v) = self._empty, self._grad_layouts
        grads = Gradients(with_dense_rows(grad_out), empty(*q), empty(*k), empty(*v))
        if self._has_heads:
            self.kernels.backward(inputs, outputs, grads)
        return grads[1:]


def _plan(
    q: Signature,
    k: Signature,
    v: Signature,
    index: torch.Size | None,
    options: Options,
    padded: bool,
) -> Plan:
    arguments.check_options(options)
    arguments.check_qkv(q, k, v, options.masked)
    batch, heads, q_len, qk_dim = q.shape
    k_len, v_dim = v.shape[2:]
    n_sample = index[-1] if index else int(row_count(k_len, int(options.factor)))
    sizes = {"q's length": q_len, "k's length": k_len, "batch x heads": batch * heads}
    for name, size in (*sizes.items(), ("sample_index's width", n_sample)):
        arguments.check_integer(name, size, 0, MAX_LENGTH)
    return Plan(
        device=q.device,
        dtype=q.dtype,
        batch=batch,
        heads=heads,
        q_len=q_len,
        k_len=k_len,
        qk_dim=qk_dim,
        v_dim=v_dim,
        n_top=int(row_count(q_len, int(options.factor), options.n_top)),
        n_sample=n_sample,
        per_query=index is not None and len(index) == 2,
        scale=qk_dim**-0.5 if options.scale is None else float(options.scale),
        masked=options.masked,
        mean_fill=options.masked and options.masked_fill == "mean",
        dropout_p=float(options.dropout_p),
        padded=padded,
    )


def with_dense_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[3] == 1 and not is_lazy(tensor) else materialized(tensor)


def gather_inputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seed: Seed,
    index: Tensor | None,
    extents: Tensor | None,
    query_order: Tensor | None = None,
    key_order: Tensor | None = None,
) -> Inputs:
    """Bring checked arguments into the form that `Inputs` promises."""
    if not isinstance(seed, int):
        seed = int(seed) if seed.is_cpu else materialized(seed)
    if index is not None:
        index = materialized(index.long())
        arguments.check_sample_range(index, k.shape[2])
        if index.device != q.device:
            # A pageable buffer is staged before the copy returns; a pinned one could change later.
            index = index.to(q.device, non_blocking=q.is_cuda and not index.is_pinned())
    is_dense = q.stride()[3] == k.stride()[3] == v.stride()[3] == 1
    if not is_dense or q.is_neg() or k.is_neg() or v.is_neg():
        q, k, v = map(with_dense_rows, (q, k, v))
    return Inputs(q, k, v, seed, index, extents, query_order, key_order)
