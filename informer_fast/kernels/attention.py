"""The public operator, and the `autograd.Function` that runs it in eager mode."""

from collections.abc import Callable
from typing import Any, Literal, overload

import torch
from torch import Tensor

from informer_fast.kernels import arguments, backends, dispatch, ops
from informer_fast.kernels.arguments import Options, Seed
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.definition import Definition
from informer_fast.kernels.modes import is_batched_or_dual, needs_plain_operations, runs_eagerly
from informer_fast.kernels.padding import UNPADDED, Padding, plan_padding
from informer_fast.kernels.prepared import gather_inputs
from informer_fast.kernels.problem import Inputs, Outputs
from informer_fast.kernels.sampler import draw_eager_seed, draw_seed


class _TracedThroughApply(torch.autograd.function.FunctionMeta):
    """Dynamo skips the `apply` of a Function with the usual metaclass, and traces its `forward`."""


class ProbSparseAttentionFunction(torch.autograd.Function, metaclass=_TracedThroughApply):
    """`apply(q, k, v)` is `probsparse_attention(q, k, v)` with its defaults."""

    @staticmethod
    def apply(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return probsparse_attention(q, k, v)

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, call: list[Any]) -> Tensor:
        # autograd charges for every tensor it sees, so `call` brings the prepared kernels, the
        # inputs and their padding, and takes back the selection.
        prepared, inputs, padding = call
        out, selected, lse = prepared.forward(inputs)
        call.append(selected)
        seed = inputs.seed if prepared.plan.dropout_p else 0
        own_seed = seed if isinstance(seed, int) else seed.clone()  # the caller may change theirs
        ctx.kept = prepared, own_seed, padding, selected, lse
        ctx.save_for_backward(q, k, v, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, out = ctx.saved_tensors
        prepared, seed, padding, selected, lse = ctx.kept
        if torch.is_grad_enabled() or type(grad_out) is not Tensor or is_batched_or_dual(grad_out):
            shared = ops.shared_arguments(padding, seed, prepared.options)
            return *ops.gradients(grad_out, out, selected, lse, q, k, v, *shared), None
        inputs = gather_inputs(q, k, v, seed, None, *padding)
        return *prepared.backward(inputs, Outputs(out, selected, lse), grad_out), None


# Function.apply less its preamble, which serves only the torch.func transforms.
_apply: Callable[..., Tensor] = super(torch.autograd.Function, ProbSparseAttentionFunction).apply


@overload
def probsparse_attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_selected: Literal[False] = False, **options: Any
) -> Tensor: ...


@overload
def probsparse_attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_selected: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...


@overload
def probsparse_attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_selected: bool, **options: Any
) -> Tensor | tuple[Tensor, Tensor]: ...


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
    options = (factor, scale, masked, masked_fill, n_top, dropout_p, backend)
    eager = runs_eagerly(q, k, v)
    if not eager:
        arguments.check_tensor("q", q)
    q, k, v = _autocast(q, k, v)
    if sample_index is not None:
        arguments.check_tensor("sample_index", sample_index)

    padding = UNPADDED
    if key_padding_mask is not None or query_padding_mask is not None:
        if sample_index is not None:
            raise ValueError("sample_index cannot be combined with a padding mask")
        checked = Options(*options)
        arguments.check_call(q, k, v, checked)
        padding = plan_padding(q, k, query_padding_mask, key_padding_mask, checked)

    attend = _attend_eagerly if eager else _attend_in_a_mode
    out, selected = attend(q, k, v, sample_index, padding, seed, options)
    # A copy, because the backward pass reads the original.
    return (out, padding.positions(selected)) if return_selected else out


def _autocast(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    device_type = "cuda" if q.is_cuda else "cpu" if q.is_cpu else q.device.type
    if device_type == "meta" or not torch.is_autocast_enabled(device_type):
        return q, k, v
    dtype = torch.get_autocast_dtype(device_type)
    return _cast(q, dtype), _cast(k, dtype), _cast(v, dtype)


def _cast(x: Any, dtype: torch.dtype) -> Any:
    casts = (
        isinstance(x, Tensor) and x.dtype not in (dtype, torch.float64) and x.is_floating_point()
    )
    return x.to(dtype) if casts else x


def _attend_eagerly(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index: Tensor | None,
    padding: Padding,
    seed: Seed | None,
    options: tuple[Any, ...],
) -> tuple[Tensor, Tensor]:
    sample_shape = None if index is None else index.shape
    prepared = dispatch.prepare(q, k, v, sample_shape, options, padding is not UNPADDED)
    plan = prepared.plan
    seed = _checked_seed(q, plan.device, index, seed, plan.dropout_p, draw_eager_seed)
    call: list[Any] = [prepared, gather_inputs(q, k, v, seed, index, *padding), padding]
    return _apply(q, k, v, call), call[3]


def _attend_in_a_mode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index: Tensor | None,
    padding: Padding,
    seed: Seed | None,
    options: tuple[Any, ...],
) -> tuple[Tensor, Tensor]:
    checked = Options(*options)
    arguments.check_call(q, k, v, checked)
    seed = _checked_seed(q, q.device, index, seed, checked.dropout_p, draw_seed)
    if not needs_plain_operations():
        return ops.forward_op(q, k, v, index, *ops.shared_arguments(padding, seed, checked))[:2]
    backends.check_name(checked.backend)
    index = None if index is None else index.to(q.device, torch.int64)
    call = Definition(Inputs(q, k, v, seed, index, *padding), checked)
    n_top = row_count(q.shape[2], checked.factor, checked.n_top)
    selected = call.select(n_top, row_count(k.shape[2], checked.factor))
    return call.attend(selected), selected


def _checked_seed(
    q: Tensor,
    device: torch.device,
    index: Tensor | None,
    seed: Seed | None,
    dropout_p: float,
    draw: Callable[[torch.device], Seed],
) -> Seed:
    """Check what decides the sample, and draw a seed only if one is needed."""
    if index is not None:
        arguments.check_sample_index(index, q.shape[2], device)
    if seed is not None:
        return arguments.check_seed(seed, device)
    return draw(device) if index is None or dropout_p else 0
