"""The encoder: self-attention layers, with distilling between them that halves the length."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.kernels import torch_private
from informer_fast.model.attention import AttentionLayer
from informer_fast.model.fusable import Fusable, fusable
from informer_fast.model.layers import CircularConv, FeedForward, max_pool
from informer_fast.model.padding import given, halved, last_rows, shortened, unwrapped, wrapped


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
    def forward(
        self, x: Tensor, need_map: bool, padding: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(x, x, need_map=need_map, **given(padding))
        x = self.norm1(x + self.dropout(attended))
        return self.norm2(x + self.dropout(self.feed_forward(x))), weights


class Distilling(Fusable):
    """`[B,L,C]` to `[B,ceil(L/2),C]`."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.conv = CircularConv(d_model, d_model)
        self.norm = nn.BatchNorm1d(d_model)

    @fusable
    def forward(self, x: Tensor, padding: Tensor | None = None) -> Tensor:
        x = self.conv(x) if padding is None else unwrapped(self.conv(wrapped(x, padding)), padding)
        if padding is None or not (self.norm.training or _has_no_statistics(self.norm)):
            return max_pool(F.elu(self.norm(x.flatten(0, 1))).view_as(x))
        real = x[~padding]
        if torch.compiler.is_compiling():
            torch_private.promise(real.shape[0] > 1)  # BatchNorm asks, and the compiler cannot know
        real = F.elu(self.norm(real))
        return max_pool(real.new_full(x.shape, -1).index_put((~padding,), real))  # ELU's least


def _has_no_statistics(norm: nn.Module) -> bool:
    """Then it normalises by the batch in evaluation too."""
    return not getattr(norm, "track_running_stats", True)


class Encoder(Fusable):
    def __init__(self, layers: Iterable[EncoderLayer], d_model: int, distil: bool) -> None:
        super().__init__()
        self.attn_layers = nn.ModuleList(layers)
        n_distilling = len(self.attn_layers) - 1 if distil else 0
        self.conv_layers = nn.ModuleList(Distilling(d_model) for _ in range(n_distilling))
        self.norm = nn.LayerNorm(d_model)

    @fusable
    def forward(
        self, x: Tensor, need_maps: bool, padding: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor | None]]:
        maps = []
        for i, layer in enumerate(self.attn_layers):
            x, weights = layer(x, need_maps, **given(padding))
            maps.append(weights)
            if i < len(self.conv_layers):
                x = self.conv_layers[i](x, **given(padding))
                padding = None if padding is None else halved(padding)
        return self.norm(x), maps

    def output_padding(self, padding: Tensor) -> Tensor:
        for _ in self.conv_layers:
            padding = halved(padding)
        return padding


class EncoderStack(nn.Module):
    """Encoder i reads the last `L // 2**i` rows; their outputs are joined along time."""

    def __init__(self, encoders: Iterable[Encoder]) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(encoders)

    def forward(
        self, x: Tensor, need_maps: bool, padding: Tensor | None = None
    ) -> tuple[Tensor, list[list[Tensor | None]]]:
        results = []
        for encoder, (recent, own_padding) in zip(
            self.encoders, self.split(x, padding), strict=True
        ):
            results.append(encoder(recent, need_maps, **given(own_padding)))
        return torch.cat([out for out, _ in results], dim=1), [maps for _, maps in results]

    def split(self, x: Tensor, padding: Tensor | None) -> Iterator[tuple[Tensor, Tensor | None]]:
        """What each encoder reads, and its padding."""
        yield x, padding
        for i in range(1, len(self.encoders)):
            if padding is None:
                yield x[:, x.shape[1] - x.shape[1] // 2**i :], None
            else:
                yield last_rows(x, padding, 2**i), shortened(padding, 2**i)

    def output_padding(self, padding: Tensor) -> Tensor:
        encoders: Any = enumerate(self.encoders)
        return torch.cat([x.output_padding(shortened(padding, 2**i)) for i, x in encoders], dim=1)
