"""Each host's encoder and decoder layers: the names of their parts, and how they call attention."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn

from informer_fast.integrations.adapter import Call, Layer, adapter_of, has
from informer_fast.integrations.blocks.residual import Arguments, Residual
from informer_fast.integrations.hosts.transformers_informer import Transformers
from informer_fast.model.fusion import dropout_rate


class PublishedEncoder(Residual):
    """Time-Series-Library and its copies add `tau` and `delta`."""

    kind = "encoder layer of the published code or a copy"
    attentions: ClassVar[tuple[str, ...]] = ("attention",)
    norms: ClassVar[tuple[str, ...]] = "norm1", "norm2"
    products, dropouts = ("conv1", "conv2"), ("dropout",)

    def extras(self) -> Sequence[str]:
        count = len(self.attentions)
        return *self.parameters[count : 2 * count], *self._factors()

    def _factors(self) -> list[str]:
        return [name for name in ("tau", "delta") if name in self.parameters]

    def attention_arguments(self, number: int, x: Tensor, call: Call) -> Arguments:
        source = call[self.parameters[1]] if number else x
        factors = {name: call.get(name) for name in self._factors()}
        if "delta" in factors and number + 1 < len(self.attentions):
            factors["delta"] = None  # it has the encoder's length
        return (x, source, source), {"attn_mask": call.get(self.extras()[number]), **factors}

    def rates(self, layer: Layer) -> tuple[float, Sequence[float]]:
        rate = dropout_rate(layer.dropout)
        return rate, [rate] * len(self.norms)

    def result(self, call: Call, out: Tensor, maps: list[Any]) -> Any:
        return out, maps[0]


class PublishedDecoder(PublishedEncoder):
    kind = "decoder layer of the published code or a copy"
    attentions = "self_attention", "cross_attention"
    norms = "norm1", "norm2", "norm3"

    def result(self, call: Call, out: Tensor, maps: list[Any]) -> Any:
        return out


class TransformersEncoder(Residual):
    """Version 4 names each argument and returns a tuple. Version 5 hands on any keyword."""

    kind = "encoder layer of transformers"
    attentions: ClassVar[tuple[str, ...]] = ("self_attn",)
    norms: ClassVar[tuple[str, ...]] = "self_attn_layer_norm", "final_layer_norm"
    products, activation = ("fc1", "fc2"), "activation_fn"

    @classmethod
    def resembles(cls, layer: Layer) -> bool:
        return super().resembles(layer) and has(layer, "dropout", "activation_dropout")

    def install(self, layer: Layer) -> None:
        super().install(layer)
        if isinstance(adapter := adapter_of(layer.self_attn), Transformers):
            replace(adapter, fuses_projections=True).install(layer.self_attn)

    def row_names(self) -> Sequence[str]:
        return ("hidden_states", "encoder_hidden_states")[: len(self.attentions)]

    def extras(self) -> Sequence[str]:
        named = [name for name in self.parameters if name not in self.row_names()]
        return named if self._is_version_4() else [*named, "any_keyword"]

    def understands(self, call: Call) -> bool:
        return not self._is_version_4() or super().understands(call)

    def _is_version_4(self) -> bool:
        return "output_attentions" in self.parameters

    def attention_arguments(self, number: int, x: Tensor, call: Call) -> Arguments:
        own = "hidden_states", "use_cache", *_OF_CROSS_ATTENTION
        kwargs = {name: value for name, value in call.items() if name not in own}
        if number:
            renamed = _OF_CROSS_ATTENTION.items()
            kwargs |= {new: call.get(name) for name, new in renamed if name in self.parameters}
        return ((), {"hidden_states": x, **kwargs}) if self._is_version_4() else ((x,), kwargs)

    def rates(self, layer: Layer) -> tuple[float, Sequence[float]]:
        hidden, branch = (layer.activation_dropout, layer.dropout) if layer.training else (0.0, 0.0)
        return hidden, [branch] * len(self.norms)

    def result(self, call: Call, out: Tensor, maps: list[Any]) -> Any:
        if not self._is_version_4():
            return out
        return (out, *maps) if call.get("output_attentions") else (out,)


_OF_CROSS_ATTENTION = {
    "encoder_hidden_states": "key_value_states",
    "encoder_attention_mask": "attention_mask",
    "cross_attn_layer_head_mask": "layer_head_mask",
}


class TransformersDecoder(TransformersEncoder):
    kind = "decoder layer of transformers"
    attentions = "self_attn", "encoder_attn"
    norms = "self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"


class TorchEncoder(Residual):
    kind = "TransformerEncoderLayer"
    attentions, products, norms = ("self_attn",), ("linear1", "linear2"), ("norm1", "norm2")
    dropouts = "dropout", "dropout1", "dropout2"

    @classmethod
    def resembles(cls, layer: Layer) -> bool:
        return isinstance(layer, nn.TransformerEncoderLayer) and super().resembles(layer)

    def extras(self) -> Sequence[str]:
        return "src_mask", "src_key_padding_mask", "is_causal"

    def attention_arguments(self, number: int, x: Tensor, call: Call) -> Arguments:
        return (x, x, x), {
            "attn_mask": call.get("src_mask"),
            "key_padding_mask": call.get("src_key_padding_mask"),
            "need_weights": False,
            "is_causal": call.get("is_causal", False),
        }

    def rates(self, layer: Layer) -> tuple[float, Sequence[float]]:
        hidden, *branches = (dropout_rate(layer._modules[name]) for name in self.dropouts)
        return hidden, branches

    def is_pre_norm(self, layer: Layer) -> bool:
        return layer.norm_first


# A decoder layer of transformers has all the parts of an encoder layer, so it comes first.
LAYERS = PublishedEncoder, PublishedDecoder, TransformersDecoder, TransformersEncoder, TorchEncoder
