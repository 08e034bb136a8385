"""The operator as registered ops, which `torch.compile`, `torch.export` and tracing record."""

from typing import Any

import torch
from torch import Tensor

from informer_fast.kernels import allocation, arguments, dispatch, modes, torch_private
from informer_fast.kernels.arguments import Options, Signature
from informer_fast.kernels.counts import row_count
from informer_fast.kernels.definition import Definition
from informer_fast.kernels.padding import Padding
from informer_fast.kernels.prepared import Prepared, gather_inputs, with_dense_rows
from informer_fast.kernels.problem import Inputs, Outputs

# The seed is `seed_tensor` when there is one, and `seed` otherwise. `Options` follow, in order.
# Saved programs record these calls, so a new argument goes last and has a default.
_SHARED = (
    "Tensor? extents, Tensor? seed_tensor, SymInt seed, int factor, float? scale, bool masked, "
    "str masked_fill, SymInt? n_top, float dropout_p, str backend, "
    "Tensor? query_order=None, Tensor? key_order=None"
)
_OPTION_COUNT = len(Options._fields)
_FORWARD = f"(Tensor q, Tensor k, Tensor v, Tensor? sample_index, {_SHARED})"
_BACKWARD = (
    "(Tensor grad_out, Tensor out, Tensor selected, Tensor lse, Tensor q, Tensor k, Tensor v, "
    f"{_SHARED})"
)
_RESULTS = " -> (Tensor, Tensor, Tensor)"


def _checked(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    index: Tensor | None,
    extents: Tensor | None,
    seed_tensor: Tensor | None,
    seed: int,
    *rest: Any,
) -> tuple[Prepared, Inputs]:
    """Anyone can call a registered op, so nothing that reaches a kernel is taken on trust."""
    if torch_private.is_in_forward_mode():  # torch would take a registered op's tangent for zero
        raise RuntimeError(
            "probsparse_attention has no forward-mode derivative in a traced or exported program; "
            "call the original function or model"
        )
    # The dispatcher leaves out trailing arguments that have their defaults.
    options, orders = rest[:_OPTION_COUNT], list(rest[_OPTION_COUNT:])
    sample_shape = None if index is None else index.shape
    prepared = dispatch.prepare(q, k, v, sample_shape, options, extents is not None)
    plan = prepared.plan
    if index is not None:
        arguments.check_sample_index(index, plan.q_len, plan.device)
    if extents is not None:
        if index is not None:
            raise ValueError("sample_index cannot be combined with extents")
        extents = _expect("extents", extents, (plan.batch, 4), torch.int32, q).contiguous()
    for i, (order, length) in enumerate(zip(orders, (plan.q_len, plan.k_len), strict=False)):
        if order is not None:
            if extents is None:
                raise ValueError("a row order needs extents")
            orders[i] = _expect(
                "an order", order, (plan.batch, length), torch.int64, q
            ).contiguous()
    checked_seed = arguments.check_seed(seed if seed_tensor is None else seed_tensor, plan.device)
    return prepared, gather_inputs(q, k, v, checked_seed, index, extents, *orders)


def _expect(name: str, x: Tensor, shape: tuple[int, ...], dtype: torch.dtype, q: Tensor) -> Tensor:
    if (x.shape, x.dtype, x.device) != (shape, dtype, q.device):
        raise ValueError(f"{name} must be {dtype} of shape {shape} on {q.device}")
    return x


@torch.library.custom_op(
    "informer_fast::probsparse_attention", mutates_args=(), schema=_FORWARD + _RESULTS
)
def forward_op(*args: Any) -> tuple[Tensor, ...]:
    prepared, inputs = _checked(*args)
    return tuple(prepared.forward(inputs))


@torch.library.custom_op(
    "informer_fast::probsparse_attention_backward", mutates_args=(), schema=_BACKWARD + _RESULTS
)
def backward_op(*args: Any) -> tuple[Tensor, ...]:
    grad_out, out, selected, lse, q, k, v, *shared = args
    prepared, inputs = _checked(q, k, v, None, *shared)
    of_out, of_selected, of_lse = (layout[::2] for layout in prepared.output_layouts)
    outputs = Outputs(
        with_dense_rows(_expect("out", out, *of_out, q)),
        _expect("selected", selected, *of_selected, q).contiguous(),
        _expect("lse", lse, *of_lse, q).contiguous(),
    )
    grad_out = _expect("grad_out", grad_out, *of_out, q)
    return prepared.backward(inputs, outputs, grad_out)


def _empty(like: Tensor, layouts: tuple[allocation.Layout, ...]) -> tuple[Tensor, ...]:
    return tuple(like.new_empty_strided(*layout[:2], dtype=layout[2]) for layout in layouts)


@forward_op.register_fake
def _(*args: Any) -> tuple[Tensor, ...]:
    q, v, options = args[0], args[2], Options(*args[7 : 7 + _OPTION_COUNT])
    n_top = row_count(q.shape[2], options.factor, options.n_top)
    return _empty(q, allocation.output_layouts(Signature.of(q), Signature.of(v), n_top))


@backward_op.register_fake
def _(*args: Any) -> tuple[Tensor, ...]:
    return _empty(args[0], allocation.gradient_layouts(*map(Signature.of, args[4:7])))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    q, k, v, _, extents, seed_tensor, *ctx.scalars, query_order, key_order = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*output, q, k, v, extents, seed_tensor, query_order, key_order)


def _differentiate(ctx: Any, grad_out: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, query_order, key_order = ctx.saved_tensors
    grads = gradients(grad_out, *tensors, *ctx.scalars, query_order, key_order)
    return *grads, *[None] * (len(ctx.needs_input_grad) - len(grads))


forward_op.register_autograd(_differentiate, setup_context=_save)


def gradients(*args: Any) -> tuple[Tensor, ...]:
    """`backward_op`, or the definition where the backward pass is differentiated or transformed."""
    grad_out, _, selected, _, q, k, v, extents, seed_tensor, seed, *options = args[:-2]
    if not (torch.is_grad_enabled() or modes.is_batched_or_dual(grad_out)):
        return backward_op(*args)
    inputs = Inputs(
        q, k, v, seed if seed_tensor is None else seed_tensor, None, extents, *args[-2:]
    )
    return Definition(inputs, Options(*options)).gradients(selected, grad_out)


def shared_arguments(padding: Padding, seed: arguments.Seed, options: Options) -> tuple[Any, ...]:
    """Those that both ops end with."""
    seeds = (seed, 0) if isinstance(seed, Tensor) else (None, seed)
    return padding.extents, *seeds, *options, padding.query_order, padding.key_order
