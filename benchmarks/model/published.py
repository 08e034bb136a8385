"""The published Informer in plain PyTorch, as the peer of the whole model.

`Published` runs the published sequence of operations on a copy of one of our models' weights, and
needs nothing installed. `Assembled` builds the same network from neuralforecast's layers.
"""

import copy
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.operator.peers import published_attention
from informer_fast import Informer, ProbAttention
from informer_fast.kernels.counts import row_count
from informer_fast.model.embedding import sinusoids


class Published(nn.Module):
    positions: Tensor

    def __init__(self, model: Informer) -> None:
        super().__init__()
        self.weights: Any = copy.deepcopy(model)
        self.register_buffer("positions", sinusoids(5000, model.projection.in_features))

    def forward(self, x_enc: Tensor, marks_enc: Tensor, x_dec: Tensor, marks_dec: Tensor) -> Tensor:
        model = self.weights
        x = self._embed(model.enc_embedding, x_enc, marks_enc)
        stack = getattr(model.encoder, "encoders", [model.encoder])
        parts = [self._encode(each, x[:, -(x.shape[1] // 2**i) :]) for i, each in enumerate(stack)]
        memory = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        x = self._embed(model.dec_embedding, x_dec, marks_dec)
        for layer in model.decoder.layers:
            x = layer.norm1(x + layer.dropout(self._attend(layer.self_attention, x, x, True)))
            x = layer.norm2(
                x + layer.dropout(self._attend(layer.cross_attention, x, memory, False))
            )
            x = layer.norm3(x + layer.dropout(_feed_forward(layer.feed_forward, x)))
        return model.projection(model.decoder.norm(x))[:, -model.pred_len :]

    def _embed(self, embedding: Any, x: Tensor, marks: Tensor) -> Tensor:
        values = nn.Conv1d.forward(embedding.value_embedding, x.mT).mT
        times = embedding.temporal_embedding.embed(marks)
        return embedding.dropout(values + self.positions[: x.shape[1]] + times)

    def _encode(self, encoder: Any, x: Tensor) -> Tensor:
        for i, layer in enumerate(encoder.attn_layers):
            x = layer.norm1(x + layer.dropout(self._attend(layer.attention, x, x, False)))
            x = layer.norm2(x + layer.dropout(_feed_forward(layer.feed_forward, x)))
            if i < len(encoder.conv_layers):
                distilling = encoder.conv_layers[i]
                channels = distilling.norm(nn.Conv1d.forward(distilling.conv, x.mT))
                x = F.max_pool1d(F.elu(channels), 3, 2, 1).mT
        return encoder.norm(x)

    def _attend(self, layer: Any, x: Tensor, source: Tensor, masked: bool) -> Tensor:
        projected = (
            layer.query_projection(x),
            layer.key_projection(source),
            layer.value_projection(source),
        )
        q, k, v = (y.unflatten(2, (layer.n_heads, -1)).transpose(1, 2) for y in projected)
        inner = layer.inner_attention
        dropout_p = getattr(inner, "dropout", 0.0) if self.training else 0.0
        if isinstance(inner, ProbAttention):
            out = published_attention(q, k, v, row_count(q.shape[2], inner.factor), masked)
        else:
            logits = q @ k.mT
            if masked:
                later = torch.ones(logits.shape[2:], dtype=torch.bool, device=q.device).triu(1)
                logits.masked_fill_(later, -torch.inf)
            out = F.dropout((logits * q.shape[3] ** -0.5).softmax(-1), dropout_p) @ v
        rows = out if layer.mix else out.transpose(1, 2)
        return layer.out_projection(rows.reshape(*x.shape[:2], -1))


def _feed_forward(block: Any, x: Tensor) -> Tensor:
    hidden = F.conv1d(x.mT, block.expand.weight[..., None], block.expand.bias)
    hidden = block.dropout(block.activation(hidden))
    return F.conv1d(hidden, block.contract.weight[..., None], block.contract.bias).mT


class Assembled(nn.Module):
    """Two encoder layers and one decoder layer, with GELU, 8 heads and hourly `timeF` marks."""

    def __init__(self, columns: int, out_len: int, d_model: int, d_ff: int, dropout: float) -> None:
        super().__init__()
        common = import_module("neuralforecast.common._modules")
        informer = import_module("neuralforecast.models.informer")
        block = d_model, d_ff, dropout, "gelu"

        def attention(inner: nn.Module) -> nn.Module:
            return common.AttentionLayer(inner, d_model, 8)

        distilling = informer.ConvLayer(d_model)
        # neuralforecast pads by 2, which would give it more rows than the published model has.
        distilling.downConv = nn.Conv1d(d_model, d_model, 3, padding=1, padding_mode="circular")
        encoders = [
            common.TransEncoderLayer(attention(informer.ProbAttention(False)), *block)
            for _ in range(2)
        ]
        cross = attention(common.FullAttention(False, attention_dropout=dropout))
        decoder = common.TransDecoderLayer(attention(informer.ProbAttention(True)), cross, *block)
        self.out_len = out_len
        self.enc_embedding = common.DataEmbedding(columns, 4, d_model, dropout=dropout)
        self.dec_embedding = common.DataEmbedding(columns, 4, d_model, dropout=dropout)
        self.encoder = common.TransEncoder(encoders, [distilling], nn.LayerNorm(d_model))
        self.decoder = common.TransDecoder(
            [decoder], nn.LayerNorm(d_model), nn.Linear(d_model, columns)
        )

    def forward(self, x_enc: Tensor, marks_enc: Tensor, x_dec: Tensor, marks_dec: Tensor) -> Tensor:
        memory, _ = self.encoder(self.enc_embedding(x_enc, marks_enc))
        return self.decoder(self.dec_embedding(x_dec, marks_dec), memory)[:, -self.out_len :]
