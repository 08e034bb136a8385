"""The published network's convolutions, on `[B,L,C]` rows without a transpose."""

from torch import Tensor, nn

from informer_fast.model import fusion

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


class CircularConv(nn.Conv1d):
    """Kernel 3 along time, wrapping around at both ends: `[B,L,C_in]` to `[B,L,C_out]`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, padding_mode="circular")

    def forward(self, x: Tensor) -> Tensor:
        return fusion.circular_conv(x, self)


class FeedForward(nn.Module):
    def __init__(self, d_model: int, d_ff: int, dropout: float, activation: str) -> None:
        super().__init__()
        self.expand = nn.Linear(d_model, d_ff)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(d_ff, d_model)

    def forward(self, x: Tensor) -> Tensor:
        return fusion.feed_forward(x, self.expand, self.activation, self.dropout, self.contract)
