"""Counts the launches and bytes of a training step along the route that a GPU takes, without one.

The step runs on CPU tensors under bfloat16 autocast. Every torch operation is recorded, casts and
copies included. Our kernels, products and attention are only recorded, so values mean nothing.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.model.cases import ModelCase, make_passes
from informer_fast.kernels import auto, dispatch
from informer_fast.kernels.layers import triton
from informer_fast.kernels.triton.tiles import Card

H100 = Card(capability=90, processors=132)
PRODUCT, ATTENTION, OTHER = "product", "attention", "other"
_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "convolution", "convolution_backward"}
_WITHOUT_LAUNCH = {"empty", "empty_like", "empty_strided", "new_empty_strided", "_unsafe_view"}
# Operations that are several kernels on a GPU.
_KERNELS = {
    "slice_backward": 2,
    "batch_norm_update_stats": 2,
    "native_batch_norm": 3,
    "native_batch_norm_backward": 2,
    "native_layer_norm_backward": 2,
    "sdpa_backward": 3,
}
# These write their first tensor without reading it, or read only its dtype and shape.
_WRITE_ONLY = {"copy_", "zero_", "fill_", "_foreach_copy_", "new_ones", "new_zeros", "ones_like"}
# The argument that a kernel of ours both reads and writes.
_IN_PLACE = {"activate_backward": 1, "batch_norm_backward": 0}


class Launch(NamedTuple):
    name: str
    kind: str
    kernels: int
    moved: int  # bytes


def _bytes(*tensors: Any) -> int:
    """A broadcast dimension is read once."""
    return sum(
        torch.Size(n for n, stride in zip(x.shape, x.stride(), strict=True) if stride).numel()
        * x.itemsize
        for x in tree_leaves(tensors)
        if isinstance(x, Tensor)
    )


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []

    def record(self, name: str, kind: str, *tensors: Any) -> None:
        self.launches.append(Launch(name, kind, _KERNELS.get(name, 1), _bytes(*tensors)))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, dict(kwargs or {})
        result = _skipped(op, args, kwargs) if name in _PRODUCTS else op(*args, **kwargs)
        if not (op.is_view or name in _WITHOUT_LAUNCH):
            read = args[1:] if name in _WRITE_ONLY else args
            if name == "index_select":
                read = result, args[2]
            elif name == "slice_backward":  # zeros, and then a copy
                read = args[0], args[0]
            written = args[0] if result is None else result
            self.record(name, PRODUCT if name in _PRODUCTS else OTHER, read, written)
        return result


def _skipped(op: Any, args: Any, kwargs: Any) -> Any:
    """Room for what `op` would return."""
    if op._schema.is_mutable:
        return kwargs.get("out", args[0])
    shapes = op(*tree_map_only(Tensor, lambda x: x.to("meta"), args), **kwargs)
    return tree_map_only(Tensor, lambda x: torch.empty_like(x, device="cpu"), shapes)


def _stand_ins(recorder: _Recorder) -> dict[str, Any]:
    """For all that a GPU does otherwise than a CPU, by what each replaces."""

    class Layers(triton.Kernels):
        def run(self, kernel: str, *arguments: Any) -> None:
            again = arguments[_IN_PLACE[kernel]] if kernel in _IN_PLACE else None
            recorder.record(kernel, OTHER, arguments, again)

        def _widened_product(self, a: Tensor, b: Tensor) -> Tensor:
            return self.product(a, b, out=self.empty((len(a), b.shape[1]), torch.float32))

    class Operator:
        def forward(self, inputs: Any, outputs: Any) -> None:
            outputs.selected.numpy()[:] = 0
            recorder.record("probsparse", ATTENTION, inputs, outputs)

        def backward(self, inputs: Any, outputs: Any, grads: Any) -> None:
            recorder.record("probsparse_backward", ATTENTION, inputs[1:], grads)

    class Sdpa(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
            out = torch.empty_like(q)
            ctx.save_for_backward(q, k, v, out)
            recorder.record("sdpa", ATTENTION, q, k, v, out)
            return out

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            saved = ctx.saved_tensors
            grads = [torch.empty_like(x) for x in saved[:3]]
            recorder.record("sdpa_backward", ATTENTION, saved, grad, grads)
            return *grads, None, None, None

    def find_kernels(backend: str, *device_and_dtypes: Any) -> Layers:
        with patch.object(triton.launch, "find_card", lambda *_: H100):
            return Layers(*device_and_dtypes)

    def dropout(x: Tensor, p: float, training: bool = True, inplace: bool = False) -> Tensor:
        return torch.native_dropout(x, p, True)[0] if training and p else x

    return {
        "informer_fast.model.eligibility.find_kernels": find_kernels,
        f"{auto.__name__}.choose": lambda plan, backend: (backend, Operator()),
        # An eager call on a GPU derives its seeds on the host.
        "informer_fast.kernels.layers.Context.draw_seed": lambda _: 0,
        "informer_fast.kernels.attention.draw_eager_seed": lambda _: 0,
        f"{F.__name__}.scaled_dot_product_attention": Sdpa.apply,
        f"{F.__name__}.dropout": dropout,
    }


@contextmanager
def _as_on_a_gpu() -> Iterator[_Recorder]:
    recorder = _Recorder()
    with ExitStack() as stack:
        for target, stand_in in _stand_ins(recorder).items():
            stack.enter_context(patch(target, stand_in))
        dispatch.forget_plans()
        stack.callback(dispatch.forget_plans)
        # Entering a mode the usual way would tell the fused layers to stand aside.
        torch._C._push_on_torch_dispatch_stack(recorder)
        stack.callback(torch._C._pop_torch_dispatch_stack, None)
        yield recorder


def count(model: nn.Module, case: ModelCase) -> list[Launch]:
    """Those of a forward and a backward pass, after one that fills the caches."""
    forward, backward = make_passes(model.train(), case)
    with _as_on_a_gpu() as recorder:
        forward()
        recorder.launches.clear()
        backward(forward())
    model.zero_grad()
    return recorder.launches


def totals(launches: list[Launch]) -> tuple[int, int]:
    """The kernels, and the bytes outside products and attention."""
    return sum(x.kernels for x in launches), sum(x.moved for x in launches if x.kind == OTHER)
