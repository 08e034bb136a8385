"""The default model's network: Informer's encoder over patches of the history and of the future."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from informer_fast.forecast.settings import Settings
from informer_fast.model import ProbAttention
from informer_fast.model.attention import AttentionLayer, FullAttention
from informer_fast.model.encoder import Encoder, EncoderLayer
from informer_fast.model.fusable import Fusable
from informer_fast.model.layers import FeedForward

_TAPS = 3  # a patch reads the other columns in this many: its own, and those before


class PatchEmbedding(nn.Module):
    """A target's patch, the other columns' patches, the calendar, and learned place and target."""

    def __init__(self, settings: Settings, n_targets: int, n_others: int, n_marks: int) -> None:
        super().__init__()
        self.patch_len, width = settings.patch_len, settings.d_model
        # Patches meet at the origin, so the first and the last may be short.
        self.padding = (-settings.seq_len % self.patch_len, -settings.pred_len % self.patch_len)
        self.own = nn.Linear(self.patch_len, width)
        self.others = nn.Linear(self.patch_len * n_others, _TAPS * width) if n_others else None
        self.calendar = nn.Linear(n_marks, width) if n_marks else None
        self.places = nn.Parameter(0.02 * torch.randn(settings.patches, width))
        self.targets = nn.Parameter(torch.zeros(n_targets, 1, width))

    def forward(self, own: Tensor, others: Tensor, marks: Tensor) -> Tensor:
        """Each is `[B,seq_len+pred_len,columns]`; the result is `[B,targets,patches,d_model]`."""
        own, others, marks = (
            F.pad(x, (0, 0, *self.padding)).unflatten(1, (-1, self.patch_len)) if x.shape[2] else x
            for x in (own, others, marks)
        )
        x = self.own(own.permute(0, 3, 1, 2).contiguous()) + (self.places + self.targets)
        if self.others:
            taps = F.pad(self.others(others.flatten(2)), (0, 0, _TAPS - 1, 0)).chunk(_TAPS, dim=2)
            x = x + sum(tap[:, None, i : i + x.shape[2]] for i, tap in enumerate(taps))
        return x + self.calendar(marks[:, None, :, 0]) if self.calendar else x


class PatchInformer(nn.Module):
    """Each target is a sequence of its own, whose future patches give the steps that they hold.

    Its parts have the names that they have in `Informer`.
    """

    def __init__(self, settings: Settings, n_targets: int, n_others: int, n_marks: int) -> None:
        super().__init__()
        width, dropout = settings.d_model, settings.dropout

        def layer(number: int) -> EncoderLayer:
            options: dict[str, Any] = {"sampling": settings.sampling, "backend": settings.backend}
            sparse = ProbAttention(False, settings.factor, **options)
            sparse.eval_seed = number
            inner = sparse if settings.attn == "prob" else FullAttention(False, dropout)
            feed_forward = FeedForward(width, settings.d_ff, dropout, settings.activation)
            attention = AttentionLayer(inner, width, settings.n_heads)
            return EncoderLayer(attention, feed_forward, width, dropout)

        self.pred_len, self.output_attention = settings.pred_len, False
        self.future_patches = -(-settings.pred_len // settings.patch_len)
        self.n_outputs = 2 if settings.quantiles else 1  # the value, and its spread
        self.enc_embedding = PatchEmbedding(settings, n_targets, n_others, n_marks)
        self.encoder = Encoder(map(layer, range(settings.e_layers)), width, distil=False)
        self.projection = nn.Linear(width, settings.patch_len * self.n_outputs)
        for parameter in self.projection.parameters():
            nn.init.zeros_(parameter)
        for part in self.modules():
            if isinstance(part, Fusable):
                part.backend = settings.backend

    def forward(self, own: Tensor, others: Tensor, marks: Tensor) -> Any:
        """`[B,pred_len,targets*outputs]`, and with `output_attention` the maps."""
        x = self.enc_embedding(own, others, marks).float()
        encoded, maps = self.encoder(x.flatten(0, 1), self.output_attention)
        steps = self.projection(encoded[:, -self.future_patches :]).flatten(1)
        steps = steps.unflatten(1, (-1, self.n_outputs)).unflatten(0, (-1, x.shape[1]))
        forecast = steps[:, :, : self.pred_len].transpose(1, 2).flatten(2)
        return (forecast, maps) if self.output_attention else forecast
