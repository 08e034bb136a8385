"""The convolutions of the published network, restated on `[B,L,C]` rows as matrix products."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


class CircularConv(nn.Conv1d):
    """Kernel 3 along time, wrapping around at both ends: `[B,L,C_in]` to `[B,L,C_out]`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, padding_mode="circular")

    def forward(self, x: Tensor) -> Tensor:
        neighbours = torch.cat([x.roll(1, 1), x, x.roll(-1, 1)], dim=2)
        return F.linear(neighbours, self.weight.mT.flatten(1), self.bias)


class FeedForward(nn.Module):
    def __init__(self, d_model: int, d_ff: int, dropout: float, activation: str) -> None:
        super().__init__()
        self.expand = nn.Linear(d_model, d_ff)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(d_ff, d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x))))
