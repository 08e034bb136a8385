"""Stand-ins for the layers of the published code and Time-Series-Library, which are not packages.

Each step is a method of its own, so that a test can edit one as people edit their copies.
test_swap.py holds them to the published code's outputs, and test_neuralforecast.py to its layers'.
"""

import math

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(
        self, mask_flag=True, factor=5, scale=None, attention_dropout=0.1, output_attention=False
    ):
        super().__init__()
        self.mask_flag, self.scale, self.output_attention = mask_flag, scale, output_attention
        self.dropout = nn.Dropout(attention_dropout)

    def logits(self, q, k):
        logits = q @ k.mT * (self.scale or q.shape[-1] ** -0.5)
        if self.mask_flag:
            logits = logits + torch.full_like(logits, -torch.inf).triu(1)
        return logits


class FullAttention(Attention):
    def forward(self, queries, keys, values, attn_mask, tau=None, delta=None):
        q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
        weights = self.dropout(self.logits(q, k).softmax(-1))
        return (weights @ v).transpose(
            1, 2
        ).contiguous(), weights if self.output_attention else None


class ProbAttention(Attention):
    def __init__(self, mask_flag=True, factor=5, *args, **kwargs):
        super().__init__(mask_flag, factor, *args, **kwargs)
        self.factor = factor

    def forward(self, queries, keys, values, attn_mask):
        out, weights = self.attend(queries, keys, values)
        return out.transpose(1, 2).contiguous(), weights

    def attend(self, *heads):
        q, k, v = (x.transpose(1, 2) for x in heads)
        q_len, k_len = q.shape[2], k.shape[2]
        dots = (q[:, :, :, None] * k[:, :, self.draw(q_len, k_len)]).sum(-1)
        top = self.score(dots, k_len).topk(self.count(q_len)).indices
        chosen = torch.zeros_like(q[..., 0]).scatter(2, top, 1).bool()[..., None]
        weights = self.weights(self.logits(q, k))
        out = torch.where(chosen, weights @ v, self.fill(v))
        if not self.output_attention:
            return out, None
        spare_rows = (0, 0, 0, max(k_len - q_len, 0))
        return out, nn.functional.pad(weights.where(chosen, 1 / k_len), spare_rows, value=1 / k_len)

    def count(self, length):
        return min(self.factor * math.ceil(math.log(length)), length)

    def draw(self, q_len, k_len):
        return torch.randint(k_len, (q_len, self.count(k_len)))

    def score(self, dots, k_len):
        return dots.amax(-1) - dots.sum(-1) / k_len

    def weights(self, logits):
        return logits.softmax(-1)

    def fill(self, v):
        return v.cumsum(2) if self.mask_flag else v.mean(2, keepdim=True)


class LibraryProbAttention(ProbAttention):
    def forward(self, queries, keys, values, attn_mask, tau=None, delta=None):
        out, weights = self.attend(queries, keys, values)
        return out.contiguous(), weights


class AttentionLayer(nn.Module):
    def __init__(self, attention, d_model=16, n_heads=2, mix=False):
        super().__init__()
        self.inner_attention, self.n_heads, self.mix = attention, n_heads, mix
        for name in ("query", "key", "value", "out"):
            self.add_module(f"{name}_projection", nn.Linear(d_model, d_model))

    def forward(self, queries, keys, values, attn_mask, **extras):
        projections = self.query_projection, self.key_projection, self.value_projection
        heads = (
            projection(x).unflatten(2, (self.n_heads, -1))
            for projection, x in zip(projections, (queries, keys, values), strict=True)
        )
        out, weights = self.inner_attention(*heads, attn_mask, **extras)
        if self.mix:
            out = out.transpose(1, 2).contiguous()
        return self.out_projection(out.view(queries.shape)), weights


class Model(nn.Module):
    """An encoder layer and a decoder layer, on `[B,L,16]` rows."""

    def __init__(self, self_kind=ProbAttention, cross_kind=FullAttention, **options):
        super().__init__()
        options = {"factor": 2, "attention_dropout": 0.0} | options
        self.attention = AttentionLayer(self_kind(False, **options))
        self.self_attention = AttentionLayer(self_kind(True, **options), mix=True)
        self.cross_attention = AttentionLayer(cross_kind(False, **options))

    def forward(self, history, future):
        memory = history + self.attention(history, history, history, attn_mask=None)[0]
        x = future + self.self_attention(future, future, future, None)[0]
        return x + self.cross_attention(x, memory, memory, None)[0]


def published(**options):
    torch.manual_seed(0)
    return Model(**options)


def library(**options):
    return published(self_kind=LibraryProbAttention, cross_kind=LibraryProbAttention, **options)
