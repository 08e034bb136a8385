"""The operator in an encoder block of your own, on sequences of different lengths."""

import torch
from torch import nn

from informer_fast import probsparse_attention


class Block(nn.Module):
    def __init__(self, width, heads, dropout=0.1):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x, padding=None):
        qkv = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1))
        attended = probsparse_attention(
            *qkv.permute(2, 0, 3, 1, 4),  # three [B,H,L,D] views
            key_padding_mask=padding,
            query_padding_mask=padding,
            dropout_p=self.dropout if self.training else 0.0,
            seed=None if self.training else 0,  # one result for one input in eval mode
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


block, x = Block(width=64, heads=4), torch.randn(2, 720, 64)
padding = torch.arange(720) >= torch.tensor([[720], [500]])
block(x, padding)[~padding].square().mean().backward()
difference = (block.eval()(x, padding)[1, :500] - block(x[1:, :500])[0]).abs().max().item()
print(f"The short sequence differs from itself alone by {difference:.1e}")
