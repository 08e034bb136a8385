"""The encoder: self-attention layers, with distilling between them that halves the length."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from informer_fast.model import fusion
from informer_fast.model.attention import AttentionLayer
from informer_fast.model.layers import CircularConv, FeedForward


class EncoderLayer(nn.Module):
    def __init__(
        self, attention: AttentionLayer, feed_forward: FeedForward, d_model: int, dropout: float
    ) -> None:
        super().__init__()
        self.attention = attention
        self.feed_forward = feed_forward
        self.norm1 = nn.LayerNorm(d_model)
        self.norm2 = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, need_map: bool) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(x, x, need_map=need_map)
        x = fusion.add_norm(x, attended, self.dropout, self.norm1)
        x = fusion.add_norm(x, self.feed_forward(x), self.dropout, self.norm2, result_of=self)
        return x, weights


class Distilling(nn.Module):
    """`[B,L,C]` to `[B,ceil(L/2),C]`."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.conv = CircularConv(d_model, d_model)
        self.norm = nn.BatchNorm1d(d_model)

    def forward(self, x: Tensor) -> Tensor:
        return fusion.norm_elu_pool(self.conv(x), self.norm)


class Encoder(nn.Module):
    def __init__(self, layers: Iterable[EncoderLayer], d_model: int, distil: bool) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(layers)
        n_distilling = len(self.attn_layers) - 1 if distil else 0
        self.conv_layers = nn.ModuleList(Distilling(d_model) for _ in range(n_distilling))
        self.norm = nn.LayerNorm(d_model)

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
        length, shortest = x.shape[1], 2 ** (len(self.encoders) - 1)
        if length < shortest:
            raise ValueError(
                f"x_enc has {length} rows, but {len(self.encoders)} encoders need {shortest}"
            )
        results = [
            encoder(x[:, length - length // 2**i :], need_maps)
            for i, encoder in enumerate(self.encoders)
        ]
        return torch.cat([out for out, _ in results], dim=1), [maps for _, maps in results]
