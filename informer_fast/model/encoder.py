"""The encoder: self-attention layers, with distilling between them that halves the length."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.model.attention import AttentionLayer
from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.layers import CircularConv, FeedForward, max_pool


class EncoderLayer(Fusable):
    def __init__(
        self, attention: AttentionLayer, feed_forward: FeedForward, d_model: int, dropout: float
    ) -> None:
        super().__init__()
        self.attention = attention
        self.feed_forward = feed_forward
        self.norm1 = nn.LayerNorm(d_model)
        self.norm2 = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    @fusable
    def forward(self, x: Tensor, need_map: bool) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(x, x, need_map=need_map)
        x = self.norm1(x + self.dropout(attended))
        return self.norm2(x + self.dropout(self.feed_forward(x))), weights


class Distilling(Fusable):
    """`[B,L,C]` to `[B,ceil(L/2),C]`."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.conv = CircularConv(d_model, d_model)
        self.norm = nn.BatchNorm1d(d_model)

    @fusable
    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return max_pool(F.elu(self.norm(x.flatten(0, 1))).view_as(x))


class Encoder(Fusable):
    def __init__(self, layers: Iterable[EncoderLayer], d_model: int, distil: bool) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(layers)
        n_distilling = len(self.attn_layers) - 1 if distil else 0
        self.conv_layers = nn.ModuleList(Distilling(d_model) for _ in range(n_distilling))
        self.norm = nn.LayerNorm(d_model)

    @fusable
    def forward(self, x: Tensor, need_maps: bool) -> tuple[Tensor, list[Tensor | None]]:
        maps = []
        for i, layer in enumerate(self.attn_layers):
            x, weights = layer(x, need_maps)
            maps.append(weights)
            if i < len(self.conv_layers):
                x = self.conv_layers[i](x)
        return self.norm(x), maps


class EncoderStack(nn.Module):
    """Encoder i reads the last `L // 2**i` rows; their outputs are joined along time."""

    def __init__(self, encoders: Iterable[Encoder]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)

    def forward(self, x: Tensor, need_maps: bool) -> tuple[Tensor, list[list[Tensor | None]]]:
        pairs = zip(self.encoders, self.first_rows(x), strict=True)
        results = [encoder(x[:, first:], need_maps) for encoder, first in pairs]
        return torch.cat([out for out, _ in results], dim=1), [maps for _, maps in results]

    def first_rows(self, x: Tensor) -> list[int]:
        length, shortest = x.shape[1], 2 ** (len(self.encoders) - 1)
        if length < shortest:
            raise ValueError(
                f"x_enc has {length} rows, but {len(self.encoders)} encoders need {shortest}"
            )
        return [length - length // 2**i for i in range(len(self.encoders))]
