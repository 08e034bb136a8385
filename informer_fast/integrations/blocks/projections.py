"""Routes for the attention layers inside a fused encoder or decoder layer, which runs them.

None is installed, so the attention layers stay free for `sparsify`. Where a route declines a call,
the attention layer is called as it is. Those here fuse only the projections.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Call,
    Layer,
    Trial,
    adapter_of,
    host_class,
)
from informer_fast.integrations.blocks.block import Block
from informer_fast.integrations.blocks.probing import narrow
from informer_fast.integrations.hosts.multihead import keep_off_the_fast_path
from informer_fast.kernels.layers import Affine, Branch, Context
from informer_fast.model import eligibility, fusion
from informer_fast.model.eligibility import Kinds


@dataclass(frozen=True)
class Route(Block):
    probed: tuple[type, ...] = ()  # what `classes` gave for the probe

    kind = "projections"

    @staticmethod
    def classes(layer: Layer) -> tuple[type, ...]:
        return (host_class(layer),)

    @abstractmethod
    def attend(self, layer: Layer, call: Call) -> Any:
        """The layer's results, of which the first may be a `Branch`, or None."""

    def run(self, layer: Layer, call: Call) -> Any:
        """Only the probe calls this."""
        out, *rest = self.attend(layer, call) or [None]
        return None if out is None else (out.rows if isinstance(out, Branch) else out, *rest)

    def install(self, layer: Layer) -> None:
        """The probe's stand-in keeps the adapter that `sparsify` gave it."""

    def objection(self, layer: Layer) -> str | None:
        return self.unusual_part(layer)

    def unusual_part(self, layer: Layer) -> str | None:
        unhooked = eligibility.is_unhooked(layer, besides=keep_off_the_fast_path)
        if not unhooked or self.classes(layer) != self.probed:
            return "it is hooked, wrapped or replaced"
        return super().unusual_part(layer)

    def begin_products(self, inputs: Sequence[Tensor], affines: Sequence[Affine]) -> Context | None:
        weights, biases = zip(*affines, strict=True)
        context = self.begin(inputs, weights + biases, [("attention", len(biases[-1]))])
        if context:
            context.round_weights(weights + biases)
        return context


class Projections(Route):
    """Runs the host's own `forward` on fused linear layers, so it serves any argument."""

    row_arguments: ClassVar[int] = 3

    def attend(self, layer: Layer, call: Call) -> Any:
        given = map(call.get, self.parameters[: self.row_arguments])
        inputs = [x for x in given if x is not None]
        if adapter_of(layer) or not self.serves(layer, inputs):
            return None
        linears = {name: layer._modules[name] for name in self.parts}
        affines = [fusion.affine(linear) for linear in linears.values()]
        if not (context := self.begin_products(inputs, affines)):
            return None
        fused = {
            name: _with(linear, forward=partial(self._project, context, affine))
            for (name, linear), affine in zip(linears.items(), affines, strict=True)
        }
        return _with(layer, _modules=layer._modules | fused).forward(**call)

    def _project(self, context: Context, affine: Affine, x: Tensor) -> Tensor:
        return fusion.as_product(self.routes.linear(context, x, affine))

    def shrink(self, twin: Layer) -> None:
        width = probe.HEAD_SIZE * (getattr(twin, "n_heads", None) or twin.num_heads)
        for name in self.parts:
            narrow(getattr(twin, name), width, width)
        sizes = dict.fromkeys(("d_k", "d_v", "head_dim"), probe.HEAD_SIZE) | {"embed_dim": width}
        for name in sizes.keys() & vars(twin).keys():
            setattr(twin, name, sizes[name])

    def trials(self, twin: Layer) -> Iterator[Trial]:
        width = len(getattr(twin, next(iter(self.parts))).weight)
        x, source = (probe.rows(probe.BATCH, 54, width) for _ in range(2))
        no_map = {"output_attention": False}
        for rows in (x, source):
            call = self.call_with(*(x, rows, rows)[: self.row_arguments])
            yield Trial("in eval mode", call)
            yield Trial("with dropout", call, training=True, attributes=no_map)


def _with(module: nn.Module, **changes: Any) -> Any:
    """The module with these attributes changed. Everything else is shared with it."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), **changes)
    return twin


def _linears(*names: str) -> dict[str, Kinds]:
    return dict.fromkeys(names, (nn.Linear,))


class PublishedProjections(Projections):
    parts = _linears("query_projection", "key_projection", "value_projection", "out_projection")


class PyPOTSProjections(Projections):
    parts = _linears("w_qs", "w_ks", "w_vs", "fc")


class TransformersProjections(Projections):
    parts, row_arguments = _linears("q_proj", "k_proj", "v_proj", "out_proj"), 2
