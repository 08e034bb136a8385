"""The public operator, and the `autograd.Function` that runs it in eager mode."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from informer_fast.kernels import arguments, dispatch, ops
from informer_fast.kernels.arguments import Options, Seed, Signature
from informer_fast.kernels.padding import plan_packing
from informer_fast.kernels.problem import Inputs, Outputs
from informer_fast.kernels.sampler import draw_seed


class _Call:
    """Carries a checked call through `Function.apply`, which charges for every tensor it sees."""

    __slots__ = ("inputs", "prepared", "selected")
    selected: Tensor

    def __init__(self, prepared: dispatch.Prepared, inputs: Inputs) -> None:
        self.prepared = prepared
        self.inputs = inputs


class ProbSparseAttentionFunction(torch.autograd.Function):
    """`apply(q, k, v)` is `probsparse_attention(q, k, v)` with its defaults."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, call: _Call | None = None) -> Tensor:
        if call is None:
            _check_tensors(q, k, v)
            prepared = dispatch.prepare(q, k, v, None, Options())
            call = _Call(prepared, dispatch.gather_inputs(q, k, v, draw_seed(q.device), None, None))
        out, call.selected, lse = dispatch.forward(call.prepared, call.inputs)
        ctx.prepared = call.prepared
        seed = call.inputs.seed if call.prepared.plan.dropout_p else 0
        seed_tensor, ctx.seed = ops.seed_arguments(seed)
        ctx.save_for_backward(out, call.selected, lse, q, k, v, call.inputs.extents, seed_tensor)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled() or type(grad_out) is not Tensor:
            # The op is what refuses a second derivative, and what tensor subclasses understand.
            return *ops.backward_op(grad_out, *saved, ctx.seed, *ctx.prepared.options), None
        out, selected, lse, q, k, v, extents, seed_tensor = saved
        seed = ctx.seed if seed_tensor is None else seed_tensor
        inputs = dispatch.gather_inputs(q, k, v, seed, None, extents)
        return *dispatch.backward(ctx.prepared, inputs, Outputs(out, selected, lse), grad_out), None


@overload
def probsparse_attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_selected: Literal[False] = False, **options: Any
) -> Tensor: ...


@overload
def probsparse_attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_selected: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...


def probsparse_attention(  # type: ignore[misc]
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    factor: int = 5,
    scale: float | None = None,
    masked: bool = False,
    masked_fill: str = "sum",
    seed: Seed | None = None,
    sample_index: Tensor | None = None,
    n_top: int | None = None,
    key_padding_mask: Tensor | None = None,
    query_padding_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    return_selected: bool = False,
    backend: str = "auto",
) -> Tensor | tuple[Tensor, Tensor]:
    """ProbSparse attention: exact for the queries that score highest, the mean of V for the rest.

    Args:
        q, k, v: `[B,H,Lq,D]`, `[B,H,Lk,D]` and `[B,H,Lk,Dv]`, with any strides.
        factor: `factor * ceil(ln L)` queries are selected, and as many keys sampled to score them.
        scale: multiplies the logits; `D ** -0.5` by default.
        masked: Informer's decoder attention. Row i sees keys `0..i`, but selection ranks the whole
            sequence, so this is not safe for autoregressive models.
        masked_fill: with `masked`, other rows get the running `"sum"` or `"mean"` of V.
        seed: an int or a 0-d int64 tensor for the sample and dropout; drawn from torch if None.
        sample_index: `[n]` or `[Lq,n]` keys to score against, in place of the seed's.
        n_top: how many queries to select, in place of `factor`'s count.
        key_padding_mask, query_padding_mask: bool `[B,L]`, True for padding.
        dropout_p: dropout on the selected rows' weights, applied whenever it is above zero.
        return_selected: also return the selected positions, int64 `[B,H,u]`, ascending.
        backend: `"auto"`, `"reference"`, `"cpu"`, `"triton"` or `"cuda"`.

    Returns:
        `[B,H,Lq,Dv]`, laid out like q.
    """
    _check_tensors(q, k, v)
    q, k, v = _autocast(q, k, v)
    options = (factor, scale, masked, masked_fill, n_top, dropout_p, backend)
    if key_padding_mask is None and query_padding_mask is None:
        out, selected = _attend(q, k, v, sample_index, None, seed, options)
    else:
        if sample_index is not None:
            raise ValueError("sample_index cannot be combined with a padding mask")
        checked = _check_uncached(q, k, v, options)
        queries, keys, extents = plan_packing(q, k, query_padding_mask, key_padding_mask, checked)
        packed = queries.pack(q), keys.pack(k), keys.pack(v)
        out, selected = queries.unpack(*_attend(*packed, None, extents, seed, options))
    return (out, selected) if return_selected else out


def _check_tensors(q: Tensor, k: Tensor, v: Tensor) -> None:
    arguments.check_tensor("q", q)
    arguments.check_tensor("k", k)
    arguments.check_tensor("v", v)


def _check_uncached(q: Tensor, k: Tensor, v: Tensor, options: tuple[Any, ...]) -> Options:
    checked = Options(*options)
    arguments.check_options(checked)
    q_sig, k_sig, v_sig = (Signature(x.shape, x.dtype, x.device) for x in (q, k, v))
    arguments.check_qkv(q_sig, k_sig, v_sig, checked.masked)
    return checked


def _autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    device_type = "cuda" if q.is_cuda else "cpu" if q.is_cpu else q.device.type
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return q, k, v
    dtype = torch.get_autocast_dtype(device_type)
    return tuple(
        x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in (q, k, v)
    )


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index: Tensor | None,
    extents: Tensor | None,
    seed: Seed | None,
    options: tuple[Any, ...],
) -> tuple[Tensor, Tensor]:
    if index is not None:
        arguments.check_tensor("sample_index", index)
    # Kernels read raw addresses: anything but plain tensors in eager mode goes through the op.
    if (
        torch.compiler.is_compiling()
        or not (type(q) is type(k) is type(v) is Tensor)
        or torch.jit.is_tracing()
        or q.is_meta
    ):
        checked = _check_uncached(q, k, v, options)
        seed = _sampling_seed(q, index, seed, checked.dropout_p)
        return ops.forward_op(q, k, v, index, extents, *ops.seed_arguments(seed), *checked)[:2]
    prepared = dispatch.prepare(q, k, v, None if index is None else index.shape, options)
    seed = _sampling_seed(q, index, seed, prepared.plan.dropout_p)
    call = _Call(prepared, dispatch.gather_inputs(q, k, v, seed, index, extents))
    return ProbSparseAttentionFunction.apply(q, k, v, call), call.selected


def _sampling_seed(q: Tensor, index: Tensor | None, seed: Seed | None, dropout_p: float) -> Seed:
    """Check what decides the sample, and draw a seed only if one is needed."""
    if index is not None:
        arguments.check_sample_index(index, q.shape[2], q.device)
    if seed is not None:
        return arguments.check_seed(seed, q.device)
    return draw_seed(q.device) if index is None or dropout_p else 0
