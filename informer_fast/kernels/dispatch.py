"""From checked arguments to a backend: plan once for each signature, then allocate and run.

At short lengths on a GPU this Python is most of a call's cost, so little happens per call.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from informer_fast.kernels import arguments, backends
from informer_fast.kernels.arguments import MAX_LENGTH, Options, Seed, Signature
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.problem import Gradients, Inputs, Kernels, Outputs, Plan


class Prepared(NamedTuple):
    plan: Plan
    options: Options
    backend: str
    kernels: Kernels


def prepare(
    q: Tensor, k: Tensor, v: Tensor, sample_shape: tuple[int, ...] | None, options: tuple[Any, ...]
) -> Prepared:
    """Check the tensors and `Options`, and choose the kernels; cached."""
    try:
        return _prepare(
            (q.shape, q.dtype, q.device),
            (k.shape, k.dtype, k.device),
            (v.shape, v.dtype, v.device),
            sample_shape,
            *options,
        )
    except TypeError:
        arguments.check_options(Options(*options))  # names an option that cannot be hashed
        raise


@lru_cache(maxsize=1024, typed=True)
def _prepare(q: Any, k: Any, v: Any, sample_shape: tuple[int, ...] | None, *rest: Any) -> Prepared:
    q, k, v, options = Signature(*q), Signature(*k), Signature(*v), Options(*rest)
    arguments.check_options(options)
    arguments.check_qkv(q, k, v, options.masked)
    batch, heads, q_len, qk_dim = q.shape
    k_len, v_dim = v.shape[2:]
    n_sample = sample_shape[-1] if sample_shape else int(row_count(k_len, int(options.factor)))
    sizes = {"q's length": q_len, "k's length": k_len, "batch x heads": batch * heads}
    for name, size in (*sizes.items(), ("sample_index's width", n_sample)):
        arguments.check_integer(name, size, 0, MAX_LENGTH)
    plan = Plan(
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
        per_query=sample_shape is not None and len(sample_shape) == 2,
        scale=qk_dim**-0.5 if options.scale is None else float(options.scale),
        masked=options.masked,
        mean_fill=options.masked and options.masked_fill == "mean",
        dropout_p=float(options.dropout_p),
    )
    return Prepared(plan, options, *backends.choose(plan, options.backend))


forget_plans = _prepare.cache_clear


def with_dense_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[3] == 1 else tensor.contiguous()


def gather_inputs(
    q: Tensor, k: Tensor, v: Tensor, seed: Seed, index: Tensor | None, extents: Tensor | None
) -> Inputs:
    """Bring checked arguments into the form that `Inputs` promises."""
    if type(seed) is not int and seed.is_cpu:  # type: ignore[union-attr]
        seed = int(seed)
    if index is not None:
        index = index.long().contiguous()
        arguments.check_sample_range(index, k.shape[2])
        # A pageable buffer is staged before the copy returns; a pinned one could change under it.
        index = index.to(q.device, non_blocking=not (q.is_cuda and index.is_pinned()))
    return Inputs(with_dense_rows(q), with_dense_rows(k), with_dense_rows(v), seed, index, extents)


def empty_rows(like: Tensor, width: int) -> Tensor:
    """An empty `[B,H,L,width]`, stored as `[B,L,H,width]` if `like` is stored that way."""
    batch, heads, length, _ = like.shape
    _, head_stride, row_stride, _ = like.stride()
    if head_stride < row_stride:
        strides = (length * heads * width, width, heads * width, 1)
    else:
        strides = (heads * length * width, length * width, width, 1)
    return like.new_empty_strided((batch, heads, length, width), strides)


def empty_outputs(q: Tensor, v_dim: int, shape: tuple[int, int, int]) -> Outputs:
    lse_dtype = torch.float64 if q.dtype is torch.float64 else torch.float32
    return Outputs(
        empty_rows(q, v_dim),
        q.new_empty(shape, dtype=torch.int64),
        q.new_empty(shape, dtype=lse_dtype),
    )


def forward(prepared: Prepared, inputs: Inputs) -> Outputs:
    plan = prepared.plan
    outputs = empty_outputs(inputs.q, plan.v_dim, (plan.batch, plan.heads, plan.n_top))
    if inputs.extents is not None:
        outputs.out.zero_()
        outputs.selected.fill_(-1)
        outputs.lse.zero_()
    if plan.batch and plan.heads:
        prepared.kernels.forward(inputs, outputs)
    return outputs


def backward(
    prepared: Prepared, inputs: Inputs, outputs: Outputs, grad_out: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    plan = prepared.plan
    grads = (
        empty_rows(inputs.q, plan.qk_dim),
        empty_rows(inputs.k, plan.qk_dim),
        empty_rows(inputs.v, plan.v_dim),
    )
    if inputs.extents is not None:
        for grad in grads:
            grad.zero_()
    if plan.batch and plan.heads:
        prepared.kernels.backward(inputs, outputs, Gradients(with_dense_rows(grad_out), *grads))
    return grads
