"""The one-shot decoder: masked self-attention, then exact attention to the encoder's output."""

from collections.abc import Iterable

from torch import Tensor, nn

from informer_fast.model.attention import AttentionLayer
from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.layers import FeedForward
from informer_fast.model.padding import given


class DecoderLayer(Fusable):
    def __init__(
        self,
        self_attention: AttentionLayer,
        cross_attention: AttentionLayer,
        feed_forward: FeedForward,
        d_model: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.self_attention = self_attention
        self.cross_attention = cross_attention
        self.feed_forward = feed_forward
        self.norm1 = nn.LayerNorm(d_model)
        self.norm2 = nn.LayerNorm(d_model)
        self.norm3 = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    @fusable
    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        first_row: int,
        need_map: bool,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Rows meet only in self-attention, so those before `first_row` are dropped after it."""
        attended, _ = self.self_attention(x, x, first_row=first_row)
        x = self.norm1(x[:, first_row:] + self.dropout(attended))
        attended, weights = self.cross_attention(x, memory, need_map=need_map, **given(padding))
        x = self.norm2(x + self.dropout(attended))
        return self.norm3(x + self.dropout(self.feed_forward(x))), weights


class Decoder(Fusable):
    def __init__(self, layers: Iterable[DecoderLayer], d_model: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(d_model)

    @fusable
    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        out_len: int,
        need_maps: bool,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The last `out_len` rows and, if wanted, their cross-attention map in each layer.

        `padding` is that of `memory`.
        """
        maps = []
        for i, layer in enumerate(self.layers, start=1):
            first_row = x.shape[1] - out_len if i == len(self.layers) else 0
            x, weights = layer(x, memory, first_row, need_maps, **given(padding))
            if need_maps:
                maps.append(weights[:, :, -out_len:])
        return self.norm(x), maps
