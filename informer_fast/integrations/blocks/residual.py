"""An encoder or decoder layer: attention, then a feed-forward block, each added and normalised.

hosts.py says what each host calls the parts, and which arguments go to its attention layers.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import Call, Layer, Trial, gives_only
from informer_fast.integrations.blocks.attention import Route
from informer_fast.integrations.blocks.block import Block
from informer_fast.integrations.blocks.probing import HIDDEN_WIDTH, WIDTH, Witness, narrow
from informer_fast.kernels.layers import Affine, Branch, Context, Form
from informer_fast.model import eligibility
from informer_fast.model.fusion import Input, affine

Arguments = tuple[tuple[Any, ...], Call]  # positional and by keyword


@dataclass(frozen=True)
class Residual(Block):
    attention_routes: tuple[Route | None, ...] = (None, None)

    # The names of its parts, in the order in which they run.
    attentions: ClassVar[tuple[str, ...]]
    products: ClassVar[tuple[str, str]]
    norms: ClassVar[tuple[str, ...]]
    activation: ClassVar[str] = "activation"
    dropouts: ClassVar[tuple[str, ...]] = ()  # those that are modules

    def __init_subclass__(cls) -> None:
        cls.other_children = *cls.attentions, cls.activation
        cls.parts = {
            **dict.fromkeys(cls.products, (nn.Linear, nn.Conv1d)),
            **dict.fromkeys(cls.norms, (nn.LayerNorm,)),
            **dict.fromkeys(cls.dropouts, (nn.Dropout,)),
        }

    @abstractmethod
    def extras(self) -> Sequence[str]:
        """The arguments that it serves besides the rows."""

    @abstractmethod
    def attention_arguments(self, number: int, x: Tensor, call: Call) -> Arguments:
        """What the layer passes to that one of its attention layers."""

    @abstractmethod
    def rates(self, layer: Layer) -> tuple[float, Sequence[float]]:
        """Of dropout: on the hidden rows, and on each branch."""

    def row_names(self) -> Sequence[str]:
        """The arguments that hold its input and, in a decoder, the encoder's output."""
        return self.parameters[: len(self.attentions)]

    def understands(self, call: Call) -> bool:
        return gives_only(call, (*self.row_names(), *self.extras()))

    def is_pre_norm(self, layer: Layer) -> bool:
        return False

    def result(self, call: Call, out: Tensor, maps: list[Any]) -> Any:
        return out

    def describe(self, layer: Layer) -> str:
        routes = zip(self.attentions, self.attention_routes, strict=False)
        fused = [name for name, route in routes if route]
        return self.kind + (f", with the projections of {' and '.join(fused)}" if fused else "")

    def unusual_part(self, layer: Layer) -> str | None:
        if objection := super().unusual_part(layer):
            return objection
        if not _activation_name(getattr(layer, self.activation)):
            return "its activation is hooked, or neither ReLU nor the exact GELU"
        for product in map(layer._modules.get, self.products):
            if type(product) is nn.Conv1d and (*product.kernel_size, *product.padding) != (1, 0):
                return "its feed-forward block reads neighbouring rows"
        return None

    def run(self, layer: Layer, call: Call) -> Any:
        inputs: list[Any] = [call.get(name) for name in self.row_names()]
        if not (self.understands(call) and self.serves(layer, inputs)):
            return None
        expand, contract = (_as_linear(layer._modules[name]) for name in self.products)
        norms = [layer._modules[name] for name in self.norms]
        if not (context := self._begin_layer(inputs, expand, contract, norms)):
            return None
        (hidden_rate, rates), maps = self.rates(layer), []
        settings = expand, contract, _activation_name(getattr(layer, self.activation)), hidden_rate

        def branch(number: int, x: Input) -> Branch:
            if number == len(self.attentions):
                return self.routes.feed_forward(context, x, *settings)
            attended, attention_map = self._attend(context, layer, number, x, call)
            maps.append(attention_map)
            return attended

        x: Input = context.full(inputs[0])
        for number, (norm, rate) in enumerate(zip(norms, rates, strict=True)):
            # Any code may edit rows of the form FULL, and only the feed-forward block surely won't.
            if self.is_pre_norm(layer):
                form = Form.ROUNDED if number == len(self.attentions) else Form.FULL
                rows = self.routes.add_norm(context, x, None, norm, 0.0, form)
                x = self.routes.add(context, x, branch(number, rows), rate)
            else:
                form = Form.BOTH if number + 1 == len(self.attentions) else Form.FULL
                x = self.routes.add_norm(context, x, branch(number, x), norm, rate, form)
        return self.result(call, context.full(x), maps)

    def _begin_layer(
        self, inputs: list[Tensor], expand: Affine, contract: Affine, norms: list[nn.Module]
    ) -> Context | None:
        weights = [*expand, *contract, *(x for norm in norms for x in affine(norm))]
        hidden, width = expand[0].shape
        # The embedding's kernel also drops the branches of a pre-norm layer.
        checks = ("feed-forward", hidden), ("LayerNorm", width), ("embedding", width)
        if context := self.begin(inputs, weights, checks):
            context.round_weights([expand[0], contract[0]])
            context.kept_share = 0.5  # the host's code around a layer keeps more than our model's
        return context

    def _attend(
        self, context: Context, layer: Layer, number: int, x: Input, call: Call
    ) -> tuple[Branch, Any]:
        attention, route = getattr(layer, self.attentions[number]), self.attention_routes[number]
        args, kwargs = self.attention_arguments(number, context.full(x), call)
        names = route.parameters if route else ()
        result = route and route.attend(attention, dict(zip(names, args, strict=False)) | kwargs)
        out, attention_map, *_ = result or attention(*args, **kwargs)
        return out if isinstance(out, Branch) else Branch(out), attention_map

    def shrink(self, twin: Layer) -> None:
        expand, contract = (getattr(twin, name) for name in self.products)
        narrow(expand, HIDDEN_WIDTH, WIDTH)
        narrow(contract, WIDTH, HIDDEN_WIDTH)
        for name in self.norms:
            narrow(getattr(twin, name), WIDTH)
        for name in self.attentions:
            setattr(twin, name, Witness(name, getattr(twin, name)))

    def trials(self, twin: Layer) -> Iterator[Trial]:
        def call(size: float = 1.0) -> Call:
            rows = {x: probe.rows(probe.BATCH, 7, WIDTH, size=size) for x in self.row_names()}
            return dict.fromkeys(self.extras()) | rows

        extras = {name: torch.rand((), dtype=torch.float64) for name in self.extras()}
        settings = {"activation_dropout": 0.3}
        yield Trial("on large inputs", call(size=30))
        yield Trial("with its other arguments given", call() | extras)
        yield Trial("in training mode", call(), training=True, dropout_p=0.0)
        yield Trial("with dropout", call(), training=True, dropout_p=0.7, attributes=settings)


def _as_linear(product: nn.Module) -> Affine:
    """A convolution of kernel 1 is a linear layer."""
    weight, bias = affine(product)
    return weight if weight.dim() == 2 else weight.squeeze(2), bias


def _activation_name(activation: Any) -> str | None:
    """By identity, since ReLU6 and its like differ only on inputs that a probe might not reach."""
    if not isinstance(activation, nn.Module):
        return "gelu" if activation is F.gelu else "relu" if activation in _RELUS else None
    kind = type(activation)
    if (kind.__module__, kind.__name__) == ("transformers.activations", "GELUActivation"):
        return "gelu" if eligibility.is_unhooked(activation) else None
    return kind.__name__.lower() if eligibility.is_plain(activation, (nn.GELU, nn.ReLU)) else None


_RELUS = F.relu, torch.relu
