"""`capture`: a step replayed as a CUDA graph, which removes the cost of launching its kernels.

A graph repeats the kernels of one call, with that call's addresses and Python values. So it is
replayed only while those still hold, and every other call runs eagerly. See docs/capture.md.
"""

import gc
import pickle
import random
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from informer_fast.kernels import torch_private
from informer_fast.kernels.gpu import tf32_allowed
from informer_fast.kernels.sampler import graph_seeds
from informer_fast.kernels.torch_private import (
    tree_flatten,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Kernels compile and libraries allocate on first use, which a recording does not allow.
_WARM_UP_CALLS = 3
# A recording costs many steps' time, so a passing change must not displace the graph.
_CALLS_BEFORE_REPLACING = 30
_EAGER_CALLS_BEFORE_WARNING = 100
_CONSTANTS = (bool, int, float, str, type(None))


def capture[**Arguments, Result](
    step: Callable[Arguments, Result],
) -> "CapturedStep[Arguments, Result]":
    """`step`, replayed as a CUDA graph once a few calls in a row have been alike.

    `step(*tensors)` does `zero_grad`, forward, backward and the optimiser's step, or is plain
    inference. It must not wait for the GPU, and a replay does not run its Python code. Each call
    does the step exactly once and returns detached copies of its tensors. Calls that the graph
    does not fit, such as those with other shapes or CPU tensors, run eagerly.
    """
    return CapturedStep(step)


class CapturedStep[**Arguments, Result]:
    """`replays` and `eager_calls` count the calls that had a tensor on a GPU."""

    def __init__(self, step: Callable[Arguments, Result]) -> None:
        self.replays = self.eager_calls = 0
        self._step = step
        self._graph: _Graph | None = None
        self._last_conditions: object = None
        self._alike_calls = 0
        self._side_stream = cache(lambda device: torch.cuda.Stream(device))
        self._lock = threading.Lock()  # replays share their buffers

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        leaves, structure = tree_flatten((args, kwargs))
        device = next((x.device for x in leaves if isinstance(x, Tensor) and x.is_cuda), None)
        if device is None or torch.cuda.is_current_stream_capturing():
            return _copied(self._step(*args, **kwargs))

        def call_with(leaves: list[Any]) -> Result:
            args, kwargs = tree_unflatten(leaves, structure)
            return self._step(*args, **kwargs)

        signature = structure, [_describe(x, device) for x in leaves], _torch_modes(device)
        with self._lock:
            changes = self._graph.changes(signature) if self._graph else [("its arguments", None)]
            if changes and not self._has_settled((signature, changes)):
                self._count_eager_call(cause=changes[0][0])
                with _running_on(self._side_stream(device)):
                    result = self._step(*args, **kwargs)
                return _copied(result)
            if changes:
                self._graph = None  # frees its memory first
            self._graph = self._graph or _Graph(
                call_with, leaves, signature, self._side_stream(device)
            )
            self.replays, self._alike_calls = self.replays + 1, 0
            return _copied(self._graph.replay(leaves))

    def _has_settled(self, conditions: object) -> bool:
        self._alike_calls = self._alike_calls + 1 if conditions == self._last_conditions else 1
        self._last_conditions = conditions
        return self._alike_calls > (_CALLS_BEFORE_REPLACING if self._graph else _WARM_UP_CALLS)

    def _count_eager_call(self, cause: str) -> None:
        self.eager_calls += 1
        if self.eager_calls - self.replays == _EAGER_CALLS_BEFORE_WARNING:
            warnings.warn(
                f"a captured step mostly runs eagerly, because of {cause}. A graph needs arguments "
                "on one GPU that keep their shapes and need no gradient. A number that changes, "
                "such as a learning rate, must be a tensor on that GPU that is changed in place",
                RuntimeWarning,
                stacklevel=3,
            )


class _Graph:
    """One recording of a step, with the buffers that it reads and writes."""

    def __init__(
        self,
        call_with: Callable[[list[Any]], Any],
        leaves: list[Any],
        signature: object,
        stream: torch.cuda.Stream,
    ) -> None:
        self._signature, self._snapshot = signature, _Snapshot()
        with torch.inference_mode(False):  # inference tensors do not count their edits
            arguments = _copied(leaves)
        self._inputs = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor)}
        effects = self._unrepeatable_effects()
        gradients = [(x, x.grad, _version(x.grad)) for x in self._snapshot.parameters()]
        try:
            with _explaining_failure(), _running_on(stream), recording(stream) as self._cuda_graph:
                self._result = tree_map_only(Tensor, Tensor.detach, call_with(arguments))
            for problem, after in self._unrepeatable_effects().items():
                if after != effects[problem]:
                    raise RuntimeError(f"the step cannot be captured, since it {problem}")
            _check_result(self._result)
            touched = [
                (x, old, x.grad)
                for x, old, version in gradients
                if x.grad is not old or _version(old) != version
            ]
        finally:
            for x, old, _ in gradients:  # nothing has run yet
                x.grad = old
        # Unless the step was seen to replace a gradient, it may add to the one that it finds.
        self._found_gradients = [
            (x, old) for x, old, new in touched if old is None or new is None or old is new
        ]
        self._left_gradients = [(x, new) for x, _, new in touched]

    def changes(self, signature: object) -> list[tuple[str, object]]:
        """The name and present value of whatever keeps the graph from being replayed."""
        if signature != self._signature:
            return [("its arguments or torch's modes", None), *self._snapshot.changes()]
        return self._snapshot.changes() + [
            ("gradients that it does not zero", id(x.grad))
            for x, found in self._found_gradients
            if x.grad is not found
        ]

    def replay(self, leaves: list[Any]) -> Any:
        """The result is overwritten by the next replay."""
        for i, buffer in self._inputs.items():
            buffer.copy_(leaves[i])
        self._cuda_graph.replay()
        for x, gradient in self._left_gradients:
            x.grad = gradient
        return self._result

    def _unrepeatable_effects(self) -> dict[str, object]:
        """For each thing that a replay would leave undone, a value that doing it changes."""
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
        return {
            "edits an argument in place; edit a clone": list(map(_version, self._inputs.values())),
            "steps a scheduler; do that outside the step": self._snapshot.scheduler_counts(),
            "uses an optimiser that counts on the host; use one with capturable=True": (
                self._snapshot.optimizer_counts()
            ),
            "draws random numbers on the host; draw them on the GPU, or pass them in": (
                pickle.dumps(generators)
            ),
        }


class _Snapshot:
    """The settings and addresses of every module and optimiser alive, held weakly.

    Hooks could tell which of them a step uses, but would turn off fused layers and make compiled
    code compile again. Watching too many only makes some calls eager.
    """

    def __init__(self) -> None:
        gc.collect()  # also since a graph that is collected during a recording breaks it
        kinds = nn.Module, Optimizer, LRScheduler
        alive = [x for x in gc.get_objects() if issubclass(type(x), kinds)]
        # A traceback may hold one whose constructor failed.
        modules = [x for x in alive if "_buffers" in vars(x)]
        optimizers = [x for x in alive if "param_groups" in vars(x)]
        tensors = tree_leaves(
            [[*x._parameters.values(), *x._buffers.values()] for x in modules]
            + [[x.param_groups, *x.state.values()] for x in optimizers]
        )
        self._attributes = [
            (weakref.ref(module), name, value)
            for module in modules
            for name in {"training", *vars(module)}  # TorchScript keeps the mode elsewhere
            if not name.startswith("_") and type(value := getattr(module, name, ())) in _CONSTANTS
        ]
        self._tensors = [(weakref.ref(x), _place(x)) for x in set(filter(_is_on_gpu, tensors))]
        self._optimizers = [(weakref.ref(x), _settings(x)) for x in optimizers]
        self._schedulers = [weakref.ref(x) for x in alive if isinstance(x, LRScheduler)]

    def changes(self) -> list[tuple[str, object]]:
        attributes = [
            (f"{type(module()).__name__}.{name}", _frozen(now))
            for module, name, then in self._attributes
            if (now := getattr(module(), name, then)) is not then and _frozen(now) != then
        ]
        tensors = [
            ("a parameter, buffer or optimiser state that is replaced", now)
            for tensor, then in self._tensors
            if (now := _place(tensor())) != then
        ]
        settings = [
            ("an optimiser's settings", now)
            for optimizer, then in self._optimizers
            if (now := _settings(optimizer())) != then
        ]
        return attributes + tensors + settings

    def parameters(self) -> list[Tensor]:
        return [x for ref, _ in self._tensors if (x := ref()) is not None and x.is_leaf]

    def scheduler_counts(self) -> list[int | None]:
        return [getattr(scheduler(), "last_epoch", None) for scheduler in self._schedulers]

    def optimizer_counts(self) -> list[object]:
        states = [list(x.state.values()) for ref, _ in self._optimizers if (x := ref())]
        return [
            _frozen(x)
            for x in tree_leaves(states)
            if isinstance(x, int) or (isinstance(x, Tensor) and not x.is_cuda and x.numel() == 1)
        ]


@contextmanager
def recording(stream: torch.cuda.Stream) -> Iterator[torch.cuda.CUDAGraph]:
    """Records the block's kernels without running them, and leaves torch usable if that fails."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    is_inference, has_grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    with torch.cuda.stream(stream):  # a failed recording does not restore the current stream
        try:
            with (
                # The generator may make tensors here that all later graphs write to.
                torch.inference_mode(False),
                # In the default mode, a data loader's thread breaks it by pinning memory.
                torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
                torch.inference_mode(is_inference),
                torch.set_grad_enabled(has_grad),
            ):
                yield graph
        except Exception:
            # The allocator goes on as if recording, and the generator refuses eager draws until
            # another recording ends.
            with suppress(RuntimeError):
                torch_private.end_allocating_to_pool(stream.device.index, pool)
            with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
                torch.rand(1, device=stream.device)
            raise


@contextmanager
def _running_on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Eager calls use the recording's stream too, since autograd and cuBLAS keep state by stream.

    Waiting both ways also makes it safe to free one stream's tensors after the other read them.
    """
    caller = torch.cuda.current_stream(stream.device)
    stream.wait_stream(caller)
    torch.clear_autocast_cache()  # an enclosing autocast would keep casts of earlier weights
    try:
        with torch.cuda.stream(stream), graph_seeds(stream):
            yield
    finally:
        torch.clear_autocast_cache()
        caller.wait_stream(stream)


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise RuntimeError(
            f"the step cannot be captured: {error}\n"
            "Its optimiser needs capturable=True, and with a GradScaler fused=True too. It must "
            "not wait for the GPU, as .item(), .cpu(), print(tensor) and x[mask] do; return the "
            "tensor instead. No undetached result of an earlier forward pass may be alive."
        ) from error


def _check_result(result: object) -> None:
    for leaf in tree_leaves(result):
        if leaf is not None and not _is_on_gpu(leaf):
            raise TypeError(
                "a captured step must return GPU tensors or None, in any nest of tuples, lists "
                f"and dicts; a replay could not renew its {type(leaf).__name__}"
            )


def _describe(argument: Any, device: torch.device) -> object:
    """What calls must share to share a graph. What no graph can take is unlike everything."""
    if type(argument) in _CONSTANTS:
        return type(argument), argument
    if _is_on_gpu(argument) and argument.device == device and not argument.requires_grad:
        return argument.shape, argument.stride(), argument.dtype
    return object()


def _torch_modes(device: torch.device) -> tuple[object, ...]:
    autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    gradients = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return torch.cuda.current_stream(device), gradients, autocast, tf32_allowed()


def _settings(optimizer: Optimizer | None) -> object:
    if optimizer is None:
        return None
    # A recording that creates state would reset it on each replay, so its size counts too.
    return len(optimizer.state), [
        {name: _frozen(value) for name, value in group.items() if name != "params"}
        for group in optimizer.param_groups
    ]


def _frozen(value: Any) -> object:
    """What a graph keeps of a value: the address if it is on a GPU, and otherwise the content."""
    if isinstance(value, tuple | list):
        return list(map(_frozen, value))
    if _is_on_gpu(value):
        return value.data_ptr()
    return value.tolist() if isinstance(value, Tensor | np.ndarray) else value


def _place(tensor: Tensor | None) -> tuple[int, bool] | None:
    return None if tensor is None else (tensor.data_ptr(), tensor.requires_grad)


def _version(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor._version


def _is_on_gpu(x: Any) -> bool:
    """Whether it is an ordinary dense tensor there."""
    is_plain = type(x) in (Tensor, nn.Parameter)
    return is_plain and x.is_cuda and x.layout == torch.strided and not x.is_nested


def _copied(nest: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.detach().clone(), nest)
