"""Stand-ins for the encoder, decoder and distilling layers of the published code and its copies.

Each step is a method of its own, so that a test can edit one.
"""

import torch
from torch import nn
from torch.nn import functional as F

from informer_fast import swap
from tests.integrations.parity import randn
from tests.integrations.stand_ins import (
    AttentionLayer,
    FullAttention,
    LibraryProbAttention,
    ProbAttention,
)

WIDTH, HIDDEN = 16, 24
HISTORY, FUTURE = randn(2, 33, WIDTH), randn(2, 21, WIDTH, seed=1)


class Layer(nn.Module):
    def __init__(self, dropout, activation=F.gelu, **attentions):
        super().__init__()
        for name, attention in attentions.items():
            self.add_module(name, attention)
        self.conv1, self.conv2 = nn.Conv1d(WIDTH, HIDDEN, 1), nn.Conv1d(HIDDEN, WIDTH, 1)
        for number in range(1, len(attentions) + 2):
            self.add_module(f"norm{number}", nn.LayerNorm(WIDTH))
        self.dropout, self.activation = nn.Dropout(dropout), activation

    def join(self, norm, x, branch):
        return norm(x + self.dropout(branch))

    def activate(self, hidden):
        return self.dropout(self.activation(hidden))

    def feed_forward(self, x):
        return self.conv2(self.activate(self.conv1(x.mT).mT).mT).mT


class EncoderLayer(Layer):
    def forward(self, x, attn_mask=None):
        attended, weights = self.attention(x, x, x, attn_mask=attn_mask)
        x = self.join(self.norm1, x, attended)
        return self.join(self.norm2, x, self.feed_forward(x)), weights


class DecoderLayer(Layer):
    def forward(self, x, cross, x_mask=None, cross_mask=None):
        x = self.join(self.norm1, x, self.self_attention(x, x, x, x_mask)[0])
        x = self.join(self.norm2, x, self.cross_attention(x, cross, cross, cross_mask)[0])
        return self.join(self.norm3, x, self.feed_forward(x))


class LibraryDecoderLayer(Layer):
    def forward(self, x, cross, x_mask=None, cross_mask=None, tau=None, delta=None):
        x = self.join(self.norm1, x, self.self_attention(x, x, x, x_mask, tau=tau)[0])
        attended, _ = self.cross_attention(x, cross, cross, cross_mask, tau=tau, delta=delta)
        x = self.join(self.norm2, x, attended)
        return self.join(self.norm3, x, self.feed_forward(x))


class ConvLayer(nn.Module):
    def __init__(self, padding=1):
        super().__init__()
        self.downConv = nn.Conv1d(WIDTH, WIDTH, 3, padding=padding, padding_mode="circular")
        self.norm, self.activation = nn.BatchNorm1d(WIDTH), nn.ELU()
        self.maxPool = nn.MaxPool1d(3, 2, 1)

    def forward(self, x):
        return self.maxPool(self.activation(self.norm(self.downConv(x.mT)))).mT


class Model(nn.Module):
    def __init__(
        self,
        self_kind=ProbAttention,
        cross_kind=FullAttention,
        decoder_kind=DecoderLayer,
        mix=True,
        padding=1,
        dropout=0.0,
        activation=F.gelu,
        **options,
    ):
        super().__init__()

        def attention(kind, masked, mix=False):
            return AttentionLayer(kind(masked, 2, attention_dropout=0.0, **options), mix=mix)

        self.encoder = EncoderLayer(dropout, activation, attention=attention(self_kind, False))
        self.distilling = ConvLayer(padding)
        self.decoder = decoder_kind(
            dropout,
            activation,
            self_attention=attention(self_kind, True, mix),
            cross_attention=attention(cross_kind, False),
        )

    def forward(self, history, future, **extras):
        return self.decoder(future, self.distilling(self.encoder(history)[0]), **extras)


def perturbed(model):
    """Norms start as the identity, and torch's attention without biases."""
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) / 8 if weight.dim() == 1 else 0
    return model


def published(**options):
    torch.manual_seed(0)
    return perturbed(Model(**options))


def library(kind=LibraryProbAttention, **options):
    kinds = {"self_kind": kind, "cross_kind": kind, "decoder_kind": LibraryDecoderLayer}
    return published(**kinds, mix=False, padding=2, **options)


def vanilla(**options):
    return library(FullAttention, activation=F.relu, **options)


def torch_layer(dropout=0.0, **options):
    torch.manual_seed(0)
    return perturbed(nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, dropout, **options))


def call(model):
    weight = next(model.parameters())
    history, future = HISTORY.to(weight), FUTURE.to(weight)
    return model(history, future) if hasattr(model, "distilling") else model(history)


def fused(model, **options):
    swap(model, layers=True, **options)
    return model
