"""What an adapter is, and how a layer comes to run through one.

A swapped layer stays the same object, so its parameters, hooks and mode need no copying. Its class
becomes a subclass of the host's, whose `forward` asks the layer's adapter first.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import zip_longest
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn.utils import parametrize

from informer_fast.integrations import usage
from informer_fast.kernels.arguments import MAX_HEAD_SIZE, MAX_LENGTH
from informer_fast.kernels.sampler import draw_published

Call = dict[str, Any]  # the arguments of a layer's `forward`, by name
Layer = Any  # a host's nn.Module, whose attributes are the host's own


@dataclass(frozen=True)
class Trial:
    """A call on which a host's layer and its adapter must agree."""

    description: str
    call: Call
    training: bool = False
    dropout_p: float = 0.5
    attributes: dict[str, Any] = field(default_factory=dict)  # set wherever they exist


class HostResult(NamedTuple):
    """From an adapter that learns only by running the host's code that no kernel takes the call."""

    value: Any


@dataclass(frozen=True)
class Adapter(ABC):
    """Computes one kind of layer with the operator, reading the layer's settings on every call."""

    parameters: tuple[str, ...]  # those that the host's `forward` names, in order
    sampling: str = "published"
    eval_seed: int = 0
    # Set by `adapt_factors`: the factor before it came, and whether calls bypass the adapter.
    first_factor: int | None = field(default=None, kw_only=True)
    idle: bool = field(default=False, kw_only=True)

    is_reported: ClassVar[bool] = True  # False for a part of another adapter's work
    kind: ClassVar[str]  # the layer that it reproduces, as the report names it

    @staticmethod
    @abstractmethod
    def resembles(layer: Layer) -> bool:
        """Whether the layer has the attributes that `run` reads. Only a probe can tell more."""

    @abstractmethod
    def run(self, layer: Layer, call: Call) -> Any:
        """The layer's result, or None if this call is one for the host's own `forward`."""

    @abstractmethod
    def trials(self, twin: Layer) -> Iterator[Trial]:
        """The calls that probe `twin`, the layer's stand-in."""

    def objection(self, layer: Layer) -> str | None:
        """A reason to leave the layer alone that needs no probe."""
        return None

    def describe(self, layer: Layer) -> str:
        """The report's line about a layer that it takes."""
        return "; ".join([self.kind, *self.caveats(layer)])

    def caveats(self, layer: Layer) -> Iterator[str]:
        """Where the report's heading does not hold for the layer."""
        yield from ()

    def shrink(self, twin: Layer) -> None:  # noqa: B027
        """Makes a stand-in cheaper to probe, before its weights are drawn."""

    def compared(self, result: Any) -> Any:
        """The part of a result that the probe compares."""
        return result

    def with_more_calls(self) -> "Adapter | None":
        """A variant that takes more calls, to be used if it passes a probe of its own."""
        return None

    def within(self, ancestors: tuple[nn.Module, ...]) -> "Adapter":
        """The adapter for a layer inside these modules, which are listed outermost first."""
        return self

    def install(self, layer: Layer) -> None:
        if not isinstance(layer, Swapped):
            layer.__class__ = _swapped_class(layer.__class__)
        layer._informer_fast = self

    def uninstall(self, layer: Layer) -> None:
        """A subclass whose `install` does more undoes that here."""
        if self.first_factor is not None and not isinstance(self, Sparsifier):
            layer.factor = self.first_factor
        del layer._informer_fast

    def set_factor(self, layer: Layer, factor: int | None) -> None:
        """None is exact attention. It sets the host's attribute, so that all calls follow it."""
        replace(self, first_factor=self.first_factor or layer.factor).install(layer)
        layer.factor = factor or MAX_LENGTH  # which selects every query

    def sample(self, layer: Layer, keys: Tensor, shape: tuple[int, ...]) -> dict[str, Any]:
        """The operator's arguments for a sample of `keys` `[...,Lk,D]`; the host draws `shape`."""
        if self.sampling == "shared":
            return self.shared_sample(layer)
        return {"sample_index": draw_published(keys.shape[-2], shape, keys.device)}

    def shared_sample(self, layer: Layer) -> dict[str, Any]:
        return {"seed": None if layer.training else self.eval_seed}

    def call_with(self, *arguments: Any) -> Call:
        """A trial's call: the leading arguments, and None for the rest."""
        return dict(zip_longest(self.parameters, arguments))


@dataclass(frozen=True)
class Sparsifier(Adapter):
    """Turns exact attention into ProbSparse. With no host's draw to follow, it shares a sample."""

    sampling: str = "shared"
    factor: int = 5

    def set_factor(self, layer: Layer, factor: int | None) -> None:
        """The host's own attention is exact, and faster than selecting every query."""
        first, idle = self.first_factor or self.factor, factor is None
        replace(self, factor=factor or MAX_LENGTH, first_factor=first, idle=idle).install(layer)


class Swapped(nn.Module):
    """Comes before the host's class among the bases of a swapped layer's."""

    _informer_fast: Adapter | None = None  # a layer built anew from this class has none
    _host_class: ClassVar[type[nn.Module]]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        adapter, result = self._informer_fast, None
        if adapter is None or adapter.idle:
            return super().forward(*args, **kwargs)
        names = adapter.parameters[: len(args)]
        if len(names) == len(args) and not any(name in kwargs for name in names):
            result = adapter.run(self, {**dict(zip(names, args, strict=True)), **kwargs})
        if adapter.is_reported:
            usage.record(self, served=not (result is None or isinstance(result, HostResult)))
        if isinstance(result, HostResult):
            return result.value
        return super().forward(*args, **kwargs) if result is None else result

    def extra_repr(self) -> str:
        adapter = self._informer_fast
        ours = f"informer_fast, sampling={adapter.sampling!r}" if adapter else ""
        return ", ".join(filter(None, [super().extra_repr(), ours]))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # pickle finds a class by its name, and this one was made at run time.
        return _new_swapped, (self._host_class,), self.__getstate__()


def adapter_of(layer: nn.Module) -> Adapter | None:
    return layer._informer_fast if isinstance(layer, Swapped) else None


def restore(layer: Layer) -> None:
    """Takes a layer's adapter away, if it has one, and gives it its own class back."""
    if adapter := adapter_of(layer):
        adapter.uninstall(layer)
        usage.forget(layer)
    # If another tool has since derived from our class or kept its `forward`, the class must stay.
    # It now acts as the host's.
    if "_host_class" in vars(type(layer)) and "forward" not in vars(layer):
        layer.__class__ = layer._host_class


def run_host(layer: Layer, call: Call) -> Any:
    """The host's own `forward` on a swapped layer."""
    return layer._host_class.forward(layer, **call)


def gives_only(call: Call, names: tuple[str, ...]) -> bool:
    """Whether every other argument is None. An edited layer may use one that its host ignores."""
    return all(value is None for name, value in call.items() if name not in names)


def host_class(layer: nn.Module) -> type[nn.Module]:
    return layer._host_class if isinstance(layer, Swapped) else type(layer)


def forward_parameters(layer: nn.Module) -> tuple[str, ...]:
    _, *parameters = inspect.signature(host_class(layer).forward).parameters.values()
    return tuple(x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD)


def stay_the_hosts(names: Sequence[str]) -> str:
    """The caveat for a layer that uses arguments which the kernels cannot take."""
    listed = " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
    return f"calls that pass {listed} stay the host's, and make no kernel call"


def own_tensors(layer: nn.Module, besides: tuple[str, ...] = ()) -> str | None:
    """An objection to weights that the adapter does not know: training could make them matter."""
    for name, _ in (*layer.named_parameters(), *layer.named_buffers()):
        if name.partition(".")[0] not in besides:
            return f"it has a tensor of its own, {name}"
    return None


def wrapped(layer: nn.Module) -> str | None:
    """An objection to a layer that would not run through a new class."""
    taken = "forward" in vars(layer) or parametrize.is_parametrized(layer)
    return "another tool has wrapped it; call swap before that tool" if taken else None


def wide_heads(head_size: int) -> str | None:
    """An objection to heads that the kernels cannot take."""
    too_wide = head_size > MAX_HEAD_SIZE
    return f"its head size, {head_size}, is above {MAX_HEAD_SIZE}" if too_wide else None


def has(layer: nn.Module, *names: str) -> bool:
    return all(hasattr(layer, name) for name in names)


@cache
def _swapped_class(host: Any) -> type[Swapped]:
    # It keeps the host's name, by which sharding and offloading tools choose layers.
    return type(host.__name__, (Swapped, host), {"_host_class": host, "__module__": __name__})


def _new_swapped(host: Any) -> Swapped:
    return object.__new__(_swapped_class(host))
