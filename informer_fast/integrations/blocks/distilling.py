"""The published `ConvLayer`, which every host has copied."""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import nn

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import Call, Layer, Trial, gives_only
from informer_fast.integrations.blocks.block import Block
from informer_fast.integrations.blocks.probing import WIDTH, narrow
from informer_fast.model.eligibility import Kinds
from informer_fast.model.fusion import affine


class Distilling(Block):
    kind = "distilling"
    parts: ClassVar[dict[str, Kinds]] = {
        "downConv": (nn.Conv1d,),
        "norm": (nn.BatchNorm1d,),
        "activation": (nn.ELU,),
        "maxPool": (nn.MaxPool1d,),
    }

    def unusual_part(self, layer: Layer) -> str | None:
        if objection := super().unusual_part(layer):
            return objection
        conv, pool = layer.downConv, layer.maxPool
        if (conv.kernel_size, conv.padding_mode) != ((3,), "circular") or (
            conv.padding not in ((1,), (2,))
        ):
            return "its convolution is not circular, of kernel 3 and padding 1 or 2"
        window = pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
        if window != (3, 2, 1, 1, False) or layer.activation.alpha != 1:
            return "its ELU or its pooling is not the published one"
        return None

    def run(self, layer: Layer, call: Call) -> Any:
        x: Any = call.get(self.parameters[0])
        if not (gives_only(call, self.parameters[:1]) and self.serves(layer, [x])):
            return None
        conv, norm = layer.downConv, layer.norm
        context = self.begin([x], [*affine(conv), *affine(norm)], [("distilling", x.shape[2])])
        return context and self.routes.distil(context, x, conv, norm).full

    def shrink(self, twin: Layer) -> None:
        narrow(twin.downConv, WIDTH, WIDTH)
        narrow(twin.norm, WIDTH)

    def trials(self, twin: Layer) -> Iterator[Trial]:
        def call(length: int, size: float) -> Call:
            return {self.parameters[0]: probe.rows(probe.BATCH, length, WIDTH, size=size)}

        yield Trial("at length 7, on large inputs", call(7, size=30))
        yield Trial("in training mode", call(10, size=1), training=True)
