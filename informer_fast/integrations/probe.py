"""Runs a host's layer and its adapter side by side, since a class name proves nothing.

Both run on a stand-in with random float64 weights, on the CPU. So the layer's hooks never fire,
its device and dtype do not matter, and rounding cannot change which queries are selected.
"""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from informer_fast.integrations.adapter import Adapter, HostResult, Layer, Sparsifier, Trial
from informer_fast.integrations.generators import seeded_generators
from informer_fast.kernels.arguments import MAX_LENGTH
from informer_fast.kernels.counts import row_count

BATCH, HEADS, HEAD_SIZE = 2, 3, 8
# Hosts compute some steps in float32 whatever their inputs.
_TOLERANCE = 1e-5


class Mismatch(NamedTuple):
    """The further a probe got, the more its reason tells."""

    checks_passed: int
    reason: str


class Untouchable:
    """An argument for a layer that should ignore it. Even `isinstance` and `hasattr` raise."""

    def __getattribute__(self, name: str) -> Any:
        raise RuntimeError("the argument is used")

    def __bool__(self) -> bool:
        raise RuntimeError("the argument is used")


def lengths(factor: int) -> tuple[int, int]:
    """Two lengths at which most queries go unselected, and wrong formulas for u show.

    ln L lies just below a whole number for the first, and just above it for the second.
    """
    length = next((x for x in (54, 148) if 2 * row_count(x + 1, int(factor)) <= x), 403)
    return length, length * 8 // 7


def rows(*shape: int, size: float = 1.0) -> Tensor:
    return (torch.randn(shape, dtype=torch.float64) * size).requires_grad_()


def find_mismatch(layer: Layer, adapter: Adapter) -> Mismatch | None:
    passed, situation = 0, "while the probe was set up"
    with _isolated():
        try:
            for trial in adapter.trials(_stand_in(layer, adapter)):
                situation = trial.description
                for fault in _checks(layer, adapter, trial):
                    if fault:
                        return Mismatch(passed, f"{fault} {situation}")
                    passed += 1
        except Exception as error:  # edited code can raise anything
            message = str(error).partition("\n")[0]
            return Mismatch(passed, f"{type(error).__name__} ({message}) {situation}")
    return None


def _checks(layer: Layer, adapter: Adapter, trial: Trial) -> Iterator[str | None]:
    """What each check found wrong, or None."""
    twin = _stand_in(layer, adapter).train(trial.training)
    _configure(twin, trial)
    before = _state(twin)
    theirs = _observe(adapter, trial, lambda call: twin.forward(**call))
    yield "it keeps state between calls, as seen" if _changed(before, _state(twin)) else None

    def observe_ours(variant: Adapter) -> dict[str, Any]:
        variant.install(twin)
        return _observe(adapter, trial, lambda call: variant.run(twin, call))

    # With every query selected, ProbSparse attention is exact.
    exact = replace(adapter, factor=MAX_LENGTH) if isinstance(adapter, Sparsifier) else adapter
    ours = observe_ours(exact)
    yield "the kernels cannot run it" if ours["result"] is None else None
    for aspect, value in theirs.items():
        yield None if _same(value, ours[aspect]) else f"its {aspect} differs from ours"
    if exact is not adapter and not trial.training:
        unchanged = _same(theirs["result"], observe_ours(adapter)["result"])
        yield "it would stay exact" if unchanged else None


def _observe(adapter: Adapter, trial: Trial, forward: Callable[[Any], Any]) -> dict[str, Any]:
    usable = {name: x for name, x in trial.call.items() if type(x) is not Untouchable}
    call = copy.deepcopy(usable)
    torch.default_generator.manual_seed(1)
    result = forward(trial.call | call)
    if result is None or isinstance(result, HostResult):
        return {"result": None}
    next_draw = torch.rand(())
    out = result if isinstance(result, Tensor) else result[0]
    leaves = [x for x in call.values() if isinstance(x, Tensor) and x.requires_grad]
    loss = (out.flatten() * torch.arange(out.numel()).cos()).sum()
    seen = {
        "layout": tuple(out.shape),
        "result": adapter.compared(result),
        "gradient": torch.autograd.grad(loss, leaves, materialize_grads=True),
        "cache": [x for x in call.values() if isinstance(x, list)],
    }
    # Dropout masks come from different generators, and a sparsified layer draws a new sample.
    if not (trial.training and (trial.dropout_p == 1 or isinstance(adapter, Sparsifier))):
        seen["use of random numbers"] = next_draw
    return seen


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if a.shape != b.shape:
            return False
        return bool((a - b).abs().max() <= _TOLERANCE * (1 + a.abs().max()))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return type(a) is type(b) and a == b


def _stand_in(layer: Layer, adapter: Adapter) -> Layer:
    twin = _shell(layer)
    adapter.shrink(twin)
    for module in twin.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            values = rows(*weight.shape, size=weight.shape[-1] ** -0.5 if weight.dim() else 1)
            setattr(module, name, nn.Parameter(values.detach(), requires_grad=False))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.to("cpu", copy=True))
    return twin.double()


def _shell(module: nn.Module) -> nn.Module:
    """A copy without hooks that still shares the tensors, and nothing else that can change."""
    twin = object.__new__(type(module))
    nn.Module.__init__(twin)
    for name, value in vars(module).items():
        if name not in (*vars(twin), "forward", "_compiled_call_impl"):
            vars(twin)[name] = copy.copy(value) if isinstance(value, list | dict | set) else value
    twin._parameters.update(module._parameters)
    twin._buffers.update(module._buffers)
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else _shell(child)
    return twin


def _configure(twin: Layer, trial: Trial) -> None:
    rates = (trial.dropout_p**power for power in count(1))  # distinct, unless 0 or 1
    for module in twin.modules():
        settings = vars(module)
        settings.update({k: v for k, v in trial.attributes.items() if k in settings})
        if isinstance(module, nn.Dropout):
            module.p = next(rates)
        elif isinstance(settings.get("dropout"), int | float):
            settings["dropout"] = trial.dropout_p


def _state(twin: nn.Module) -> list[Any]:
    """Every object that its attributes hold."""
    held: list[Any] = []
    for module in twin.modules():
        for value in vars(module).values():
            items = value.values() if isinstance(value, dict) else value
            held += [value, *items] if isinstance(value, list | dict | set) else [value]
    return held


def _changed(before: list[Any], after: list[Any]) -> bool:
    return list(map(id, before)) != list(map(id, after))


@contextmanager
def _isolated() -> Iterator[None]:
    """Sets the caller's modes and random streams aside."""
    default_dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)  # hosts build their maps in it
        with (
            seeded_generators(),
            torch.device("cpu"),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.set_default_dtype(default_dtype)
