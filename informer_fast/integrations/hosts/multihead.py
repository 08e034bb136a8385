"""`nn.MultiheadAttention`, alone or inside torch's Transformer layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.integrations import probe
from informer_fast.integrations.adapter import (
    Call,
    Layer,
    Sparsifier,
    Trial,
    gives_only,
    own_tensors,
    wide_heads,
)
from informer_fast.integrations.maps import deferred_map
from informer_fast.integrations.masks import as_padding, same_rows
from informer_fast.kernels import probsparse_attention

_UNDERSTOOD = (
    *("query", "key", "value", "key_padding_mask"),
    *("need_weights", "average_attn_weights", "is_causal"),
)


class Multihead(Sparsifier):
    kind = "MultiheadAttention, in self-attention calls with no mask but padding"

    @staticmethod
    def resembles(layer: Layer) -> bool:
        return isinstance(layer, nn.MultiheadAttention)

    def objection(self, layer: Layer) -> str | None:
        if layer.in_proj_weight is None:
            return "its keys or values have another width than its queries"
        if layer.bias_k is not None or layer.add_zero_attn:
            return "it adds a key of its own (add_bias_kv or add_zero_attn)"
        return wide_heads(layer.head_dim) or own_tensors(
            layer, besides=("in_proj_weight", "in_proj_bias", "out_proj")
        )

    def install(self, layer: Layer) -> None:
        if keep_off_the_fast_path not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(keep_off_the_fast_path)
        super().install(layer)

    def uninstall(self, layer: Layer) -> None:
        for key, hook in list(layer._forward_pre_hooks.items()):
            if hook is keep_off_the_fast_path:
                del layer._forward_pre_hooks[key]
        super().uninstall(layer)

    def run(self, layer: Layer, call: Call) -> Any:
        # The keys are the queries' rows, but may be an alias with a gradient of its own, or none.
        inputs: list[Any] = [call.get(name) for name in ("query", "key", "value")]
        (x, keys, values), mask = inputs, call.get("key_padding_mask")
        if call.get("is_causal") or not gives_only(call, _UNDERSTOOD):
            return None
        if not (same_rows(x, keys) and isinstance(values, Tensor)):
            return None
        if x.is_nested:
            return self._attend_nested(layer, call, x) if values is x and mask is None else None
        padding = None if mask is None else as_padding(mask)
        if (padding is None and mask is not None) or x.dim() not in (2, 3) or x.numel() == 0:
            return None
        if x.dim() == 3:
            return self._attend(layer, call, inputs, padding, layer.batch_first)
        padding = None if padding is None else padding[None]
        out, weights = self._attend(layer, call, [each[None] for each in inputs], padding, True)
        return out[0], None if weights is None else weights[0]

    def _attend_nested(self, layer: Layer, call: Call, x: Tensor) -> Any:
        """In inference, `nn.TransformerEncoder` turns a padded batch into a nested tensor."""
        lengths = [len(sequence) for sequence in x.unbind()]
        rows = torch.nested.to_padded_tensor(x, 0.0)
        positions = torch.arange(rows.shape[1], device=x.device)
        padding = positions >= positions.new_tensor(lengths)[:, None]
        out, weights = self._attend(layer, call, [rows] * 3, padding, True)
        sequences = [sequence[:length] for sequence, length in zip(out, lengths, strict=True)]
        return torch.nested.as_nested_tensor(sequences), weights

    def _attend(
        self,
        layer: Layer,
        call: Call,
        inputs: list[Tensor],
        padding: Tensor | None,
        batch_first: bool,
    ) -> tuple[Tensor, Tensor | None]:
        order = (0, 2, 1, 3) if batch_first else (1, 2, 0, 3)
        bias = layer.in_proj_bias
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        q, k, v = (
            F.linear(*operands).unflatten(2, (layer.num_heads, -1)).permute(order)
            for operands in zip(inputs, layer.in_proj_weight.chunk(3), biases, strict=True)
        )
        out, selected = probsparse_attention(
            q,
            k,
            v,
            factor=self.factor,
            key_padding_mask=padding,
            query_padding_mask=padding,
            dropout_p=layer.dropout if layer.training else 0.0,
            return_selected=True,
            **self.shared_sample(layer),
        )
        rows = (out.transpose(1, 2) if batch_first else out.permute(2, 0, 1, 3)).flatten(2)
        weights = None
        # It is on by default, so most callers who ask for the map never read it.
        if call.get("need_weights", True):
            averaged = call.get("average_attn_weights", True)
            weights = deferred_map(q, k, selected, padding=padding, averaged=averaged)
        return F.linear(rows, layer.out_proj.weight, layer.out_proj.bias), weights

    def shrink(self, twin: Layer) -> None:
        small = nn.MultiheadAttention(twin.num_heads * probe.HEAD_SIZE, twin.num_heads)
        for name in ("embed_dim", "kdim", "vdim", "head_dim"):
            setattr(twin, name, getattr(small, name))
        for name in ("in_proj_weight", "in_proj_bias", "out_proj"):
            setattr(twin, name, getattr(small, name))

    def trials(self, twin: Layer) -> Iterator[Trial]:
        length, _ = probe.lengths(self.factor)
        sizes = (probe.BATCH, length) if twin.batch_first else (length, probe.BATCH)
        x, values = (probe.rows(*sizes, twin.embed_dim) for _ in range(2))
        call: Call = {"query": x, "key": x, "value": values}
        yield Trial("with its weights asked for", call)
        call = call | {"need_weights": False}
        yield Trial("in training mode", call, training=True, dropout_p=0.0)
        yield Trial("with dropout", call, training=True, dropout_p=1.0)


def keep_off_the_fast_path(layer: nn.Module, arguments: Any) -> None:
    """In inference `nn.TransformerEncoderLayer` skips its attention module, unless it has hooks."""
